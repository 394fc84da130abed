package rbac

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
)

func randomRules(r *rand.Rand, most int) (out []rbacv1.PolicyRule) {
	some := func(values ...string) []string {
		r.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
		return values[:r.IntN(4)]
	}
	for range r.IntN(most + 1) {
		rule := rbacv1.PolicyRule{
			Verbs: some("get", "list", "create", "*"), APIGroups: some("", "apps", "batch", "*"),
			Resources: some("pods", "jobs", "pods/log", "jobs/status", "*/status", "pods/*", "*"),
		}
		if r.IntN(3) == 0 {
			rule.ResourceNames = some("a", "b", "c", "*")
		}
		if r.IntN(3) == 0 {
			rule.NonResourceURLs = some("/metrics", "/metrics/*", "/metrics/a", "/m**", "*")
		}
		out = append(out, rule)
	}
	return out
}

func spelled(rules []rbacv1.PolicyRule) (out []string) {
	for _, rule := range rules {
		for _, one := range validation.BreakdownRule(rule) {
			out = append(out, one.String())
		}
	}
	slices.Sort(out)
	return out
}

func TestAgreesWithKubernetes(t *testing.T) {
	r, outcomes := rand.New(rand.NewPCG(1, 2)), map[bool]int{}
	for range 5000 {
		held, wanted := randomRules(r, 12), randomRules(r, 2)
		covered, missing := validation.Covers(held, wanted)
		if got := Missing(held, wanted...); Covers(held, wanted...) != covered || !slices.Equal(spelled(got), spelled(missing)) || Size(got...) != len(missing) {
			t.Fatalf("%v lacks of %v\n%v, not\n%v", held, wanted, missing, got)
		}
		if Size(wanted...) > 0 {
			outcomes[covered]++
		}
	}
	if outcomes[true] < 200 || outcomes[false] < 200 {
		t.Errorf("the cases are lopsided: %v", outcomes)
	}
}

// Spelled out, this rule would not fit into memory.
func TestAVastRuleIsNotSpelledOut(t *testing.T) {
	many := make([]string, 1000)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	wanted := rbacv1.PolicyRule{APIGroups: many, Resources: many, Verbs: many, ResourceNames: many}
	held := rbacv1.PolicyRule{APIGroups: many, Resources: many[1:], Verbs: []string{"*"}}
	missing := Missing([]rbacv1.PolicyRule{held}, wanted)
	if len(missing) != 1 || !slices.Equal(missing[0].Resources, many[:1]) || !Covers(append(missing, held), wanted) {
		t.Errorf("%d rules are missing", len(missing))
	}
}
