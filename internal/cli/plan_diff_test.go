package cli

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
)

func TestALargeRuleIsNotMultipliedOut(t *testing.T) {
	for resources, want := range map[string]string{
		"a b":                   "get on a, b, a.apps, b.apps",
		"a b c d e f g h i j k": "get on a, b, c, d, e, f, g, h, i, j, k in the groups core, apps",
	} {
		if got := describeRule(rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{"", "apps"}, Resources: strings.Fields(resources)}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
