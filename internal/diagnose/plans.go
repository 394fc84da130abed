package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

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
		if at := op.sub.Status.InstallPlanRef; failed && at != nil {
			op.add(Stuck, n.failedPlan(op, at.Name, c.Message, nil))
		} else if c, pending := holds(op.sub, v1alpha1.SubscriptionInstallPlanPending); pending && at != nil && c.Reason == string(v1alpha1.InstallPlanPhaseRequiresApproval) {
			n.awaitApproval(op, at.Name, []string{op.sub.Status.CurrentCSV})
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
		op.add(Stuck, n.failedPlan(op, plan.Name, problem, plan))
	case !plan.Spec.Approved && plan.Spec.Approval == v1alpha1.ApprovalManual:
		n.awaitApproval(op, plan.Name, plan.Spec.ClusterServiceVersionNames)
		return false
	case problem != "" && n.noGroup == nil:
		op.add(Stuck, n.stepFailure(op, finding.New(finding.StepFailed, object, "is being retried"), problem, plan))
	case n.noGroup == nil:
		n.await(op, *cmp.Or(plan.Status.StartTime, &plan.CreationTimestamp), finding.New(finding.NoProgress, object, "is installing %s", finding.List(plan.Spec.ClusterServiceVersionNames)).
			WithRemedy("check that OLM's catalog-operator runs, and read its log"))
	}
	return op.csv == nil || op.csv.Status.Phase == v1alpha1.CSVPhasePending || op.csv.Status.Phase == v1alpha1.CSVPhaseNone
}

func planProblem(plan *v1alpha1.InstallPlan) string {
	for _, c := range plan.Status.Conditions {
		if c.Type == v1alpha1.InstallPlanInstalled && c.Status == corev1.ConditionFalse && c.Message != "" {
			return c.Message
		}
	}
	return plan.Status.Message
}

// failedPlan tells of a plan that OLM has given up on. plan is nil if it was not read.
func (n *inquiry) failedPlan(op *operator, name, problem string, plan *v1alpha1.InstallPlan) *finding.Finding {
	f := finding.New(finding.StepFailed, finding.Ref(v1alpha1.InstallPlanKind, n.ns.Name, name), "has failed, and OLM does not try it again")
	// OLM plans anew only for a Subscription whose current CSV is absent.
	f.Remedy = "then have OLM plan anew: kubectl -n " + n.ns.Name + " delete installplan " + name
	if op.csv != nil && !op.succeeded() && op.CSV == op.sub.Status.CurrentCSV {
		f.WithRemedy("then have OLM plan anew: kubectl -n %s delete csv/%s installplan/%s", n.ns.Name, op.CSV, name)
	}
	return n.stepFailure(op, f, problem, plan)
}

// stepFailure puts below f the cause of what OLM says, or else its words.
func (n *inquiry) stepFailure(op *operator, f *finding.Finding, problem string, plan *v1alpha1.InstallPlan) *finding.Finding {
	crds := CRDsOf(op.csv)
	if plan != nil {
		crds = append(crds, plannedCRDs(plan)...)
	}
	// A dead webhook of a CRD that OLM did not stumble over is not this cause.
	crds = slices.DeleteFunc(crds, func(name string) bool {
		_, group, _ := strings.Cut(name, ".")
		return !strings.Contains(problem, "conversion webhook") || !strings.Contains(problem, group)
	})
	if dead := n.deadConversions(crds); len(dead) > 0 {
		f.Code = dead[0].Code
		f.Message += ": it cannot read the existing custom resources to check them"
		return f.Because(dead...)
	}
	return f.Because(finding.New(finding.Evidence, "", "OLM says: %s", cmp.Or(problem, "nothing")).
		WithRemedy("remove that cause, or choose a version that does not meet it; deleting a CRD would delete its custom resources"))
}

func (n *inquiry) awaitApproval(op *operator, plan string, csvs []string) {
	f := finding.New(finding.RequiresApproval, finding.Ref(v1alpha1.InstallPlanKind, n.ns.Name, plan), "awaits approval to install %s", finding.List(csvs)).
		WithRemedy(`run kubectl -n %s patch installplan %s --type merge -p '{"spec":{"approved":true}}'`, n.ns.Name, plan)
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
