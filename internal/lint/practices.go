package lint

import (
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/kubeapi"
)

func goodPractices(s *subject) {
	csv := s.bundle.CSV
	for i, d := range s.deployments() {
		for j, c := range d.Spec.Template.Spec.Containers {
			// A limit stands in for a request.
			if r := c.Resources; r.Requests.Cpu().IsZero() && r.Limits.Cpu().IsZero() || r.Requests.Memory().IsZero() && r.Limits.Memory().IsZero() {
				s.warn(s.deployment(i).at("spec.template.spec.containers[%d].resources", j), finding.PracticeNotFollowed,
					"container %s does not request both CPU and memory, so a ResourceQuota may refuse its pod", c.Name)
			}
		}
	}
	described := func(field string, crds []v1alpha1.CRDDescription) {
		for i, crd := range crds {
			if crd.Description == "" {
				s.warn(s.csv.at("spec.customresourcedefinitions.%s[%d]", field, i), finding.PracticeNotFollowed, "the %s CRD %s has no description", field, crd.Name)
			}
		}
	}
	described("owned", csv.Spec.CustomResourceDefinitions.Owned)
	described("required", csv.Spec.CustomResourceDefinitions.Required)
	_, version, _ := strings.Cut(csv.Name, ".v")
	if _, err := semver.Parse(version); err != nil && len(csv.Spec.Release.Release) == 0 {
		s.warn(s.csv.at("metadata.name"), finding.PracticeNotFollowed, "the name %s is not of the form NAME.vVERSION", csv.Name)
	}
	for _, rule := range kubeapi.Rules(&s.bundle) {
		if rule.Manifest == nil && slices.Contains(rule.APIGroups, crdKind.Group) &&
			sets.New(rule.Resources...).HasAny("customresourcedefinitions", "*") && sets.New(rule.Verbs...).HasAny("create", "patch", "*") {
			s.warn(s.csv.at("%s", rule.Field), finding.PracticeNotFollowed, "the operator may write CRDs, which then get none of the checks of an upgrade").
				next("ship them in the bundle, or depend on the operator that has them")
		}
	}
	channelNames(s)
}

func channelNames(s *subject) {
	unusual := sets.New[string]()
	for _, name := range append(s.meta.channels(), s.meta.annotations[defaultAnnotation]) {
		if name != "" && !slices.ContainsFunc([]string{"candidate", "fast", "stable"}, func(tier string) bool { return strings.HasPrefix(name, tier) }) {
			unusual.Insert(name)
		}
	}
	if len(unusual) > 0 {
		s.warn(s.meta.placeOf(channelsAnnotation), finding.PracticeNotFollowed, "the usual names of channels start with candidate, fast or stable, unlike %s", finding.List(sets.List(unusual)))
	}
}
