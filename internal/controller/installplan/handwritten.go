package installplan

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
)

// patience is how long the errors of a hand-written plan are retried. No
// Subscription will ever supersede such a plan, so it has to end by itself.
const patience = time.Minute

// refusal is a cause in the namespace's group or its account, for which a plan waits without end.
type refusal struct{ *finding.Finding }

// runHandWritten takes a plan whose steps a person has put into its status.
func (r *run) runHandWritten(ctx context.Context) (time.Duration, error) {
	status := &r.ip.Status
	switch {
	case status.Phase == v1alpha1.InstallPlanPhaseFailed:
		return 0, nil
	case status.Phase == v1alpha1.InstallPlanPhaseNone && len(status.Plan) == 0:
		// The steps come with a second request, which a write of ours would make fail.
		if left := time.Until(r.ip.CreationTimestamp.Add(retry)); left > 0 {
			return left, nil
		}
		status.Message = "has no steps. Next: put them into status.plan, or create a Subscription instead"
		return 0, nil
	case plan.StateOf(r.ip) == plan.Waiting:
		status.Phase, status.Message = v1alpha1.InstallPlanPhaseRequiresApproval, ""
		return 0, nil
	}
	err := r.advanceHandWritten(ctx)
	refused, isRefusal := errors.AsType[refusal](err)
	problem, known := errors.AsType[*finding.Finding](err)
	switch {
	case err == nil, errors.Is(err, errBusy), apierrors.IsConflict(err):
		return r.conclude(err)
	case isRefusal:
		r.setProblem(v1alpha1.InstallPlanPhaseInstalling, v1alpha1.InstallPlanReasonInstallCheckFailed, refused.Finding)
		return retry, nil
	case known && problem.Code == finding.InvalidPlan,
		plan.Started(r.ip) && time.Since(status.StartTime.Time) > patience && !apierrors.IsForbidden(err):
		r.setProblem(v1alpha1.InstallPlanPhaseFailed, v1alpha1.InstallPlanReasonComponentFailed, finding.From(err, finding.StepFailed, ""))
		return 0, nil
	}
	r.clearProblem()
	status.Message = finding.StatusText(err.Error())
	if known || !apply.Passing(err) {
		return retry, nil
	}
	return 0, err
}

func (r *run) advanceHandWritten(ctx context.Context) error {
	group, noGroup, err := cluster.Group(ctx, r.Cached, r.ip.Namespace)
	if err != nil {
		return err
	}
	if noGroup != nil {
		return refusal{noGroup}
	}
	inline, at, invalid := plan.ReadInline(r.ip)
	if invalid != nil {
		r.ip.Status.Plan[at].Status = v1alpha1.StepStatusUnsupportedResource
		return invalid
	}
	r.checked = check.Input{Group: group, Operators: inline.Operators, HandWritten: true}
	for i, step := range inline.Steps {
		listed, actual := r.ip.Status.Plan[i], step.Status("").Resource
		listed.Resource.Group, listed.Resource.Kind, listed.Resource.Name = actual.Group, actual.Kind, actual.Name
		if unwritten(listed) {
			r.checked.Steps = append(r.checked.Steps, step)
		}
	}
	if len(r.checked.Steps) > 0 {
		if err := r.writeHandWritten(ctx, inline); err != nil {
			return err
		}
	}
	established, err := r.established(ctx)
	if established {
		r.ip.Status.Phase = v1alpha1.InstallPlanPhaseComplete
	}
	return err
}

func (r *run) writeHandWritten(ctx context.Context, inline *plan.Inline) error {
	release := r.locks.try(lockKeys(inline.Steps), r.resume)
	if release == nil {
		return errBusy
	}
	defer release()
	present, err := r.present(ctx)
	if err != nil {
		return err
	}
	for _, op := range present {
		if !inline.Concerns(op.CSV.Name) {
			r.checked.Neighbours = append(r.checked.Neighbours, op.CSV)
		}
	}
	blocking, err := r.preflight(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(blocking, check.AboutAccount) {
		return refusal{finding.Join(blocking)}
	}
	if !plan.Started(r.ip) {
		r.ip.Status.StartTime = new(metav1.Now())
	}
	if len(blocking) > 0 {
		return finding.Join(blocking)
	}
	return r.write(ctx, inline.Steps)
}
