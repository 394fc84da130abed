package rig

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// Is reports whether a condition is True in a status that describes the present spec.
func Is(sub *v1alpha1.Subscription, condition v1alpha1.SubscriptionConditionType) bool {
	return sub.Status.GetCondition(davit.ConditionObserved).Message == davit.ObservedMessage(sub) &&
		sub.Status.GetCondition(condition).Status == corev1.ConditionTrue
}

// AwaitLatest returns a Subscription once csv runs and nothing newer is within reach.
func (n *Namespace) AwaitLatest(name, csv string) *v1alpha1.Subscription {
	n.Helper()
	return Await(n, name, func(sub *v1alpha1.Subscription) bool {
		return Is(sub, davit.ConditionReady) && sub.Status.InstalledCSV == csv && sub.Status.State == v1alpha1.SubscriptionStateAtLatest
	})
}

// AwaitCondition returns a Subscription once a condition is True for that
// reason, with every fragment in its message.
func (n *Namespace) AwaitCondition(name string, condition v1alpha1.SubscriptionConditionType, reason string, fragments ...string) *v1alpha1.Subscription {
	n.Helper()
	return Await(n, name, func(sub *v1alpha1.Subscription) bool {
		c := sub.Status.GetCondition(condition)
		// An earlier cause may have the same reason, such as a catalog that the manager has yet to see.
		lacks := func(fragment string) bool { return !strings.Contains(c.Message, fragment) }
		return Is(sub, condition) && c.Reason == reason && !slices.ContainsFunc(fragments, lacks)
	})
}

// AwaitBlocked is AwaitCondition for Blocked.
func (n *Namespace) AwaitBlocked(name string, code finding.Code, fragments ...string) *v1alpha1.Subscription {
	n.Helper()
	return n.AwaitCondition(name, davit.ConditionBlocked, string(code), fragments...)
}

// AwaitPhase returns a CSV once it is in that phase for that reason.
func (n *Namespace) AwaitPhase(name string, phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason) *v1alpha1.ClusterServiceVersion {
	n.Helper()
	return Await(n, name, func(csv *v1alpha1.ClusterServiceVersion) bool {
		return csv.Status.Phase == phase && csv.Status.Reason == reason
	})
}

// AwaitSucceeded returns a CSV once it has succeeded.
func (n *Namespace) AwaitSucceeded(name string) *v1alpha1.ClusterServiceVersion {
	n.Helper()
	return n.AwaitPhase(name, v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful)
}

// AwaitOffer returns the plan with which a Subscription waits for approval of csv.
func (n *Namespace) AwaitOffer(name, csv string) *v1alpha1.InstallPlan {
	n.Helper()
	sub := Await(n, name, func(sub *v1alpha1.Subscription) bool {
		return Is(sub, v1alpha1.SubscriptionInstallPlanPending) && sub.Status.CurrentCSV == csv &&
			sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanPending).Reason == string(v1alpha1.InstallPlanPhaseRequiresApproval)
	})
	return Await(n, sub.Status.InstallPlanRef.Name, func(ip *v1alpha1.InstallPlan) bool {
		return ip.Status.Phase == v1alpha1.InstallPlanPhaseRequiresApproval
	})
}

// Approve releases a plan.
func (n *Namespace) Approve(ip *v1alpha1.InstallPlan) {
	n.Helper()
	Edit(n, ip.Name, func(ip *v1alpha1.InstallPlan) { ip.Spec.Approved = true })
}

// Plans returns the InstallPlans by rising generation.
func (n *Namespace) Plans() []v1alpha1.InstallPlan {
	n.Helper()
	var plans v1alpha1.InstallPlanList
	n.List(&plans)
	slices.SortFunc(plans.Items, func(a, b v1alpha1.InstallPlan) int { return a.Spec.Generation - b.Spec.Generation })
	return plans.Items
}

// WantCSVs requires the namespace to have exactly these CSVs, which must be sorted. Copies do not count.
func (n *Namespace) WantCSVs(want ...string) {
	n.Helper()
	var csvs v1alpha1.ClusterServiceVersionList
	n.List(&csvs)
	var got []string
	for _, csv := range csvs.Items {
		if !csv.IsCopied() {
			got = append(got, csv.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		n.Errorf("the CSVs are %v, want %v", got, want)
	}
}

// Manual is an edit for Subscribe.
func Manual(spec *v1alpha1.SubscriptionSpec) { spec.InstallPlanApproval = v1alpha1.ApprovalManual }

// Channel is an edit for Subscribe.
func Channel(name string) func(*v1alpha1.SubscriptionSpec) {
	return func(spec *v1alpha1.SubscriptionSpec) { spec.Channel = name }
}

// Starting is an edit for Subscribe.
func Starting(csv string) func(*v1alpha1.SubscriptionSpec) {
	return func(spec *v1alpha1.SubscriptionSpec) { spec.StartingCSV = csv }
}
