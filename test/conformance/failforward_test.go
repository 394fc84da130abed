package conformance

import (
	"slices"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

func failForward(n *rig.Namespace) {
	n.Helper()
	rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.UpgradeStrategy = operatorsv1.UpgradeStrategyUnsafeFailForward })
}

// unwritable gives o a manifest that passes preflight, and that the API server refuses.
func unwritable(n *rig.Namespace, o fixture.Operator) fixture.Operator {
	n.RefuseWrites("", "configmaps", "bad")
	o.Manifests = map[string]string{"bad.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: bad}}`}
	return o
}

func skipping(o fixture.Operator, skipped ...fixture.Operator) fixture.Operator {
	o.EditCSV = func(c *csv) {
		for _, s := range skipped {
			c.Spec.Skips = append(c.Spec.Skips, s.Name())
		}
	}
	return o
}

func skippingRange(o fixture.Operator, versions string) fixture.Operator {
	o.EditCSV = func(c *csv) { c.Annotations = map[string]string{"olm.skipRange": versions} }
	return o
}

func awaitUpgradeFailed(n *rig.Namespace, o fixture.Operator) *subscription {
	n.Helper()
	return rig.Await(n, o.Package, func(sub *subscription) bool {
		return sub.Status.State == v1alpha1.SubscriptionStateFailed && sub.Status.CurrentCSV == o.Name()
	})
}

func Test61_62_FixAfterAFailedPlan(t *testing.T) {
	t.Parallel()
	for name, fix := range map[string]func(v []fixture.Operator) fixture.Operator{
		"skips":     func(v []fixture.Operator) fixture.Operator { v[2].Replaces = "1.0.0"; return skipping(v[2], v[1]) },
		"skipRange": func(v []fixture.Operator) fixture.Operator { return skippingRange(v[2], ">=1.0.0 <3.0.0") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			failForward(n)
			v := versions(n, "onward", "1.0.0", "2.0.0", "3.0.0")
			install(n, v[0])
			n.Publish(v[0], unwritable(n, v[1]))
			failed := awaitUpgradeFailed(n, v[1]).Status.InstallPlanRef.Name
			n.AwaitSucceeded(v[0].Name())

			n.Publish(v[0], unwritable(n, v[1]), fix(v))
			n.AwaitLatest(v[2].Package, v[2].Name())
			n.WantCSVs(v[2].Name())
			rig.Want(n, "what the fix replaces", rig.Get[csv](n, v[2].Name()).Spec.Replaces, v[0].Name())
			rig.AwaitGone[installPlan](n, failed)
		})
	}
}

func Test63_64_FixNeedsAnEdgeFromTheInstalledVersion(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	failForward(n)
	v := versions(n, "onward", "1.0.0", "2.0.0", "3.0.0", "4.0.0")
	install(n, v[0])
	n.Publish(v[0], unwritable(n, v[1]))
	failed := awaitUpgradeFailed(n, v[1]).Status.InstallPlanRef.UID

	// Once a neighbour has come from the same catalog, the new entry has been seen too.
	witness := operator(n, "witness")
	install(n, v[0], unwritable(n, v[1]), v[2], witness)
	rig.Want(n, "the plan", awaitUpgradeFailed(n, v[1]).Status.InstallPlanRef.UID, failed)
	n.WantCSVs(v[0].Name(), v[1].Name(), witness.Name())

	second := unwritable(n, skippingRange(v[2], "<3.0.0"))
	n.Publish(v[0], unwritable(n, v[1]), second, witness)
	awaitUpgradeFailed(n, second)
	n.Publish(v[0], unwritable(n, v[1]), second, skippingRange(v[3], "<4.0.0"), witness)
	n.AwaitLatest(v[3].Package, v[3].Name())
	n.WantCSVs(v[3].Name(), witness.Name())
}

// neverReady has the CSV of o fail within seconds.
func neverReady(o fixture.Operator) fixture.Operator {
	o.Image = "registry.invalid/never:missing"
	o.EditCSV = func(c *csv) {
		// With the strategy Recreate, Kubernetes may go on calling the last rollout complete, and miss the deadline.
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.ProgressDeadlineSeconds = new(int32(1))
	}
	return o
}

func Test65_FixAfterAFailedCSV(t *testing.T) {
	t.Parallel()
	for name, fix := range map[string]func(v []fixture.Operator) fixture.Operator{
		"replaces":  func(v []fixture.Operator) fixture.Operator { return v[2] },
		"skips":     func(v []fixture.Operator) fixture.Operator { v[2].Replaces = "1.0.0"; return skipping(v[2], v[1]) },
		"skipRange": func(v []fixture.Operator) fixture.Operator { v[2].Replaces = ""; return skippingRange(v[2], "<3.0.0") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			failForward(n)
			v := versions(n, "onward", "1.0.0", "2.0.0", "3.0.0")
			install(n, v[0])
			n.Publish(v[0], neverReady(v[1]))
			awaitUpgradeFailed(n, v[1])

			n.Publish(v[0], neverReady(v[1]), fix(v))
			n.AwaitLatest(v[2].Package, v[2].Name())
			n.WantCSVs(v[2].Name())
			rig.Want(n, "what the fix replaces", rig.Get[csv](n, v[2].Name()).Spec.Replaces, v[1].Name())
		})
	}
}

func TestFailedPlanStaysUntilTheGroupFailsForward(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v, witness := versions(n, "onward", "1.0.0", "2.0.0", "3.0.0"), operator(n, "witness")
	install(n, v[0])
	n.Publish(v[0], unwritable(n, v[1]))
	n.AwaitBlocked(v[1].Package, finding.StepFailed, "ConfigMap "+n.Name+"/bad")

	install(n, v[0], unwritable(n, v[1]), skippingRange(v[2], "<3.0.0"), witness)
	sub := n.AwaitBlocked(v[1].Package, finding.StepFailed)
	rig.Want(n, "the state", sub.Status.State, v1alpha1.SubscriptionStateUpgradePending)
	rig.Want(n, "a plan for the fix", slices.ContainsFunc(n.Plans(), func(ip installPlan) bool {
		return slices.Contains(ip.Spec.ClusterServiceVersionNames, v[2].Name())
	}), false)
	failForward(n)
	n.AwaitLatest(v[2].Package, v[2].Name())
}
