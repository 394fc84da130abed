package subscription

import (
	"cmp"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
	"github.com/davit/davit/internal/render"
)

const (
	// patience is how long a fetch may take before it is worth a status write.
	patience = 300 * time.Millisecond
	// refetch is how long a blocked Subscription keeps its cause while its
	// bundle is read again, which as a rule leads to the same cause.
	refetch = 5 * time.Second
	// glance is how often the pods of a new rollout are read. Most are ready
	// within brief, before a watch would pay.
	glance, brief = 500 * time.Millisecond, 2 * time.Second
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
			return wake.Recheck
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
	// lastUpdated has whole seconds, so this is between one and a half and two and a half.
	const pause = 2500 * time.Millisecond
	if left := old.LastUpdated.Add(pause).Sub(now); left <= pause {
		return max(0, left)
	}
	return 0 // Another clock wrote it.
}

// reloading reports whether an earlier process had loaded c, and this one has not yet.
func reloading(c planner.Catalog) bool {
	return c.Loading() && connection(c.Source) != "" && connection(c.Source) != stateConnecting
}

// rollingFor returns how long the Subscription has waited for pods, if it does.
func (r *report) rollingFor() (_ time.Duration, rolling bool) {
	if r.starting == nil || !explain.RollingOut(r.starting) {
		return 0, false
	}
	return r.now.Sub(cmp.Or(r.starting.Status.LastTransitionTime, &r.starting.CreationTimestamp).Time), true
}

// refused reports whether the cause lies with the cluster, and not with a catalog or the Subscription.
func (r *report) refused() bool {
	return r.Blocked != nil && (r.Stage == planner.StageCheck || r.Blocked.Code == finding.PlanNotCreated)
}

// lookAgain returns when to reconcile without an event, or zero for never.
func (r *report) lookAgain() time.Duration {
	age, rolling := r.rollingFor()
	switch {
	case rolling && age < brief:
		return glance
	case rolling || r.refused():
		return wake.Recheck
	}
	return 0
}

// interests are in what the manager does not cache, and may change the status.
// Bundles are stored in the namespace home.
func (r *report) interests(home string) []wake.Interest {
	var out []wake.Interest
	if age, rolling := r.rollingFor(); rolling && age >= brief {
		for _, declared := range r.starting.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
			selector, err := metav1.LabelSelectorAsSelector(declared.Spec.Selector)
			if err != nil || declared.Spec.Selector == nil {
				continue // The API server has refused that Deployment.
			}
			for _, kind := range []schema.GroupVersionKind{corev1.SchemeGroupVersion.WithKind("Pod"), appsv1.SchemeGroupVersion.WithKind("ReplicaSet")} {
				out = append(out, wake.Interest{Scope: wake.Scope{Kind: kind, Namespace: r.state.Namespace, Labels: selector.String()}})
			}
		}
	}
	if !r.refused() {
		return out
	}
	var operators []*render.Operator
	if r.Offer != nil {
		operators = r.Offer.Operators
	}
	if r.Blocked.Code == finding.PlanNotCreated {
		out = append(out, wake.Admission(home)...)
	}
	return append(out, wake.Refusal(r.state.Namespace, r.Blocked, operators)...)
}
