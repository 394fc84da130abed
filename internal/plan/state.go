package plan

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// State is how far an InstallPlan has come.
type State int

const (
	// Waiting is not approved, and has written nothing.
	Waiting State = iota
	// Refused is approved, but did not pass its last check, and has written nothing.
	Refused
	// Running is approved, and writes or is about to. Trying again after an error counts.
	Running
	// Complete has written everything.
	Complete
)

// StateOf classifies an InstallPlan. Once it has started, taking the approval
// back does not stop it half way.
func StateOf(ip *v1alpha1.InstallPlan) State {
	switch {
	case ip.Status.Phase == v1alpha1.InstallPlanPhaseComplete:
		return Complete
	case Started(ip):
		return Running
	case !ip.Spec.Approved:
		return Waiting
	case ip.Status.GetCondition(v1alpha1.InstallPlanInstalled).Reason == v1alpha1.InstallPlanReasonInstallCheckFailed:
		return Refused
	}
	return Running
}

// Started reports whether the plan has passed its last check. That is recorded
// before its first write.
func Started(ip *v1alpha1.InstallPlan) bool { return ip.Status.StartTime != nil }

// Holding returns the running InstallPlan that is still writing what the named
// CSV needs, or nil.
func Holding(plans []v1alpha1.InstallPlan, csv string) *v1alpha1.InstallPlan {
	for i := range plans {
		ip := &plans[i]
		if StateOf(ip) != Running {
			continue
		}
		if p, invalid := Read(ip); invalid == nil && slices.Contains(p.CSVs(), csv) {
			return ip
		}
	}
	return nil
}

// Replaces reports whether the plan has started to put the CSV to in the place of from.
func Replaces(ip *v1alpha1.InstallPlan, from, to string) bool {
	p, invalid := Read(ip)
	return invalid == nil && Started(ip) && slices.ContainsFunc(p.Items, func(item Item) bool { return item.From == from && item.CSV == to })
}
