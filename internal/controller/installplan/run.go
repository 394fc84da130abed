package installplan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// run is one pass over a plan. Every write can be repeated, so a pass may end anywhere.
type run struct {
	*Controller
	ip *v1alpha1.InstallPlan
	// saved is the status that the API server has.
	saved  v1alpha1.InstallPlanStatus
	resume func()

	// plan is nil for a hand-written one.
	plan *plan.Plan
	// checked is what preflight saw.
	checked check.Input
	// problem is what needs a person.
	problem *finding.Finding
}

// errBusy ends a pass that is resumed when another plan lets go of an object.
var errBusy = errors.New("another plan is writing the same objects")

// pass returns when to try again.
func (r *run) pass(ctx context.Context) (time.Duration, error) {
	if plan.HandWritten(r.ip) {
		return r.runHandWritten(ctx)
	}
	return r.conclude(r.advance(ctx))
}

// advance returns a *finding.Finding where a person has to act.
func (r *run) advance(ctx context.Context) error {
	var invalid *finding.Finding
	if r.plan, invalid = plan.Read(r.ip); invalid != nil {
		return invalid
	}
	if plan.StateOf(r.ip) == plan.Waiting {
		return r.offer(ctx)
	}
	if !plan.Started(r.ip) || slices.ContainsFunc(r.ip.Status.Plan, unwritten) {
		if err := r.checkAndWrite(ctx); err != nil {
			return err
		}
	}
	if established, err := r.established(ctx); !established {
		return err
	}
	return r.complete(ctx)
}

// offer lists the steps for whoever is to approve them, and where they depart from the bundles.
func (r *run) offer(ctx context.Context) error {
	r.ip.Status.Phase = v1alpha1.InstallPlanPhaseRequiresApproval
	if len(r.ip.Status.Plan) > 0 {
		return nil
	}
	operators, err := r.render(ctx, tenancy.Group{Namespace: r.ip.Namespace})
	if err != nil {
		return err
	}
	r.list(r.plan.Steps(operators))
	var departures []*finding.Finding
	for _, op := range operators {
		departures = append(departures, op.Findings...)
	}
	r.warn(finding.Join(slices.DeleteFunc(departures, func(f *finding.Finding) bool { return !f.Warning })))
	return nil
}

func (r *run) checkAndWrite(ctx context.Context) error {
	group, noGroup, err := cluster.Group(ctx, r.Cached, r.ip.Namespace)
	if err != nil {
		return err
	}
	if noGroup != nil {
		return noGroup
	}
	operators, err := r.render(ctx, group)
	if err != nil {
		return err
	}
	steps := r.plan.Steps(operators)
	r.list(steps)

	release := r.locks.try(lockKeys(steps), r.resume)
	if release == nil {
		return errBusy
	}
	defer release()
	if err := r.check(ctx, group, operators, steps); err != nil {
		return err
	}
	if !plan.Started(r.ip) {
		// This write fails if the plan was superseded or changed meanwhile, and
		// once it has succeeded the plan is superseded no more.
		r.ip.Status.StartTime = new(metav1.Now())
		r.clearProblem()
		if err := r.save(ctx); err != nil {
			r.ip.Status = *r.saved.DeepCopy()
			return err
		}
	}
	if err := r.turnAround(ctx, steps); err != nil {
		return err
	}
	return r.write(ctx, steps)
}

func (r *run) render(ctx context.Context, group tenancy.Group) ([]*render.Operator, error) {
	var contents []*store.Content
	for _, digest := range r.plan.Digests() {
		content, err := r.Store.Get(ctx, digest)
		if lost, is := errors.AsType[*finding.Finding](err); is {
			return nil, lost.WithRemedy("delete that Secret if it exists, and then InstallPlan %s, so that the bundle is stored anew", r.ip.Name)
		} else if err != nil {
			return nil, err
		}
		contents = append(contents, content)
	}
	return r.plan.Render(group, contents), nil
}

func lockKeys(steps []plan.Step) []string {
	var keys []string
	for _, step := range steps {
		keys = append(keys, fmt.Sprint(step.GetObjectKind().GroupVersionKind().GroupKind(), " ", client.ObjectKeyFromObject(step)))
		if _, isCSV := step.Resource.(*v1alpha1.ClusterServiceVersion); isCSV {
			keys = append(keys, fmt.Sprint("package ", step.GetNamespace(), "/", step.Item.Package))
		}
	}
	return keys
}

