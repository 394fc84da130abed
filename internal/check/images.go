package check

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Image is a registry's answer. The zero value says that it has the image.
type Image struct {
	Absent bool
	// Unknown is why there is no answer.
	Unknown string
}

// Images returns those that the Deployments of csv run, sorted.
func Images(csv *v1alpha1.ClusterServiceVersion) []string {
	var images []string
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		for _, c := range slices.Concat(d.Spec.Template.Spec.InitContainers, d.Spec.Template.Spec.Containers) {
			if c.Image != "" && c.ImagePullPolicy != "Never" {
				images = append(images, c.Image)
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}

// imagesExist only warns: nodes may have mirrors, credentials or a copy.
func imagesExist(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	var unknown []string
	var why string
	for _, image := range Images(op.CSV) {
		switch answer := in.Facts.Images[image]; {
		case answer.Absent:
			out = append(out, finding.New(finding.ImageAbsent, op.CSV.Name, "runs the image %s, which its registry says it does not have", image).
				WithRemedy("choose another version, unless the nodes get that image from a mirror").AsWarning())
		case answer.Unknown != "":
			if unknown = append(unknown, image); why == "" {
				why = answer.Unknown
			}
		}
	}
	if len(unknown) > 0 {
		out = append(out, finding.New(finding.CheckSkipped, op.CSV.Name, "runs %s, which cannot be looked up: %s", finding.List(unknown), why).AsWarning())
	}
	return out
}
