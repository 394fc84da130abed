package subscription

import (
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/planner"
)

const (
	// patience is how long a fetch may take before it is worth a status write.
	patience = 300 * time.Millisecond
	// refetch is how long a blocked Subscription keeps its cause while its
	// bundle is read again, which as a rule leads to the same cause.
	refetch = 5 * time.Second
	// recheck is for causes that no watch covers: stored objects, aggregated
	// APIs, the version of Kubernetes.
	recheck = 15 * time.Second
)

// quietFor returns how long the status is better left as it is, because this
// process has yet to learn what it would say.
func quietFor(state *planner.State, v *planner.Verdict, now time.Time) time.Duration {
	if v.Awaits == nil {
		return 0
	}
	status := v.Subscription.Status
	current := status.GetCondition(davit.ConditionObserved).Message == davit.ObservedMessage(v.Subscription)
	if v.Awaits.Loading {
		if current && slices.ContainsFunc(state.Catalogs, reloading) {
			return recheck
		}
		return 0
	}
	wait := patience
	if current && isTrue(status, davit.ConditionBlocked) {
		wait = refetch
	}
	return max(0, v.Awaits.Fetching.Add(wait).Sub(now))
}

// progressWaits returns how long a status may go unwritten that only tells how
// far the same plan has come. Most installs are done by then.
func progressWaits(old, next v1alpha1.SubscriptionStatus, now time.Time) time.Duration {
	installing := func(s v1alpha1.SubscriptionStatus) bool {
		return s.GetCondition(davit.ConditionReady).Reason == davit.ReasonInstalling && !isTrue(s, davit.ConditionBlocked) && s.InstallPlanRef != nil
	}
	if !installing(old) || !installing(next) || old.InstallPlanRef.UID != next.InstallPlanRef.UID ||
		old.GetCondition(davit.ConditionObserved).Message != next.GetCondition(davit.ConditionObserved).Message {
		return 0
	}
	// lastUpdated has whole seconds, so this is between a half and one and a half.
	const pause = 1500 * time.Millisecond
	if left := old.LastUpdated.Add(pause).Sub(now); left <= pause {
		return max(0, left)
	}
	return 0 // Another clock wrote it.
}

// reloading reports whether an earlier process had loaded c, and this one has not yet.
func reloading(c planner.Catalog) bool {
	return c.Loading() && connection(c.Source) != "" && connection(c.Source) != stateConnecting
}

// lookAgain returns when to reconcile without an event, or zero for never.
func (r *report) lookAgain() time.Duration {
	if r.starting != nil && explain.RollingOut(r.starting) {
		// Pods are not watched. The longer one has taken, the less is the hurry.
		age := r.now.Sub(r.starting.CreationTimestamp.Time)
		if since := r.starting.Status.LastTransitionTime; since != nil {
			age = r.now.Sub(since.Time)
		}
		return min(max(age/10, time.Second/2), recheck)
	}
	if r.Blocked != nil && r.Stage == planner.StageCheck {
		return recheck
	}
	return 0
}

func refusedByPreflight(sub *v1alpha1.Subscription) bool {
	return sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanFailed).Reason == string(v1alpha1.InstallPlanReasonInstallCheckFailed)
}
