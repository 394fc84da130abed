package lint

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

func (s *subject) deployments() []v1alpha1.StrategyDeploymentSpec {
	return s.bundle.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
}

func (s *subject) deployment(i int) place { return s.csv.at("spec.install.spec.deployments[%d]", i) }

func deployments(s *subject) {
	switch all, at := s.deployments(), s.csv.at("spec.install.spec.deployments"); {
	case all == nil:
		s.fail(at, finding.DeploymentInvalid, "spec.install.spec.deployments is not set")
	case len(all) == 0:
		s.warn(at, finding.DeploymentInvalid, "the CSV has no Deployment, so no operator would run")
	}
	seen, serving := sets.New[string](), sets.New[string]()
	for _, w := range s.bundle.CSV.Spec.WebhookDefinitions {
		serving.Insert(w.DeploymentName)
	}
	for _, api := range s.bundle.CSV.Spec.APIServiceDefinitions.Owned {
		serving.Insert(api.DeploymentName)
	}
	for i, d := range s.deployments() {
		at := s.deployment(i)
		if !isSubdomain(d.Name) {
			s.fail(at.at("name"), finding.DeploymentInvalid, "the name %.300q of a Deployment is not %s", d.Name, aSubdomain)
		} else if seen.Has(d.Name) {
			s.fail(at.at("name"), finding.DeploymentInvalid, "two Deployments are named %s", d.Name)
		}
		seen.Insert(d.Name)
		s.labels(at.at("label"), finding.DeploymentInvalid, d.Label)
		s.labels(at.at("spec.template.metadata.labels"), finding.DeploymentInvalid, d.Spec.Template.Labels)
		switch selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector); {
		case err != nil || d.Spec.Selector == nil || selector.Empty():
			s.fail(at.at("spec.selector"), finding.DeploymentInvalid, "Deployment %s has no valid selector", d.Name)
		case !selector.Matches(labels.Set(d.Spec.Template.Labels)):
			s.fail(at.at("spec.selector"), finding.DeploymentInvalid, "the selector of Deployment %s does not match the labels of its pods", d.Name)
		}
		s.pod(at.at("spec.template.spec"), d.Spec.Template.Spec, serving.Has(d.Name))
	}
}

// certificateVolumes are given to a Deployment that serves, and displace what is mounted at their paths.
var certificateVolumes = map[string]string{
	"apiservice-cert": "/apiserver.local.config/certificates",
	"webhook-cert":    "/tmp/k8s-webhook-server/serving-certs",
}

func (s *subject) pod(at place, pod corev1.PodSpec, serves bool) {
	if len(pod.Containers) == 0 {
		s.fail(at.at("containers"), finding.DeploymentInvalid, "a pod has no containers")
	}
	volumes, displaced, names := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, v := range pod.Volumes {
		volumes.Insert(v.Name)
	}
	for name, path := range certificateVolumes {
		if serves {
			volumes.Insert(name)
			displaced.Insert(path)
		}
	}
	check := func(field string, containers []corev1.Container) {
		for i, c := range containers {
			at := at.at("%s[%d]", field, i)
			if !isLabel(c.Name) || names.Has(c.Name) {
				s.fail(at.at("name"), finding.DeploymentInvalid, "the name %.100q of a container is not %s, or not its own", c.Name, aLabel)
			}
			if names.Insert(c.Name); !isImage(c.Image) {
				s.fail(at.at("image"), finding.DeploymentInvalid, "the image %.200q of container %.100s is not an image reference", c.Image, c.Name)
			}
			s.containerSettings(at, c)
			for j, mount := range c.VolumeMounts {
				if !volumes.Has(mount.Name) && !displaced.Has(path.Clean(mount.MountPath)) {
					s.fail(at.at("volumeMounts[%d].name", j), finding.DeploymentInvalid, "container %.100s mounts the volume %.100q, which its pod does not have", c.Name, mount.Name)
				}
			}
		}
	}
	check("initContainers", pod.InitContainers)
	check("containers", pod.Containers)
}

func (s *subject) containerSettings(at place, c corev1.Container) {
	if !slices.Contains([]corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, c.ImagePullPolicy) {
		s.fail(at.at("imagePullPolicy"), finding.DeploymentInvalid, "the imagePullPolicy %.100q is not Always, IfNotPresent or Never", c.ImagePullPolicy)
	}
	for i, port := range c.Ports {
		at := at.at("ports[%d]", i)
		if len(validation.IsValidPortNum(int(port.ContainerPort))) > 0 {
			s.fail(at.at("containerPort"), finding.DeploymentInvalid, "the containerPort %d is not from 1 to 65535", port.ContainerPort)
		}
		if faults := validation.IsValidPortName(port.Name); port.Name != "" && len(faults) > 0 {
			s.fail(at.at("name"), finding.DeploymentInvalid, "the name %.100q of a port %s", port.Name, faults[0])
		}
		if !slices.Contains([]corev1.Protocol{"", corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}, port.Protocol) {
			s.fail(at.at("protocol"), finding.DeploymentInvalid, "the protocol %.100q is not TCP, UDP or SCTP", port.Protocol)
		}
	}
}

func accounts(s *subject) {
	strategy := s.bundle.CSV.Spec.InstallStrategy.StrategySpec
	for field, entries := range [][]v1alpha1.StrategyDeploymentPermissions{strategy.Permissions, strategy.ClusterPermissions} {
		for i, p := range entries {
			if !isSubdomain(p.ServiceAccountName) {
				at := s.csv.at("spec.install.spec.%s[%d].serviceAccountName", []string{"permissions", "clusterPermissions"}[field], i)
				s.fail(at, finding.CSVFieldInvalid, "the serviceAccountName %.300q is not %s", p.ServiceAccountName, aSubdomain)
			}
		}
	}
	made := render.Accounts(s.bundle.CSV)
	exists, used := sets.New(made...).Insert(render.DefaultAccount), sets.New[string]()
	for _, d := range s.deployments() {
		used.Insert(d.Spec.Template.Spec.ServiceAccountName)
	}
	for i, m := range s.bundle.Manifests {
		if m.GVK.Kind != "ServiceAccount" || m.GVK.Group != "" {
			continue
		}
		if exists.Insert(m.Name); !used.Has(m.Name) {
			continue
		}
		step := "take it out of the bundle, since it is made from the CSV"
		if _, found := slices.BinarySearch(made, m.Name); !found {
			step = "take it out of the bundle, and name it in the CSV's permissions"
		}
		s.fail(s.places[&s.bundle.Manifests[i]].at("metadata.name"), finding.RefusedByOLM,
			"operator-sdk does not take a manifest for the ServiceAccount %s, which a Deployment of the CSV uses", m.Name).next("%s", step)
	}
	for i, d := range s.deployments() {
		pod := d.Spec.Template.Spec
		at := s.deployment(i).at("spec.template.spec.serviceAccountName")
		switch name := strings.TrimSpace(cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount)); {
		case name == "":
		case !isSubdomain(name):
			s.fail(at, finding.DeploymentInvalid, "the serviceAccountName %.300q is not %s", name, aSubdomain)
		case !exists.Has(name) && !s.unparsed:
			s.warn(at, finding.DeploymentInvalid,
				"Deployment %s runs as %.300q, an account that the bundle does not make%s", d.Name, name, s.hint(name, made)).
				next("name it in the CSV's permissions, or its pods will not start until someone creates it")
		}
	}
}
