package subscription

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/planner"
	"github.com/davit/davit/internal/resolve"
	"github.com/davit/davit/internal/takeover"
)

type (
	condition     = v1alpha1.SubscriptionCondition
	conditionType = v1alpha1.SubscriptionConditionType
)

// report is all that a Subscription's status derives from.
type report struct {
	*planner.Verdict
	state *planner.State
	// starting is the CSV that keeps it from being ready, and trouble is why.
	starting *v1alpha1.ClusterServiceVersion
	trouble  *finding.Finding
	now      metav1.Time
}

// status returns the whole status but for lastUpdated. It equals the present
// one, timestamps included, unless something has changed.
func (r *report) status() v1alpha1.SubscriptionStatus {
	old := r.Subscription.Status
	status := v1alpha1.SubscriptionStatus{LastUpdated: old.LastUpdated, CatalogHealth: r.catalogHealth(), State: v1alpha1.SubscriptionStateUpgradePending}
	blocked, stage := r.blocked()
	switch {
	case r.Operator != nil:
		status.InstalledCSV = r.Operator.CSV.Name
	case blocked != nil && blocked.Code == finding.CSVDeleted:
		status.InstalledCSV = old.InstalledCSV
	}
	status.CurrentCSV = status.InstalledCSV
	if r.Plan != nil && r.Plan.Item(r.Subscription.Spec.Package) != nil {
		status.CurrentCSV = r.Plan.Item(r.Subscription.Spec.Package).CSV
	}
	switch {
	case r.running() && r.state.AtRest(r.Operator) && blocked == nil && (r.Plan == nil || r.heldByNeighbour()) && r.Awaits == nil && !r.Gated():
		status.State = v1alpha1.SubscriptionStateAtLatest
	case r.state.FailForward() && r.failed():
		status.State = v1alpha1.SubscriptionStateFailed
	}
	missing := r.referToPlan(&status)
	status.Conditions = r.stamp(slices.Concat(
		[]condition{holds(davit.ConditionObserved, "Observed", davit.ObservedMessage(r.Subscription)), r.ready(blocked), r.catalogsCondition()},
		blockedConditions(blocked, stage),
		r.progressConditions(blocked),
		r.reconciling(status.State, blocked),
		missing,
		r.deprecationConditions(),
	))
	return status
}

func (r *report) running() bool { return r.Operator != nil && r.starting == nil }

// heldByNeighbour reports whether an upgrade waits for the approval that a tied
// Subscription asks for. Argo CD would call a pending plan progress, unless this one is Manual.
func (r *report) heldByNeighbour() bool {
	return r.running() && r.Plan != nil && r.Plan.State() == plan.Waiting && r.Subscription.GetInstallPlanApproval() != v1alpha1.ApprovalManual
}

// reconciling keeps kstatus from taking a stop between two hops for the end.
func (r *report) reconciling(state v1alpha1.SubscriptionState, blocked *finding.Finding) []condition {
	held := r.Gated() || r.Plan != nil && r.Plan.State() == plan.Waiting
	if r.running() && state != v1alpha1.SubscriptionStateAtLatest && blocked == nil && !held {
		return []condition{holds(davit.ConditionReconciling, davit.ReasonInstalling, "an upgrade is under way")}
	}
	return nil
}

// failed reports whether the latest plan has failed, or else the latest CSV.
func (r *report) failed() bool {
	if r.Plan != nil {
		return r.Plan.Failed()
	}
	return r.Operator != nil && r.Operator.CSV.Status.Phase == v1alpha1.CSVPhaseFailed
}

// blocked returns all that stands in the way, and the stage of the first.
func (r *report) blocked() (*finding.Finding, planner.Stage) {
	var causes []*finding.Finding
	stage := planner.StageInstall
	if r.Blocked != nil {
		causes, stage = append(causes, r.Blocked), r.Stage
	}
	switch _, noGroup := r.state.Group(); {
	case r.Plan != nil && r.Plan.Failed():
		ip := r.Plan.Object
		causes = append(causes, finding.New(finding.StepFailed, finding.Ref(v1alpha1.InstallPlanKind, ip.Namespace, ip.Name), "%s", ip.Status.Message))
	case r.trouble != nil && (r.Plan == nil || r.Plan.State() != plan.Running) && noGroup == nil: // Without a group, the CSV only repeats that.
		causes = append(causes, r.trouble)
	}
	return finding.Join(causes), stage
}

