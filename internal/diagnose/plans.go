package diagnose

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
)

func (ns *Namespace) planOf(sub *v1alpha1.Subscription) *v1alpha1.InstallPlan {
	for _, plan := range ns.Plans {
		if at := sub.Status.InstallPlanRef; at != nil && at.Name == plan.Name {
			return plan
		}
	}
	return nil
}

// PlannedCRDs returns those that the unfinished plans of the namespace's Subscriptions would write.
func (ns *Namespace) PlannedCRDs() []string {
	var names []string
	for _, sub := range ns.Subscriptions {
		if plan := ns.planOf(sub); plan != nil && plan.Status.Phase != v1alpha1.InstallPlanPhaseComplete {
			names = append(names, plannedCRDs(plan)...)
		}
	}
	return names
}

// PlannedAPIs returns those that the remaining steps need, of plans that have met an error.
func (ns *Namespace) PlannedAPIs() []schema.GroupVersion {
	var apis []schema.GroupVersion
	for _, sub := range ns.Subscriptions {
		if plan := ns.planOf(sub); plan != nil && planProblem(plan) != "" {
			for _, step := range pendingSteps(plan) {
				apis = append(apis, kindOf(step).GroupVersion())
			}
		}
	}
	return apis
}

func plannedCRDs(plan *v1alpha1.InstallPlan) []string {
	var names []string
	for _, step := range plan.Status.Plan {
		if step != nil && step.Resource.Kind == kindCRD {
			names = append(names, step.Resource.Name)
		}
	}
	return names
}

// examinePlan reports whether a plan of OLM's accounts for the state of the CSV.
func (n *inquiry) examinePlan(op *operator) bool {
	plan := n.ns.planOf(op.sub)
	if plan == nil {
		// The plan may be unreadable, but the Subscription repeats its gist.
		c, failed := holds(op.sub, v1alpha1.SubscriptionInstallPlanFailed)
		if op.planName() == "" {
			return false
		}
		if failed {
			op.add(Stuck, n.failedPlan(op, c.Message, nil))
		} else if c, pending := holds(op.sub, v1alpha1.SubscriptionInstallPlanPending); pending && c.Reason == string(v1alpha1.InstallPlanPhaseRequiresApproval) {
			n.awaitApproval(op, op.planName(), []string{op.sub.Status.CurrentCSV})
		}
		return failed
	}
	if n.ns.unpacking(op.sub) != nil && len(plan.Status.Plan) == 0 {
		return false
	}
	// One plan covers the namespace, so it may be about neighbours alone.
	if op.succeeded() && op.CSV == op.sub.Status.CurrentCSV && !slices.Contains(plan.Spec.ClusterServiceVersionNames, op.CSV) {
		return false
	}
	object, problem := ref(v1alpha1.InstallPlanKind, plan), planProblem(plan)
	switch phase := plan.Status.Phase; {
	case phase == v1alpha1.InstallPlanPhaseComplete:
		return false
	case phase == v1alpha1.InstallPlanPhaseFailed:
		op.add(Stuck, n.failedPlan(op, problem, plan))
	case !plan.Spec.Approved && plan.Spec.Approval == v1alpha1.ApprovalManual:
		n.awaitApproval(op, plan.Name, plan.Spec.ClusterServiceVersionNames)
		return false
	case problem != "" && n.noGroup == nil:
		n.retriedPlan(op, problem, plan)
	case n.noGroup == nil:
		n.await(op, *cmp.Or(plan.Status.StartTime, &plan.CreationTimestamp), finding.New(finding.NoProgress, object, "is installing %s", finding.List(plan.Spec.ClusterServiceVersionNames)).
			WithRemedy("check that OLM's catalog-operator runs, and read its log"))
	}
	return op.csv == nil || op.csv.Status.Phase == v1alpha1.CSVPhasePending || op.csv.Status.Phase == v1alpha1.CSVPhaseNone
}

func planProblem(plan *v1alpha1.InstallPlan) string {
	// While a failed plan runs again, its condition still has the earlier error.
	for _, c := range plan.Status.Conditions {
		if c.Type == v1alpha1.InstallPlanInstalled && c.Status == corev1.ConditionFalse {
			return cmp.Or(plan.Status.Message, c.Message)
		}
	}
	return plan.Status.Message
}

// failedPlan tells of a plan that OLM has given up on. plan is nil if it was not read.
func (n *inquiry) failedPlan(op *operator, problem string, plan *v1alpha1.InstallPlan) *finding.Finding {
	f, fault := n.troubledPlan(op, "has failed, and OLM does not try it again", problem, plan)
	switch fault {
	case inBundle:
		return f.WithRemedy("this plan cannot succeed: %s", op.tryAnother())
	case inEither:
		return f.WithRemedy("then %s; if the fault is the bundle's, %s", op.rerun(), op.tryAnother())
	default:
		return f.WithRemedy("to have OLM go on with the plan, %s", op.rerun())
	}
}

func (n *inquiry) retriedPlan(op *operator, problem string, plan *v1alpha1.InstallPlan) {
	switch f, fault := n.troubledPlan(op, "is being retried", problem, plan); {
	case fault == inBundle:
		op.add(Stuck, f.WithRemedy("this plan cannot succeed: %s", op.tryAnother()))
	case len(f.Remedies()) > 0:
		op.add(Stuck, f)
	default: // The error passes by itself, or its cause is gone.
		n.await(op, *cmp.Or(plan.Status.StartTime, &plan.CreationTimestamp), f.WithRemedy("check that OLM's catalog-operator runs, and read its log"))
	}
}

// troubledPlan returns a finding with the code of its first cause, and where the worst of them lies.
func (n *inquiry) troubledPlan(op *operator, message, problem string, plan *v1alpha1.InstallPlan) (*finding.Finding, place) {
	s := stumble{Facts: n.Facts, problem: problem, crds: CRDsOf(op.csv)}
	if plan != nil {
		s.pending, s.crds = pendingSteps(plan), append(s.crds, plannedCRDs(plan)...)
	}
	causes, worst := s.causes(), inCluster
	f := finding.New(causes[0].Code, finding.Ref(v1alpha1.InstallPlanKind, n.ns.Name, op.planName()), "%s", message)
	for _, cause := range causes {
		f.Because(cause.Finding)
		worst = max(worst, cause.place)
	}
	return f, worst
}

func (n *inquiry) awaitApproval(op *operator, plan string, csvs []string) {
	f := finding.New(finding.RequiresApproval, finding.Ref(v1alpha1.InstallPlanKind, n.ns.Name, plan), "awaits approval to install %s", finding.List(csvs)).
		WithRemedy("run `kubectl -n %s patch installplan %s --type merge -p '{\"spec\":{\"approved\":true}}'`", n.ns.Name, plan)
	var manual []string
	for _, sub := range n.ns.Subscriptions {
		if sub.Spec != nil && sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
			manual = append(manual, sub.Name)
		}
	}
	state := Stuck
	switch own := slices.Contains(manual, op.Subscription); {
	case own && op.csv != nil:
		state = Held
	case own:
	case len(manual) > 0:
		f.Message += ", because under OLM the Manual Subscription " + finding.List(manual) + " makes every plan of the namespace Manual"
	default:
		f.Message += ", because it was made while a Subscription here was Manual"
	}
	op.add(state, f)
}
