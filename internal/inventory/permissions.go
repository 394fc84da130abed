package inventory

import (
	"cmp"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/rbac"
)

// holder is a subject and how far its permissions reach.
type holder struct {
	subject     string
	clusterWide bool
}

// Added returns the permissions that the bindings of next grant, and those of previous do not.
func Added(previous, next Inventory) []catalogs.Permission {
	before, after := previous.permissions(), next.permissions()
	var out []catalogs.Permission
	for _, h := range slices.SortedFunc(maps.Keys(after), func(a, b holder) int { return cmp.Compare(a.order(), b.order()) }) {
		held := []catalogs.Permission{before[h], before[holder{h.subject, true}]}
		// What the same version grants everywhere needs no second mention.
		if !h.clusterWide {
			held = append(held, after[holder{h.subject, true}])
		}
		added := catalogs.Permission{Subject: h.subject, ClusterWide: h.clusterWide}
		var rules []rbacv1.PolicyRule
		for _, p := range held {
			rules = append(rules, p.Rules...)
		}
		for _, rule := range after[h].Rules {
			added.Rules = append(added.Rules, uncovered(slices.Concat(rules, added.Rules), rule)...)
		}
		for _, role := range after[h].Roles {
			if !slices.ContainsFunc(append(held, added), func(p catalogs.Permission) bool { return slices.Contains(p.Roles, role) }) {
				added.Roles = append(added.Roles, role)
			}
		}
		if len(added.Rules)+len(added.Roles) > 0 {
			out = append(out, added)
		}
	}
	return out
}

func (h holder) order() string {
	if h.clusterWide {
		return h.subject + " 0"
	}
	return h.subject + " 1"
}

// uncovered returns the part of rule that held lacks, as it was written if that is all of it.
func uncovered(held []rbacv1.PolicyRule, rule rbacv1.PolicyRule) []rbacv1.PolicyRule {
	missing := rbac.Missing(held, rule)
	if len(missing) > 0 && rbac.Size(missing...) == rbac.Size(rule) {
		return []rbacv1.PolicyRule{rule}
	}
	return missing
}

func (inv Inventory) permissions() map[holder]catalogs.Permission {
	roles := map[string][]rbacv1.PolicyRule{}
	for _, item := range inv {
		switch role := item.Resource.(type) {
		case *rbacv1.Role:
			roles["Role "+role.Name] = role.Rules
		case *rbacv1.ClusterRole:
			if role.AggregationRule == nil { // Otherwise its rules are whatever the cluster has.
				roles["ClusterRole "+role.Name] = role.Rules
			}
		}
	}
	out := map[holder]catalogs.Permission{}
	bind := func(ref rbacv1.RoleRef, subjects []rbacv1.Subject, clusterWide bool) {
		for _, s := range subjects {
			if s.Namespace == inv[0].GetNamespace() {
				s.Namespace = ""
			}
			h, role := holder{finding.Ref(s.Kind, s.Namespace, s.Name), clusterWide}, ref.Kind+" "+ref.Name
			p := out[h]
			if rules, shipped := roles[role]; shipped {
				p.Rules = append(p.Rules, rules...)
			} else {
				p.Roles = append(p.Roles, role)
			}
			out[h] = p
		}
	}
	for _, item := range inv {
		switch b := item.Resource.(type) {
		case *rbacv1.RoleBinding:
			bind(b.RoleRef, b.Subjects, false)
		case *rbacv1.ClusterRoleBinding:
			bind(b.RoleRef, b.Subjects, true)
		}
	}
	return out
}
