package kubeapi

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
)

// Evidence is how a bundle shows that it uses an API.
type Evidence int

const (
	// Shipped is a manifest in that version.
	Shipped Evidence = iota
	// Required is an entry of the CSV's nativeAPIs.
	Required
	// Granted is RBAC for a resource that is gone, with none for its successor.
	// Whether the operator still asks for it cannot be told.
	Granted
)

// Use is a place where an operator depends on a removed API.
type Use struct {
	Removal
	Evidence Evidence
	// Manifest is nil for the CSV.
	Manifest *bundle.Manifest
	// Field is the path within either.
	Field string
}

// Blocks tells whether the install fails from u.Release on. Roles and bindings
// are written as v1 whatever version they name.
func (u Use) Blocks() bool {
	return u.Evidence == Required || u.Evidence == Shipped && u.Group != rbacv1.GroupName
}

// Finding tells of u. It is a warning unless u Blocks.
func (u Use) Finding(object string) *finding.Finding {
	var f *finding.Finding
	switch api := u.GroupVersion(); u.Evidence {
	case Shipped:
		f = finding.New(finding.APIRemoved, object, "%s %s is written as %s, which Kubernetes %s removed", u.Kind, u.Manifest.Name, api, u.Release)
	case Required:
		f = finding.New(finding.APIRemoved, object, "the CSV requires %s of %s, which Kubernetes %s removed", u.Kind, api, u.Release)
	case Granted:
		f = finding.New(finding.APIRemoved, object, "a rule is for %s in the group %s, which Kubernetes %s removed", u.Kind, u.Group, u.Release)
	}
	f.Warning = !u.Blocks()
	if u.Successor == "" {
		return f.WithRemedy("make sure that the operator does without it")
	}
	return f.WithRemedy("use %s", u.Successor)
}

// Uses lists the removed APIs that b depends on, up to and including those of
// a release. For a CSV alone, leave b.Manifests empty.
func Uses(b *bundle.Bundle, upTo Release) []Use {
	var uses []Use
	for i, api := range b.CSV.Spec.NativeAPIs {
		if r, gone := Removed(schema.GroupVersionKind(api)); gone {
			uses = append(uses, Use{Removal: r, Evidence: Required, Field: fmt.Sprintf("spec.nativeAPIs[%d]", i)})
		}
	}
	for i, m := range b.Manifests {
		if r, gone := Removed(m.GVK); gone {
			uses = append(uses, Use{Removal: r, Evidence: Shipped, Manifest: &b.Manifests[i], Field: "apiVersion"})
		}
	}
	rules := Rules(b)
	grants := GrantsOf(rules)
	for _, rule := range rules {
		for _, group := range ownGroups(rule.APIGroups) {
			for i, resource := range rule.Resources {
				r, gone := RemovedResource(group, resource)
				successor, _, _ := strings.Cut(r.Successor, "/")
				if gone && (successor == "" || !grants.Has(successor, resource)) {
					uses = append(uses, Use{Removal: r, Evidence: Granted, Manifest: rule.Manifest, Field: fmt.Sprintf("%s.resources[%d]", rule.Field, i)})
				}
			}
		}
	}
	return slices.DeleteFunc(uses, func(u Use) bool { return u.Release > upTo })
}

// Rule is an RBAC rule and its place.
type Rule struct {
	rbacv1.PolicyRule
	// Manifest is nil for the CSV.
	Manifest *bundle.Manifest
	Field    string
	// Namespaced is set for the rule of a Role.
	Namespaced bool
}

// Rules returns those of the CSV and of the roles that b ships.
func Rules(b *bundle.Bundle) []Rule {
	var out []Rule
	add := func(rules []rbacv1.PolicyRule, m *bundle.Manifest, field string, namespaced bool) {
		for i, rule := range rules {
			out = append(out, Rule{rule, m, fmt.Sprintf("%s[%d]", field, i), namespaced})
		}
	}
	entries := func(name string, all []v1alpha1.StrategyDeploymentPermissions, namespaced bool) {
		for i, p := range all {
			add(p.Rules, nil, fmt.Sprintf("spec.install.spec.%s[%d].rules", name, i), namespaced)
		}
	}
	strategy := b.CSV.Spec.InstallStrategy.StrategySpec
	entries("permissions", strategy.Permissions, true)
	entries("clusterPermissions", strategy.ClusterPermissions, false)
	for i, m := range b.Manifests {
		var role struct{ Rules []rbacv1.PolicyRule }
		if m.GVK.Group == rbacv1.GroupName && json.Unmarshal(m.JSON, &role) == nil {
			add(role.Rules, &b.Manifests[i], "rules", m.GVK.Kind == "Role")
		}
	}
	return out
}

// Grants has the resources that rules name, in Kubernetes' own groups and in "*".
type Grants map[schema.GroupResource]bool

// GrantsOf indexes rules.
func GrantsOf(rules []Rule) Grants {
	grants := Grants{}
	for _, rule := range rules {
		for _, group := range ownGroups(rule.APIGroups) {
			for _, resource := range rule.Resources {
				grants[schema.GroupResource{Group: group, Resource: resource}] = true
			}
		}
	}
	return grants
}

// Has tells whether some rule covers a resource, by its name or by a wildcard.
func (g Grants) Has(group, resource string) bool {
	return g[schema.GroupResource{Group: group, Resource: resource}] || g[schema.GroupResource{Group: group, Resource: rbacv1.ResourceAll}] ||
		g[schema.GroupResource{Group: rbacv1.APIGroupAll, Resource: resource}] || g[schema.GroupResource{Group: rbacv1.APIGroupAll, Resource: rbacv1.ResourceAll}]
}

// ownGroups keeps Kubernetes' own and "*", each once, which bounds the product with a rule's resources.
func ownGroups(groups []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(groups))), func(group string) bool {
		_, own := resources[group]
		return !own && group != rbacv1.APIGroupAll
	})
}
