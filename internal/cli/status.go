package cli

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	davit "github.com/davit/davit/api/v1alpha1"
)

// state sums up a Subscription in one word.
type state string

const (
	statePending          state = "Pending"
	stateBlocked          state = "Blocked"
	stateRequiresApproval state = "RequiresApproval"
	stateInstalling       state = "Installing"
	stateUpgradeHeld      state = "UpgradeHeld"
	stateRunning          state = "Running"
)

// status is what a Subscription's conditions say.
type status struct {
	state           state
	reason, message string
	// ready means that the installed version runs.
	ready bool
	// comingUp means that the current version is on its way to running, although a later one may be blocked.
	comingUp bool
	// plan is the InstallPlan that waits for approval, if one does. It may do
	// so while the state is Blocked.
	plan *corev1.ObjectReference
}

// settled tells whether the operator runs and the manager has no more to do.
func (s status) settled() bool {
	return s.ready && (s.state == stateRunning || s.state == stateUpgradeHeld)
}

func statusOf(sub *subscription) status {
	get := func(kind string) (v1alpha1.SubscriptionCondition, bool) {
		c := sub.Status.GetCondition(v1alpha1.SubscriptionConditionType(kind))
		return c, c.Status == corev1.ConditionTrue
	}
	if observed, _ := get(davit.ConditionObserved); observed.Message != davit.ObservedMessage(sub) {
		return status{state: statePending, message: "waiting for davit-manager to read the Subscription"}
	}
	ready, isReady := get(davit.ConditionReady)
	blocked, isBlocked := get(davit.ConditionBlocked)
	held, isHeld := get(davit.ConditionUpgradeHeld)

	s := status{state: stateInstalling, reason: ready.Reason, message: ready.Message, ready: isReady}
	_, unresolved := get(string(v1alpha1.SubscriptionResolutionFailed))
	s.comingUp = unresolved && (ready.Reason == davit.ReasonInstalling || isReady && sub.Status.CurrentCSV != sub.Status.InstalledCSV)
	if ready.Reason == davit.ReasonRequiresApproval || isHeld && held.Reason == davit.ReasonRequiresApproval {
		s.plan = sub.Status.InstallPlanRef
	}
	switch {
	case isBlocked:
		s.state, s.reason, s.message = stateBlocked, blocked.Reason, blocked.Message
	case ready.Reason == davit.ReasonRequiresApproval:
		s.state = stateRequiresApproval
	case !isReady:
	case isHeld:
		s.state, s.reason, s.message = stateUpgradeHeld, held.Reason, held.Message
	case sub.Status.State == v1alpha1.SubscriptionStateAtLatest:
		s.state = stateRunning
	default:
		s.reason, s.message = davit.ReasonInstalling, "upgrading to "+sub.Status.CurrentCSV
		if sub.Status.CurrentCSV == sub.Status.InstalledCSV {
			s.message = ready.Message
		}
	}
	return s
}
