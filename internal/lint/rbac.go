package lint

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/kubeapi"
)

// rights judges the RBAC rules of one bundle.
type rights struct {
	*subject
	grants kubeapi.Grants
	// plurals are those of the shipped CRDs, by group.
	plurals map[string][]string
	// named has every resource that a rule names.
	named sets.Set[string]
}

func permissions(s *subject) {
	rules := kubeapi.Rules(&s.bundle)
	r := rights{s, kubeapi.GrantsOf(rules), map[string][]string{}, sets.New[string]()}
	for _, c := range s.crds {
		r.plurals[c.Spec.Group] = append(r.plurals[c.Spec.Group], c.Spec.Names.Plural)
	}
	for _, rule := range rules {
		r.named.Insert(rule.Resources...)
	}
	for _, rule := range rules {
		at := s.placeOf(rule.Manifest).at("%s", rule.Field)
		if fault := refusal(rule); fault != "" {
			s.fail(at, finding.RuleInvalid, "the API server would refuse this rule: %s", fault)
		} else if len(rule.NonResourceURLs) == 0 {
			r.check(at, rule.PolicyRule)
		}
	}
}

func refusal(rule kubeapi.Rule) string {
	switch urls := len(rule.NonResourceURLs) > 0; {
	case len(rule.Verbs) == 0:
		return "it has no verbs"
	case urls && rule.Namespaced:
		return "nonResourceURLs are only for cluster-wide rules"
	case urls && len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0:
		return "it has both resources and nonResourceURLs"
	case !urls && len(rule.APIGroups) == 0:
		return `it has no apiGroups; the core group is ""`
	case !urls && len(rule.Resources) == 0:
		return "it has no resources"
	}
	return ""
}

// check allows for a rule that is the product of several groups and their
// resources. Of a group that is not Kubernetes' own, anything may be true.
func (r rights) check(at place, rule rbacv1.PolicyRule) {
	groups := slices.Compact(slices.Sorted(slices.Values(rule.APIGroups)))
	builtIn, valid := true, []string{}
	for _, group := range groups {
		resources, own := kubeapi.Resources(group)
		builtIn, valid = builtIn && own, slices.Concat(valid, resources, r.plurals[group])
		if !own && r.plurals[group] == nil {
			r.group(at.at("apiGroups[%d]", slices.Index(rule.APIGroups, group)), group, rule.Resources)
		}
	}
	known := sets.New(valid...)
	for i, written := range rule.Resources {
		at := at.at("resources[%d]", i)
		switch resource, sub, _ := strings.Cut(written, "/"); {
		case resource == rbacv1.ResourceAll || len(resource) > validation.DNS1123SubdomainMaxLength:
		case known.Has(resource):
			r.subresource(at, resource, sub)
		case builtIn:
			r.builtInResource(at, groups, written, valid)
		case len(groups) == 1:
			// Other operators may have resources in this group, so only a slip is certain enough.
			if name, near := meant(resource, valid); near && !r.named.Has(name) {
				r.warn(at, finding.RuleIneffective, "the bundle has no resource %s in %s: did you mean %s?", resource, groups[0], name)
			}
		}
	}
	r.verbs(at, rule.Verbs, builtIn)
}

func groupNames(groups []string) string {
	names := slices.Clone(groups)
	if i := slices.Index(names, ""); i >= 0 {
		names[i] = "the core group"
	}
	return strings.Join(names, " or ")
}

// group reports one that stands for a group of Kubernetes which has these resources.
func (r rights) group(at place, written string, resources []string) {
	name, _, _ := strings.Cut(written, "/")
	if strings.HasSuffix(name, ".x-k8s.io") {
		return // Kubernetes' subprojects name their groups after its own.
	}
	if _, own := kubeapi.Resources(name); name == "core" || name == "v1" {
		name = ""
	} else if _, short := kubeapi.Resources(name + ".k8s.io"); short {
		name += ".k8s.io"
	} else if !own {
		var near bool
		if name, near = meant(name, kubeapi.Groups()); !near {
			return
		}
	}
	valid, _ := kubeapi.Resources(name)
	if slices.ContainsFunc(resources, func(resource string) bool { return slices.Contains(valid, resource) && !r.grants.Has(name, resource) }) {
		r.warn(at, finding.RuleIneffective, "there is no API group %.100q: did you mean %q?", written, name)
	}
}

// builtInResource reports one that none of groups has, unless another rule grants what was meant.
func (r rights) builtInResource(at place, groups []string, written string, valid []string) {
	resource, sub, _ := strings.Cut(written, "/")
	for _, group := range groups {
		if _, removed := kubeapi.RemovedResource(group, resource); removed {
			return // The rule for removed APIs tells of it.
		}
	}
	var homes []string
	for _, group := range kubeapi.Groups() {
		if resources, _ := kubeapi.Resources(group); slices.Contains(resources, resource) {
			homes = append(homes, group)
		}
	}
	if len(homes) > 1 {
		// The first is the core group. Others have accounts, users and nodes only for impersonation.
		homes = slices.DeleteFunc(homes, func(group string) bool { return group == "authentication.k8s.io" })
	}
	granted := func(groups []string, resource string) bool {
		return slices.ContainsFunc(groups, func(group string) bool { return r.grants.Has(group, resource) })
	}
	switch name, near := meant(resource, valid); {
	case len(homes) > 0:
		if !granted(homes, written) {
			r.warn(at, finding.RuleIneffective, "there is no resource %s in %s: it is in %s", resource, groupNames(groups), groupNames(homes))
		}
	case near:
		if !granted(groups, strings.TrimSuffix(name+"/"+sub, "/")) {
			r.warn(at, finding.RuleIneffective, "there is no resource %s in %s: did you mean %s?", resource, groupNames(groups), name)
		}
	default:
		r.warn(at, finding.RuleIneffective, "there is no resource %.100q in %s", resource, groupNames(groups))
	}
}

// subresource reports only a slip, since anyone may ask about one that is not served.
func (r rights) subresource(at place, resource, sub string) {
	valid := kubeapi.Subresources()
	if sub == "" || slices.Contains(valid, sub) {
		return
	}
	if resource != "namespaces" {
		valid = slices.DeleteFunc(valid, func(name string) bool { return name == "finalize" })
	}
	if name, near := meant(sub, valid); near && !r.named.Has(resource+"/"+name) {
		r.warn(at, finding.RuleIneffective, "%s has no subresource %s: did you mean %s?", resource, sub, name)
	}
}

func (r rights) verbs(at place, verbs []string, builtIn bool) {
	valid, have := append(kubeapi.Verbs(), kubeapi.SpecialVerbs()...), sets.New(verbs...)
	if have.Has(rbacv1.VerbAll) {
		return
	}
	for i, verb := range verbs {
		// Constrained impersonation, and drivers of devices, have verbs with a prefix.
		if slices.Contains(valid, verb) || strings.Contains(verb, ":") {
			continue
		}
		// Another API may have verbs of its own.
		if name, near := meant(verb, valid); near && !have.Has(name) || !near && builtIn {
			r.warn(at.at("verbs[%d]", i), finding.RuleIneffective, "there is no verb %.100q%s", verb, hint(verb, valid))
		}
	}
}
