package journal

import (
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	davit "github.com/davit/davit/api/v1alpha1"
)

func TestSubscriptionLines(t *testing.T) {
	with := func(condition v1alpha1.SubscriptionConditionType, reason, message string) *v1alpha1.Subscription {
		sub := &v1alpha1.Subscription{}
		sub.UID, sub.Status.InstalledCSV = "uid", "shop.v1"
		sub.Status.SetCondition(v1alpha1.SubscriptionCondition{Type: condition, Status: corev1.ConditionTrue, Reason: reason, Message: message})
		return sub
	}
	unseen, running := &v1alpha1.Subscription{}, with(davit.ConditionReady, "Running", "shop.v1 is running")
	blocked := with(davit.ConditionBlocked, "PackageNotFound", "no shop")
	for name, c := range map[string]struct {
		before, after *v1alpha1.Subscription
		want          []string
	}{
		"running at the start": {unseen, running, nil},
		"blocked at the start": {unseen, blocked, []string{`"code"="PackageNotFound" "cause"="no shop"`}},
		"still blocked":        {blocked, blocked, nil},
		"another cause":        {blocked, with(davit.ConditionBlocked, "PackageNotFound", "no shoe"), []string{"no shoe"}},
		"resumed":              {blocked, running, []string{"no longer blocked", `"csv"="shop.v1"`}},
		"held":                 {running, with(davit.ConditionUpgradeHeld, "RequiresApproval", ""), []string{`"reason"="RequiresApproval"`}},
	} {
		var lines []string
		subscriptionChanged(funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}), c.before, c.after)
		if len(lines) != len(c.want) {
			t.Errorf("%s: got %q, want %q", name, lines, c.want)
			continue
		}
		for i, line := range lines {
			if !strings.Contains(line, c.want[i]) {
				t.Errorf("%s: %s lacks %s", name, line, c.want[i])
			}
		}
	}
}