func (r *report) ready(blocked *finding.Finding) condition {
	not := func(reason, message string) condition {
		return condition{Type: davit.ConditionReady, Status: corev1.ConditionFalse, Reason: reason, Message: message}
	}
	offered := r.Plan != nil && r.Plan.State() == plan.Waiting
	switch {
	case r.running():
		return holds(davit.ConditionReady, davit.ReasonRunning, r.Operator.CSV.Name+" is running")
	case blocked != nil && !r.comingUp():
		return not(davit.ReasonBlocked, blocked.Error())
	case offered && r.Operator == nil: // An installed version gets ready without the upgrade.
		return not(davit.ReasonRequiresApproval, r.approvalMessage())
	case r.Plan != nil && !offered:
		return not(davit.ReasonInstalling, r.planMessage())
	case r.starting != nil:
		return not(davit.ReasonInstalling, "waiting for the pods of "+r.starting.Name)
	case r.Awaits != nil:
		return not(davit.ReasonInstalling, r.Awaits.Message)
	}
	return not(davit.ReasonInstalling, "resolving")
}

// comingUp reports whether what is blocked is only the choice of a later version.
func (r *report) comingUp() bool {
	if r.Blocked == nil || r.Stage != planner.StageResolve || r.trouble != nil {
		return false
	}
	if r.Plan != nil {
		return r.Plan.State() == plan.Running && !r.Plan.Failed()
	}
	return r.starting != nil
}

func (r *report) planMessage() string {
	message := fmt.Sprintf("InstallPlan %s is installing %s", r.Plan.Object.Name, finding.List(r.Plan.CSVs()))
	if problem := r.Plan.Object.Status.Message; problem != "" {
		message += ": " + problem
	}
	return message
}

func (r *report) approvalMessage() string {
	var manual []string
	for i := range r.state.Subscriptions {
		sub := &r.state.Subscriptions[i]
		if sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual && slices.Contains(r.Plan.Subscriptions, plan.Subscriber{Name: sub.Name, UID: sub.UID}) {
			manual = append(manual, sub.Name)
		}
	}
	slices.Sort(manual)
	f := finding.New("", "", "InstallPlan %s for %s awaits approval", r.Plan.Object.Name, finding.List(r.Plan.CSVs()))
	if r.HeldOver() {
		f.Message += " this once, because OLM was holding this namespace back when davit took over"
	} else if len(manual) > 0 && !slices.Contains(manual, r.Subscription.Name) {
		f.Message += ", because a dependency ties this Subscription to the Manual Subscription " + finding.List(manual)
	}
	return f.WithRemedy("run davit approve %s -n %s, or set the plan's spec.approved", r.Subscription.Spec.Package, r.Subscription.Namespace).Error()
}

// blockedConditions also sets the nearest of OLM's, which GitOps tools read.
func blockedConditions(blocked *finding.Finding, stage planner.Stage) []condition {
	if blocked == nil {
		return nil
	}
	code, message := string(blocked.Code), blocked.Error()
	var nearest condition
	switch {
	case stage == planner.StageResolve && resolve.Prevented(blocked.Code), blocked.Code == finding.InvalidProperties:
		nearest = holds(v1alpha1.SubscriptionResolutionFailed, "ErrorPreventedResolution", message)
	case stage == planner.StageResolve:
		nearest = holds(v1alpha1.SubscriptionResolutionFailed, "ConstraintsNotSatisfiable", "constraints not satisfiable: "+message)
	case blocked.Code == finding.PlanNotCreated:
		nearest = holds(v1alpha1.SubscriptionBundleUnpackFailed, "EnsureInstallPlanFailed", message)
	case stage == planner.StageFetch:
		nearest = holds(v1alpha1.SubscriptionBundleUnpackFailed, "BundleUnpackFailed", message)
	case stage == planner.StageCheck:
		nearest = holds(v1alpha1.SubscriptionInstallPlanFailed, string(v1alpha1.InstallPlanReasonInstallCheckFailed), message)
	default:
		nearest = holds(v1alpha1.SubscriptionInstallPlanFailed, string(v1alpha1.InstallPlanReasonComponentFailed), message)
	}
	conditions := []condition{holds(davit.ConditionBlocked, code, message), holds(davit.ConditionStalled, code, message), nearest}
	if nearest.Type == v1alpha1.SubscriptionBundleUnpackFailed { // Argo CD does not read that one.
		conditions = append(conditions, holds(v1alpha1.SubscriptionInstallPlanFailed, nearest.Reason, message))
	}
	return conditions
}

