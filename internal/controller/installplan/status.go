package installplan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
)

// conditionWarnings carries what preflight found that blocks nothing.
const conditionWarnings v1alpha1.InstallPlanConditionType = "Warnings"

// outdatedError means that the plan has changed since it was read, so that nothing can be said on it.
type outdatedError struct{ error }

func (e outdatedError) Unwrap() error { return e.error }

// conclude turns how a pass ended into the plan's status, and into when to try again.
func (r *run) conclude(err error) (time.Duration, error) {
	status := &r.ip.Status
	problem, needsPerson := errors.AsType[*finding.Finding](err)
	_, outdated := errors.AsType[outdatedError](err)
	switch {
	case errors.Is(err, errBusy):
		*status = *r.saved.DeepCopy()
		return 0, nil
	case errors.Is(err, errNoConverter):
		r.clearProblem()
		status.Message = finding.StatusText(err.Error())
		return retry, nil
	case outdated:
		return 0, err
	case needsPerson && problem.Code == finding.InvalidPlan:
		if status.Phase != v1alpha1.InstallPlanPhaseFailed {
			r.setProblem(v1alpha1.InstallPlanPhaseFailed, v1alpha1.InstallPlanReasonPlanUnknown, problem)
		}
		return 0, nil
	case plan.StateOf(r.ip) == plan.Waiting:
		status.Message = ""
		if err != nil {
			status.Message = finding.StatusText(err.Error())
		}
		return 0, err
	case needsPerson && !plan.Started(r.ip):
		r.setProblem(v1alpha1.InstallPlanPhaseInstalling, v1alpha1.InstallPlanReasonInstallCheckFailed, problem)
		return wake.Recheck, nil
	case needsPerson:
		r.setProblem(v1alpha1.InstallPlanPhaseFailed, v1alpha1.InstallPlanReasonComponentFailed, problem)
		return wake.Recheck, nil
	}
	r.clearProblem()
	if err != nil {
		status.Message = finding.StatusText(err.Error())
	}
	if status.Phase == v1alpha1.InstallPlanPhaseComplete {
		r.setCondition(v1alpha1.InstallPlanCondition{Type: v1alpha1.InstallPlanInstalled, Status: corev1.ConditionTrue})
	}
	return 0, err
}

func (r *run) setProblem(phase v1alpha1.InstallPlanPhase, reason v1alpha1.InstallPlanConditionReason, problem *finding.Finding) {
	message := finding.StatusText(problem.Error())
	r.ip.Status.Phase, r.ip.Status.Message, r.problem = phase, message, problem
	r.setCondition(v1alpha1.InstallPlanCondition{Type: v1alpha1.InstallPlanInstalled, Status: corev1.ConditionFalse, Reason: reason, Message: message})
}

func (r *run) clearProblem() {
	if r.ip.Status.Phase != v1alpha1.InstallPlanPhaseComplete {
		r.ip.Status.Phase = v1alpha1.InstallPlanPhaseInstalling
	}
	r.ip.Status.Message = ""
	r.removeCondition(v1alpha1.InstallPlanInstalled)
}

func (r *run) warn(warnings *finding.Finding) {
	if warnings == nil {
		r.removeCondition(conditionWarnings)
		return
	}
	r.setCondition(v1alpha1.InstallPlanCondition{
		Type: conditionWarnings, Status: corev1.ConditionTrue,
		Reason: v1alpha1.InstallPlanConditionReason(warnings.Code), Message: finding.StatusText(warnings.Error()),
	})
}

func (r *run) setCondition(c v1alpha1.InstallPlanCondition) {
	if old := r.ip.Status.GetCondition(c.Type); old.Status != c.Status || old.Reason != c.Reason || old.Message != c.Message {
		c.LastUpdateTime, c.LastTransitionTime = new(metav1.Now()), new(metav1.Now())
		r.ip.Status.SetCondition(c)
	}
}

func (r *run) removeCondition(t v1alpha1.InstallPlanConditionType) {
	r.ip.Status.Conditions = slices.DeleteFunc(r.ip.Status.Conditions, func(c v1alpha1.InstallPlanCondition) bool { return c.Type == t })
}

// storedReference is the manifest of a step: where its bundle is stored.
type storedReference struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// list puts the steps into the status. One that is listed already keeps its state.
func (r *run) list(steps []plan.Step) {
	status := &r.ip.Status
	known := map[v1alpha1.StepResource]v1alpha1.StepStatus{}
	for _, step := range status.Plan {
		known[step.Resource] = step.Status
	}
	status.Plan, status.CatalogSources, status.BundleLookups = nil, nil, nil
	for _, step := range steps {
		manifest, _ := json.Marshal(storedReference{"Secret", r.Store.Namespace, store.ChunkName(step.Item.Digest, 0)})
		listed := step.Status(string(manifest))
		if state, found := known[listed.Resource]; found {
			listed.Status = state
		}
		status.Plan = append(status.Plan, listed)
	}
	for _, item := range r.plan.Items {
		if !slices.Contains(status.CatalogSources, item.Catalog) {
			status.CatalogSources = append(status.CatalogSources, item.Catalog)
		}
		if item.Image != "" {
			status.BundleLookups = append(status.BundleLookups, v1alpha1.BundleLookup{
				Path: item.Image, Identifier: item.CSV, Replaces: item.Replaces,
				CatalogSourceRef: &corev1.ObjectReference{Namespace: item.CatalogNamespace, Name: item.Catalog},
			})
		}
	}
}

// save writes the status if it has changed.
func (r *run) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(r.ip.Status, r.saved) {
		return nil
	}
	if r.ip.Status.CatalogSources == nil {
		r.ip.Status.CatalogSources = []string{} // The schema requires it.
	}
	if err := r.Cached.Status().Update(ctx, r.ip); apierrors.IsConflict(err) {
		return outdatedError{err}
	} else if err != nil {
		return err
	}
	now, was := r.ip.Status.GetCondition(v1alpha1.InstallPlanInstalled), r.saved.GetCondition(v1alpha1.InstallPlanInstalled)
	if now.Status == corev1.ConditionFalse && now.Reason != was.Reason {
		r.Events.Eventf(r.ip, nil, corev1.EventTypeWarning, string(now.Reason), "Install", "%s", finding.EventText(now.Message))
	}
	r.saved = *r.ip.Status.DeepCopy()
	return nil
}

// announceWarnings makes an Event that points at the step.
func (r *run) announceWarnings(index int, step plan.Step, warnings []string) {
	if len(warnings) == 0 {
		return
	}
	r.Counters.Warnings.Inc()
	at := &corev1.ObjectReference{
		APIVersion: v1alpha1.InstallPlanAPIVersion, Kind: v1alpha1.InstallPlanKind, Namespace: r.ip.Namespace, Name: r.ip.Name, UID: r.ip.UID,
		ResourceVersion: r.ip.ResourceVersion, FieldPath: fmt.Sprintf("status.plan[%d]", index),
	}
	note := fmt.Sprintf("%s of %s: %s", stepRef(step), step.Item.CSV, strings.Join(warnings, "; "))
	r.Events.Eventf(at, nil, corev1.EventTypeWarning, "AppliedWithWarnings", "Install", "%s", finding.EventText(note))
}
