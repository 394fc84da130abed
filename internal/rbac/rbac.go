// Package rbac compares lists of rules.
//
// It agrees with Kubernetes' own comparison, which is too slow here: that spells
// out each combination of group, resource, verb and name, and one rule of a real
// bundle has 27,280. This one treats values together that the same rules allow.
package rbac

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// axis is one of the lists of a rule.
type axis struct {
	of     func(*rbacv1.PolicyRule) *[]string
	allows func(held, value string) bool
}

func named(held, value string) bool { return held == value || held == rbacv1.VerbAll }

var (
	groups = axis{func(r *rbacv1.PolicyRule) *[]string { return &r.APIGroups }, named}
	verbs  = axis{func(r *rbacv1.PolicyRule) *[]string { return &r.Verbs }, named}
	names  = axis{func(r *rbacv1.PolicyRule) *[]string { return &r.ResourceNames }, func(held, value string) bool { return held == value }}

	resources = axis{func(r *rbacv1.PolicyRule) *[]string { return &r.Resources }, func(held, value string) bool {
		_, sub, isSub := strings.Cut(value, "/")
		heldSub, ofAny := strings.CutPrefix(held, rbacv1.ResourceAll+"/")
		return named(held, value) || isSub && ofAny && sub == heldSub
	}}
	urls = axis{func(r *rbacv1.PolicyRule) *[]string { return &r.NonResourceURLs }, func(held, value string) bool {
		return held == value || strings.HasSuffix(held, "*") && strings.HasPrefix(value, strings.TrimRight(held, "*"))
	}}
)

// Covers reports whether held allows all that wanted does.
func Covers(held []rbacv1.PolicyRule, wanted ...rbacv1.PolicyRule) bool {
	return !slices.ContainsFunc(wanted, func(rule rbacv1.PolicyRule) bool {
		return !gaps(held, rule, func(rbacv1.PolicyRule) bool { return false })
	})
}

// Missing returns what wanted allows and held does not, as rules that may share its memory.
func Missing(held []rbacv1.PolicyRule, wanted ...rbacv1.PolicyRule) (out []rbacv1.PolicyRule) {
	for _, rule := range wanted {
		gaps(held, rule, func(gap rbacv1.PolicyRule) bool {
			out = append(out, gap)
			return true
		})
	}
	return out
}

// Size counts the combinations that rules spell out.
func Size(rules ...rbacv1.PolicyRule) (n int) {
	for _, r := range rules {
		n += len(r.Verbs) * (len(r.APIGroups)*len(r.Resources)*max(len(r.ResourceNames), 1) + len(r.NonResourceURLs))
	}
	return n
}

// gaps yields the parts of rule that held lacks, and returns false once yield does.
func gaps(held []rbacv1.PolicyRule, rule rbacv1.PolicyRule, yield func(rbacv1.PolicyRule) bool) bool {
	var all, anyName []*rbacv1.PolicyRule
	for i := range held {
		if all = append(all, &held[i]); len(held[i].ResourceNames) == 0 {
			anyName = append(anyName, &held[i])
		}
	}
	paths := rbacv1.PolicyRule{NonResourceURLs: rule.NonResourceURLs, Verbs: rule.Verbs}
	if rule.NonResourceURLs = nil; len(rule.ResourceNames) == 0 {
		all = anyName
	}
	axes := []axis{groups, resources, verbs, names}
	if len(rule.ResourceNames) == 0 {
		axes = axes[:3]
	}
	return (Size(rule) == 0 || split(all, rule, axes, yield)) && (Size(paths) == 0 || split(anyName, paths, []axis{urls, verbs}, yield))
}

// split takes the rules that allow rule on the axes before these.
func split(held []*rbacv1.PolicyRule, rule rbacv1.PolicyRule, axes []axis, yield func(rbacv1.PolicyRule) bool) bool {
	if len(held) == 0 {
		return yield(rule)
	}
	if len(axes) == 0 {
		return true
	}
	for _, c := range axes[0].classes(held, *axes[0].of(&rule)) {
		if *axes[0].of(&rule) = c.values; !split(c.held, rule, axes[1:], yield) {
			return false
		}
	}
	return true
}

// class has values that the same rules allow.
type class struct {
	values []string
	held   []*rbacv1.PolicyRule
}

func (a axis) classes(held []*rbacv1.PolicyRule, values []string) (out []class) {
	index, key := map[string]int{}, make([]byte, len(held))
	for _, value := range values {
		var allowing []*rbacv1.PolicyRule
		for i, r := range held {
			// Only a list of names allows everything by being empty.
			list := a.of(r)
			if key[i] = 0; list == &r.ResourceNames && len(*list) == 0 || slices.ContainsFunc(*list, func(h string) bool { return a.allows(h, value) }) {
				key[i], allowing = 1, append(allowing, r)
			}
		}
		at, known := index[string(key)]
		if !known {
			at, out = len(out), append(out, class{held: allowing})
			index[string(key)] = at
		}
		out[at].values = append(out[at].values, value)
	}
	return out
}
