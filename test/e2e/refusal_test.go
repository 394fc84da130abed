package e2e

import (
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// wantOnlyStatus requires that the manager has written nothing but status and
// Events for a namespace and the operators refused in it.
func wantOnlyStatus(n *rig.Namespace, operators ...fixture.Operator) {
	n.Helper()
	var words []string
	for _, o := range operators {
		words = append(words, o.Group(), o.Name())
	}
	shared.Writes.WantPrevented(n, 0, words...)
	rig.Want(n, "plans", len(n.Plans()), 0)
}

func TestExactlyOneOperatorGroup(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "grouped", Version: "1.0.0", EditCSV: func(c *csv) { c.Spec.InstallModes[1].Supported = false }}
	n := shared.Namespace(t, o)
	n.Subscribe("grouped")
	n.AwaitBlocked("grouped", finding.NoOperatorGroup, n.Name, "targetNamespaces: ["+n.Name+"]")

	all := n.Group("all")
	n.AwaitBlocked("grouped", finding.UnsupportedInstallMode, "AllNamespaces", "it supports OwnNamespace")
	n.Group("own", n.Name)
	n.AwaitBlocked("grouped", finding.TooManyOperatorGroups, "all, own")
	several := func(g *operatorsv1.OperatorGroup) bool {
		return meta.IsStatusConditionTrue(g.Status.Conditions, operatorsv1.MutlipleOperatorGroupCondition)
	}
	rig.Await(n, "own", several)
	wantOnlyStatus(n, o)

	n.Delete(all)
	n.AwaitLatest("grouped", o.Name())
	rig.Await(n, "own", func(g *operatorsv1.OperatorGroup) bool { return !several(g) })
}

func TestPreflightTellsEverythingAndWritesNothing(t *testing.T) {
	t.Parallel()
	provider := fixture.Operator{Package: "unfit-db", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{GenerateName: "check.example.com", Type: v1alpha1.ValidatingAdmissionWebhook}}
	}}
	o := fixture.Operator{
		Package: "unfit", Version: "1.0.0", Requires: map[string]string{"unfit-db": ">=1.0.0"},
		EditCSV: func(c *csv) {
			c.Spec.MinKubeVersion = "v9.1.0"
			c.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: "route.openshift.io", Version: "v1", Kind: "Route"}, {Version: "v1", Kind: "Pod"}}
		},
		Manifests: map[string]string{
			"monitor.yaml": "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: metrics}}",
			"job.yaml":     "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}}",
		},
	}
	n := shared.Tenant(t, provider, o)
	n.Subscribe("unfit")
	sub := n.AwaitBlocked("unfit", finding.KubernetesTooOld, "5 problems", "fails a dry run", "9.1.0", "Job migrate", "ServiceMonitor", "Route", "requires unfit-db.v1.0.0", "webhook check.example.com")
	want(t, "InstallPlanFailed", sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanFailed).Reason, "InstallCheckFailed")
	wantOnlyStatus(n, provider, o)
}

func TestInstallResumesOnceAKindIsServed(t *testing.T) {
	t.Parallel()
	api := fixture.Operator{Package: "late-api"}
	o := fixture.Operator{Package: "patient", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: api.Group(), Version: "v1", Kind: "Widget"}}
	}}
	n := shared.Tenant(t, o)
	n.Subscribe("patient")
	n.AwaitBlocked("patient", finding.KindNotServed, api.Group())
	n.Create(api.CRD())
	n.AwaitLatest("patient", o.Name())
}

func TestFailingPodIsNamedAndAFixInstalls(t *testing.T) {
	t.Parallel()
	crashing := fixture.Operator{Package: "crashing", Version: "1.0.0", Image: "registry.invalid/crashing:crash"}
	dependant := fixture.Operator{Package: "let-down", Version: "1.0.0", Requires: map[string]string{"crashing": ">=1.0.0"}}
	n := shared.Tenant(t, crashing, dependant)
	n.Subscribe("let-down")
	sub := n.AwaitBlocked("let-down", finding.ContainerCrashing, "waits for a dependency: crashing.v1.0.0", crashing.Image, "Pod "+n.Name+"/crashing-")
	want(t, "state", sub.Status.State, v1alpha1.SubscriptionStateUpgradePending)

	shared.Publish(n, fixture.Operator{Package: "crashing", Version: "1.0.1", Replaces: "1.0.0"})
	n.AwaitLatest("crashing-stable-tree-olm", "crashing.v1.0.1")
	n.AwaitLatest("let-down", dependant.Name())
}