// check is preflight once more: the cluster may have changed since the plan was offered.
func (r *run) check(ctx context.Context, group tenancy.Group, operators []*render.Operator, steps []plan.Step) error {
	present, err := r.present(ctx)
	if err != nil {
		return err
	}
	r.checked = check.Input{Group: group, Operators: operators, Neighbours: r.plan.Neighbours(present, plan.Started(r.ip))}
	if !plan.Started(r.ip) {
		if err := r.current(ctx, present); err != nil {
			return err
		}
		if err := r.upgradeable(ctx); err != nil {
			return err
		}
		r.checked.Immediate = r.saved.Phase == v1alpha1.InstallPlanPhaseNone && r.plan.Approval == v1alpha1.ApprovalAutomatic
		r.checked.Steps = steps // From then on the API server itself says what the account may not do.
	}
	blocking, err := r.preflight(ctx)
	if len(blocking) > 0 {
		return finding.Join(blocking)
	}
	return err
}

func (r *run) present(ctx context.Context) (installed.Operators, error) {
	var csvs v1alpha1.ClusterServiceVersionList
	err := r.Cached.List(ctx, &csvs, client.InNamespace(r.ip.Namespace), client.UnsafeDisableDeepCopy)
	return installed.Survey(csvs.Items), err
}

// preflight completes r.checked, and returns what stands against it.
func (r *run) preflight(ctx context.Context) ([]*finding.Finding, error) {
	// This only reports. Whoever may write the status could name any account in it.
	r.ip.Status.AttenuatedServiceAccountRef = nil
	if group := r.checked.Group; group.Account != "" {
		r.ip.Status.AttenuatedServiceAccountRef = &corev1.ObjectReference{APIVersion: "v1", Kind: rbacv1.ServiceAccountKind, Namespace: group.Namespace, Name: group.Account}
	}
	if err := r.Inspector.Surely(ctx, func(ctx context.Context) error { return r.Inspector.Gather(ctx, &r.checked) }); err != nil {
		return nil, err
	}
	findings := slices.Concat(check.Run(r.checked)...)
	blocking := finding.Blocking(findings)
	// A plan that has started is not tried again, and keeps what it declared.
	if len(blocking) == 0 && !plan.Started(r.ip) {
		r.warn(finding.Join(findings))
	}
	return blocking, nil
}

// current makes sure that the plan starts from where it was made.
func (r *run) current(ctx context.Context, present installed.Operators) error {
	stale := func(format string, args ...any) error {
		return finding.New(finding.PlanStale, "", "the plan is out of date: "+format, args...)
	}
	for _, subscriber := range r.plan.Subscriptions {
		var sub v1alpha1.Subscription
		if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: r.ip.Namespace, Name: subscriber.Name}, &sub); client.IgnoreNotFound(err) != nil {
			return err
		}
		if sub.UID != subscriber.UID {
			return stale("its Subscription %s was deleted", subscriber.Name)
		}
	}
	for _, item := range r.plan.Items {
		record, err := r.Store.Record(ctx, r.ip.Namespace, item.Package)
		if err != nil {
			return err
		}
		if record.Latest().Number != item.Revision {
			return stale("another plan has installed %s since", item.Package)
		}
		if op := present.Find(item.From); item.From != "" && (op == nil || op.CSV.Name != item.From) {
			return stale("%s is no longer the installed version", item.From)
		}
	}
	return nil
}

// upgradeable makes sure that no version which the plan replaces has shut its gate since the plan was offered.
func (r *run) upgradeable(ctx context.Context) error {
	for _, item := range r.plan.Items {
		if item.From == "" {
			continue
		}
		var condition operatorsv2.OperatorCondition
		if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: r.ip.Namespace, Name: item.From}, &condition, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return err
		}
		if held := installed.Upgradeable(&condition); held != nil {
			return held
		}
	}
	return nil
}

// complete records what was installed, and only then lets the CSVs start.
func (r *run) complete(ctx context.Context) error {
	for _, item := range r.plan.Items {
		if err := r.record(ctx, &item); err != nil {
			return fmt.Errorf("recording %s: %w", item.CSV, err)
		}
	}
	r.ip.Status.Phase = v1alpha1.InstallPlanPhaseComplete
	log.FromContext(ctx).Info("Applied the plan", "csvs", r.plan.CSVs())
	return nil
}
