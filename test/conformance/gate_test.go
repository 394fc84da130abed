package conformance

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/test/rig"
)

const notUpgradeable = string(finding.OperatorConditionNotUpgradeable)

func Test171_172_GateComesBeforeThePlan(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "gated", "1.0.0", "2.0.0", "3.0.0")
	install(n, v[0])
	sayUpgradeable(n, v[0], metav1.ConditionFalse)
	dependant := operator(n, "eager")
	dependant.Requires = map[string]string{v[0].Package: ">=2.0.0"}
	n.Publish(v[0], v[1], dependant)
	n.Subscribe(dependant.Package)

	sub := n.AwaitCondition(v[0].Package, davit.ConditionUpgradeHeld, notUpgradeable, v[1].Name(), "half done")
	rig.Want(n, "Ready", rig.Is(sub, davit.ConditionReady), true)
	n.AwaitBlocked(dependant.Package, finding.OperatorConditionNotUpgradeable, "half done")
	rig.Want(n, "the number of plans", len(n.Plans()), 1)
	awaitPlanEvent(n, v[0].Package, notUpgradeable)

	overrideUpgradeable(n, v[0], metav1.ConditionTrue)
	n.AwaitLatest(v[0].Package, v[1].Name())
	n.AwaitLatest(dependant.Package, dependant.Name())

	sayUpgradeable(n, v[1], metav1.ConditionFalse)
	n.Publish(v[0], v[1], v[2], dependant)
	n.AwaitCondition(v[0].Package, davit.ConditionUpgradeHeld, notUpgradeable, v[2].Name())
	sayUpgradeable(n, v[1], metav1.ConditionTrue)
	n.AwaitLatest(v[0].Package, v[2].Name())
}

func TestGateStopsAnOfferedPlanAndKeepsItsApproval(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "gated", "1.0.0", "2.0.0")
	install(n, v[0])
	rig.Edit(n, v[0].Package, func(sub *subscription) { rig.Manual(sub.Spec) })
	n.AwaitLatest(v[0].Package, v[0].Name())
	n.Publish(v...)
	offer := n.AwaitOffer(v[0].Package, v[1].Name())

	sayUpgradeable(n, v[0], metav1.ConditionFalse)
	n.AwaitCondition(v[0].Package, davit.ConditionUpgradeHeld, notUpgradeable)
	n.Approve(offer)
	awaitInstalledReason(n, offer.Name, v1alpha1.InstallPlanReasonInstallCheckFailed, "half done")
	n.WantCSVs(v[0].Name())

	sayUpgradeable(n, v[0], metav1.ConditionTrue)
	rig.Want(n, "the plan", n.AwaitLatest(v[0].Package, v[1].Name()).Status.InstallPlanRef.UID, offer.UID)
}