func (r *report) progressConditions(blocked *finding.Finding) []condition {
	switch {
	case r.heldByNeighbour():
		return []condition{holds(davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, r.approvalMessage())}
	case r.Plan != nil && r.Plan.State() == plan.Waiting:
		pending := []condition{holds(v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.InstallPlanPhaseRequiresApproval), "")}
		if r.Operator != nil {
			pending = append(pending, holds(davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, r.approvalMessage()))
		}
		return pending
	case blocked != nil:
	case r.Plan != nil:
		return []condition{holds(v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.InstallPlanPhaseInstalling), r.Plan.Object.Status.Message)}
	case r.Awaits != nil && !r.Awaits.Fetching.IsZero():
		return []condition{holds(v1alpha1.SubscriptionBundleUnpacking, "UnpackingInProgress", r.Awaits.Message)}
	case r.Held != nil:
		return []condition{holds(davit.ConditionUpgradeHeld, string(r.Held.Code), r.Held.Error())}
	}
	return nil
}

// referToPlan points at the plan for the next version, or else at the one that
// installed this one. It returns InstallPlanMissing if that one was deleted.
func (r *report) referToPlan(status *v1alpha1.SubscriptionStatus) []condition {
	old := r.Subscription.Status
	offered := r.Plan
	if offered == nil {
		if offered = r.state.Referred(r.Subscription); offered != nil && offered.State() == plan.Waiting {
			offered = nil // Superseded.
		}
	}
	if offered == nil && r.Operator != nil {
		if offered = planOf(r.state, r.Operator.CSV.Name); offered != nil && offered.State() != plan.Complete {
			offered = nil
		}
	}
	switch {
	case offered != nil:
		ip := offered.Object
		status.InstallPlanRef = &corev1.ObjectReference{
			APIVersion: v1alpha1.InstallPlanAPIVersion, Kind: v1alpha1.InstallPlanKind, Namespace: ip.Namespace, Name: ip.Name, UID: ip.UID,
		}
		status.Install, status.InstallPlanGeneration = v1alpha1.NewInstallPlanReference(status.InstallPlanRef), ip.Spec.Generation
	case r.Operator != nil && old.InstallPlanRef != nil && old.CurrentCSV == r.Operator.CSV.Name:
		inherited := r.state.Inherited(r.Subscription)
		if !inherited && !takeover.Observed(r.Subscription) {
			return nil // The plan was OLM's, and is no loss.
		}
		status.InstallPlanRef, status.Install, status.InstallPlanGeneration = old.InstallPlanRef, old.Install, old.InstallPlanGeneration
		if inherited {
			return nil
		}
		return []condition{holds(v1alpha1.SubscriptionInstallPlanMissing, v1alpha1.ReferencedInstallPlanNotFound, "")}
	}
	return nil
}

// stamp makes messages fit and keeps the transition times of what has not turned.
func (r *report) stamp(conditions []condition) []condition {
	for i := range conditions {
		c := &conditions[i]
		c.Message, c.LastTransitionTime = finding.StatusText(c.Message), &r.now
		if old := r.Subscription.Status.GetCondition(c.Type); old.Status == c.Status && old.LastTransitionTime != nil {
			c.LastTransitionTime = old.LastTransitionTime
		}
	}
	return conditions
}

func holds(t conditionType, reason, message string) condition {
	return condition{Type: t, Status: corev1.ConditionTrue, Reason: reason, Message: message}
}

func isTrue(status v1alpha1.SubscriptionStatus, t conditionType) bool {
	return status.GetCondition(t).Status == corev1.ConditionTrue
}
