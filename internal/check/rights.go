package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// maxCompared bounds the single rights that a role may break down into.
// Comparing them takes memory in proportion, and a short rule can hold billions.
const maxCompared = 100_000

// Access is one request. An empty Namespace or Name stands for all.
type Access struct{ Verb, Group, Resource, Namespace, Name string }

// Rule is the least rule that allows it.
func (a Access) Rule() rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: []string{a.Verb}, APIGroups: []string{a.Group}, Resources: []string{a.Resource}}
	if a.Name != "" {
		rule.ResourceNames = []string{a.Name}
	}
	return rule
}

// Authority answers for one account.
type Authority interface {
	// Allows asks the cluster's authorizers.
	Allows(Access) bool
	// Holds returns what RBAC grants in a namespace, or with "" in all.
	Holds(namespace string) []rbacv1.PolicyRule
	// Role returns the rules of a live role.
	Role(ref rbacv1.RoleRef, namespace string) (rules []rbacv1.PolicyRule, found bool)
	Exists(render.Resource) bool
}

// Rights are single rights, by namespace and then by what they are for.
type Rights map[string]map[string]sets.Set[string]

// add takes a rule with one verb, for one resource or URL.
func (r Rights) add(namespace string, rule rbacv1.PolicyRule) {
	target := strings.Join(rule.NonResourceURLs, "")
	if len(rule.Resources) > 0 {
		target = strings.TrimSuffix(rule.Resources[0]+"."+rule.APIGroups[0], ".")
	}
	if len(rule.ResourceNames) > 0 {
		target += " named " + rule.ResourceNames[0]
	}
	if r[namespace] == nil {
		r[namespace] = map[string]sets.Set[string]{}
	}
	r[namespace][target] = r[namespace][target].Union(sets.New(rule.Verbs...))
}

// describe folds rights that share their verbs, and namespaces that share their rights.
func (r Rights) describe() []string {
	var texts []string
	places := map[string][]string{}
	for _, namespace := range slices.Sorted(maps.Keys(r)) {
		byVerbs := map[string][]string{}
		for target, verbs := range r[namespace] {
			if namespace != "" {
				verbs = verbs.Difference(r[""][target])
			}
			if key := strings.Join(sets.List(verbs), ","); key != "" {
				byVerbs[key] = append(byVerbs[key], target)
			}
		}
		var rules []string
		for _, verbs := range slices.Sorted(maps.Keys(byVerbs)) {
			slices.Sort(byVerbs[verbs])
			rules = append(rules, fmt.Sprintf("[%s on %s]", verbs, strings.Join(byVerbs[verbs], ", ")))
		}
		switch text := strings.Join(rules, " "); {
		case text == "":
		case namespace == "":
			texts = append(texts, text)
		default:
			if places[text] == nil {
				texts = append(texts, text)
			}
			places[text] = append(places[text], namespace)
		}
	}
	for i, text := range texts {
		if texts[i] = "cluster-wide " + text; places[text] != nil {
			texts[i] = "in " + finding.List(places[text]) + " " + text
		}
	}
	return texts
}

// Lacking returns, by CSV, every right that the account needs for writes and
// has not. It follows what the API server asks of each request.
func Lacking(writes []Write, account Authority) map[string]Rights {
	out := map[string]Rights{}
	planned := map[roleKey][]rbacv1.PolicyRule{}
	for _, w := range writes {
		switch role := w.Resource.(type) {
		case *rbacv1.Role:
			planned[roleKey{role.Namespace, role.Name}] = role.Rules
		case *rbacv1.ClusterRole:
			planned[roleKey{"", role.Name}] = role.Rules
		}
	}
	for _, w := range writes {
		if out[w.CSV] == nil {
			out[w.CSV] = Rights{}
		}
		a := audit{Authority: account, Write: w, planned: planned, lacks: out[w.CSV]}
		a.request()
		a.escalation()
	}
	maps.DeleteFunc(out, func(_ string, rights Rights) bool { return len(rights) == 0 })
	return out
}

type roleKey struct{ namespace, name string }

// audit looks at one write.
type audit struct {
	Authority
	Write
	planned map[roleKey][]rbacv1.PolicyRule
	lacks   Rights
}

func (a audit) access(verb string) Access {
	// Every kind that is written for an operator has a regular plural.
	resource, _ := meta.UnsafeGuessKindToResource(a.GetObjectKind().GroupVersionKind())
	access := Access{Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: a.GetNamespace(), Name: a.GetName()}
	if verb == "create" {
		access.Name = "" // The URL of a creation has none.
	}
	return access
}

func (a audit) need(access Access) {
	if a.Allows(access) {
		return
	}
	if access.Namespace != "" {
		access.Name = "" // Names change with each version. Outside a namespace they are worth the trouble.
	}
	a.lacks.add(access.Namespace, access.Rule())
}

func (a audit) request() {
	for _, verb := range a.Also {
		a.need(a.access(verb))
	}
	switch {
	case a.How == fit.Patched:
		a.need(a.access("patch"))
	case a.How == fit.Created || !a.Exists(a.Resource):
		a.need(a.access("create"))
	case a.How == fit.Applied && a.Allows(a.access("patch")):
	default:
		a.need(a.access("update"))
	}
}

// escalation is Kubernetes' rule that nobody grants what they do not hold.
func (a audit) escalation() {
	switch o := a.Resource.(type) {
	case *rbacv1.Role:
		a.grant(o.Rules, true, a.escalate)
	case *rbacv1.ClusterRole:
		a.grant(o.Rules, o.AggregationRule == nil, a.escalate)
	case *rbacv1.RoleBinding:
		a.bind(o.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		a.bind(o.RoleRef)
	}
}

func (a audit) escalate() Access {
	access := a.access("escalate")
	if !a.Exists(a.Resource) {
		access.Name = ""
	}
	return access
}

func (a audit) bind(ref rbacv1.RoleRef) {
	key, resource := roleKey{"", ref.Name}, "clusterroles"
	if ref.Kind == "Role" {
		key.namespace, resource = a.GetNamespace(), "roles"
	}
	rules, known := a.planned[key]
	if !known {
		rules, known = a.Role(ref, key.namespace)
	}
	a.grant(rules, known, func() Access {
		return Access{Verb: "bind", Group: rbacv1.GroupName, Resource: resource, Namespace: a.GetNamespace(), Name: ref.Name}
	})
}

// grant needs the rules, or else the right that waives them. Where they are not known, only that will do.
func (a audit) grant(rules []rbacv1.PolicyRule, known bool, waiver func() Access) {
	if !known || tooMany(rules) {
		a.need(waiver())
		return
	}
	if covered, missing := validation.Covers(a.Holds(a.GetNamespace()), rules); !covered && !a.Allows(waiver()) {
		for _, rule := range missing {
			a.lacks.add(a.GetNamespace(), rule)
		}
	}
}

func tooMany(rules []rbacv1.PolicyRule) bool {
	total := 0.0
	for _, r := range rules {
		resources := float64(len(r.APIGroups)) * float64(len(r.Resources)) * float64(max(1, len(r.ResourceNames)))
		total += float64(len(r.Verbs)) * (resources + float64(len(r.NonResourceURLs)))
	}
	return total > maxCompared
}
