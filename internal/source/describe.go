package source

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Describe returns the display data of a CSV: a copy without the install
// strategy, webhooks, descriptors and icon, which are most of its bytes.
func Describe(full *v1alpha1.ClusterServiceVersion) *Description {
	csv := full.DeepCopy()
	spec := &csv.Spec
	images := imagesOf(spec)
	spec.InstallStrategy, spec.WebhookDefinitions, spec.Icon = v1alpha1.NamedInstallStrategy{}, nil, nil
	for _, crds := range [][]v1alpha1.CRDDescription{spec.CustomResourceDefinitions.Owned, spec.CustomResourceDefinitions.Required} {
		for i := range crds {
			d := &crds[i]
			d.Resources, d.SpecDescriptors, d.StatusDescriptors, d.ActionDescriptor = nil, nil, nil, nil
		}
	}
	for _, apis := range [][]v1alpha1.APIServiceDescription{spec.APIServiceDefinitions.Owned, spec.APIServiceDefinitions.Required} {
		for i := range apis {
			d := &apis[i]
			d.Resources, d.SpecDescriptors, d.StatusDescriptors, d.ActionDescriptor = nil, nil, nil, nil
		}
	}
	return &Description{CSV: csv, RelatedImages: images}
}

// imagesOf returns the related images and those of the Deployments, sorted and each once.
func imagesOf(spec *v1alpha1.ClusterServiceVersionSpec) []string {
	var images []string
	for _, related := range spec.RelatedImages {
		images = append(images, related.Image)
	}
	for _, deployment := range spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		pod := deployment.Spec.Template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			images = append(images, container.Image)
		}
	}
	slices.Sort(images)
	return slices.DeleteFunc(slices.Compact(images), func(image string) bool { return image == "" })
}
