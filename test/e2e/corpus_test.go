package e2e

import (
	"path/filepath"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// TestRealOperators is not parallel with the rest, since indexing takes all cores.
func TestRealOperators(t *testing.T) {
	w := ownWorld(t, map[string]string{"starter": filepath.Join(fixture.Corpus(t, "starter"), "operators")})
	tenant := func(t *testing.T) *rig.Namespace {
		n := rig.NewNamespace(t, w.client, "starter")
		n.Group("own", n.Name)
		return n
	}
	t.Run("pelorus with its pinned dependencies", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("pelorus-operator")
		n.AwaitLatest("pelorus-operator", "pelorus-operator.v0.0.9")
		all := []string{"grafana-operator.v4.8.0", "pelorus-operator.v0.0.9", "prometheusoperator.0.47.0"}
		for _, name := range all {
			n.AwaitSucceeded(name)
		}
		var subs v1alpha1.SubscriptionList
		n.List(&subs)
		for _, sub := range subs.Items {
			n.AwaitLatest(sub.Name, sub.Status.InstalledCSV)
		}
		n.WantCSVs(all...)
		plans := n.Plans()
		want(t, "Subscriptions and plans", []int{len(subs.Items), len(plans)}, []int{3, 1})
		want(t, "the plan's CSVs", plans[0].Spec.ClusterServiceVersionNames, all)
	})
	t.Run("keycloak through every hop", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("keycloak-operator", rig.Channel("fast"), rig.Starting("keycloak-operator.v26.6.0"))
		sub := n.AwaitLatest("keycloak-operator", "keycloak-operator.v26.7.1")
		want(t, "plans made, one for each of 26.6.0 to 26.6.4, 26.7.0 and 26.7.1", sub.Status.InstallPlanGeneration, 7)
		n.WantCSVs("keycloak-operator.v26.7.1")
	})
	t.Run("strimzi at the head of its default channel", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("strimzi-kafka-operator")
		n.AwaitLatest("strimzi-kafka-operator", "strimzi-cluster-operator.v0.51.0")
	})
	t.Run("cert-manager has webhooks", func(t *testing.T) {
		n := rig.NewNamespace(t, w.client, "starter")
		n.Group("all")
		n.Subscribe("cert-manager")
		n.AwaitBlocked("cert-manager", finding.FeatureUnsupported, "webhooks")
		n.WantCSVs()
	})
}
