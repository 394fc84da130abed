package planner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/policy"
	"github.com/davit/davit/internal/resolve"
	"github.com/davit/davit/internal/store"
)

// steer reads each Subscription's annotations and record, and sets the courses
// of those that are to move or to go back.
func (r *round) steer(ctx context.Context) error {
	var verdicts []*Verdict
	for _, pkg := range slices.Sorted(maps.Keys(r.governing)) {
		v := r.governing[pkg]
		if err := r.readPolicy(ctx, v); err != nil {
			return err
		}
		verdicts = append(verdicts, v)
	}
	for _, v := range verdicts {
		if v.Operator == nil || v.Blocked != nil || v.Paused() || v.course != nil || v.Operator.CSV.DeletionTimestamp != nil {
			continue
		}
		var err error
		if v.Plan == nil {
			err = r.steerInstalled(ctx, v)
		} else if v.Plan.Failed() {
			err = r.steerFailed(ctx, v)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *round) readPolicy(ctx context.Context, v *Verdict) error {
	var malformed *finding.Finding
	if v.policy, malformed = policy.Read(v.Subscription); malformed != nil {
		v.Blocked, v.Stage = malformed, StageResolve
	} else if v.Paused() {
		v.Held = finding.New(finding.Paused, subscriptionRef(v.Subscription), "is paused, so %s is neither upgraded nor healed", v.Operator.CSV.Name).
			WithRemedy("remove the annotation %s", davit.AnnotationPaused)
	}
	record, err := r.Store.Record(ctx, r.state.Namespace, v.Subscription.Spec.Package)
	if _, unreadable := errors.AsType[*finding.Finding](err); unreadable {
		record, err = &store.Record{}, nil // It is told once a plan needs the record.
	}
	v.record = record
	return err
}

func (r *round) steerInstalled(ctx context.Context, v *Verdict) error {
	var trouble string
	if f := r.state.Trouble[v.Operator.CSV.Name]; f != nil {
		trouble = f.Chain()
	}
	c := v.move(trouble)
	if c != nil && c.revision == nil && trouble == "" && !r.state.AtRest(v.Operator) {
		c = nil // The version that it leaves gets to run first, as with any hop.
	}
	c = cmp.Or(c, r.overdue(v, upgradeBegan(v.Operator, v.record.Latest()), cmp.Or(trouble, v.Operator.CSV.Status.Message)))
	if err := r.setCourse(ctx, v, c); err != nil || c == nil || c.revision == nil {
		return err
	}
	return r.takeAlong(ctx, v)
}

// overdue returns the way back from an upgrade that has missed its deadline.
// Until then it notes the deadline, and returns nil.
func (r *round) overdue(v *Verdict, began time.Time, cause string) *course {
	if !v.policy.Rollback || began.IsZero() {
		return nil
	}
	if deadline := began.Add(v.policy.Deadline); r.state.Now.Before(deadline) {
		v.Deadline = deadline
		return nil
	}
	// Of several that it is still replacing, the oldest is the last that ran.
	ran := v.Operator.Replaced[len(v.Operator.Replaced)-1]
	return v.courseTo(policy.End(ran.Name), plan.Rollback{Automatic: true, Cause: cause})
}

// setCourse reads the content that c goes back to. Where that is lost, the catalog may still have it.
func (r *round) setCourse(ctx context.Context, v *Verdict, c *course) (err error) {
	if v.course = c; c == nil || c.revision == nil {
		return nil
	}
	c.content, err = r.Store.Get(ctx, c.revision.Digest)
	if _, lost := errors.AsType[*finding.Finding](err); lost {
		return nil
	}
	return err
}

// takeAlong also takes back those operators that were upgraded in one plan with
// v's, and without which v cannot go back.
func (r *round) takeAlong(ctx context.Context, v *Verdict) error {
	possible := func() bool { return resolve.Resolve(r.input()).Outcomes[v.Subscription.Name].Failure == nil }
	if possible() {
		return nil
	}
	var mates []*Verdict
	for _, pkg := range slices.Sorted(maps.Keys(r.governing)) {
		mate := r.governing[pkg]
		latest := mate.record.Latest()
		if mate.course != nil || mate.Operator == nil || mate.Plan != nil || mate.Blocked != nil || mate.Paused() ||
			latest.CSV != mate.Operator.CSV.Name || latest.PlanUID != v.record.Latest().PlanUID || latest.Replaces == "" {
			continue
		}
		if c := mate.courseTo(policy.End(latest.Replaces), plan.Rollback{Along: true}); c.revision != nil {
			if err := r.setCourse(ctx, mate, c); err != nil {
				return err
			}
			mates = append(mates, mate)
		}
	}
	helps := possible()
	for _, mate := range mates {
		c := mate.course
		if mate.course = nil; helps && !possible() {
			mate.course = c
		}
	}
	return nil
}

// steerFailed undoes an upgrade whose plan the API server stopped half way. The
// other upgrades of that plan are just as incomplete, and go back with it.
func (r *round) steerFailed(ctx context.Context, v *Verdict) error {
	failed := v.Plan
	halfWay := func(v *Verdict) *plan.Item {
		if item := failed.Item(v.Subscription.Spec.Package); item != nil && v.Operator != nil && v.Operator.CSV.Name == item.CSV && v.Operator.Replaces(item.From) {
			return item
		}
		return nil
	}
	status := failed.Object.Status
	if halfWay(v) == nil || status.StartTime == nil {
		return nil
	}
	c := cmp.Or(v.move(status.Message), r.overdue(v, status.StartTime.Add(time.Second), status.Message))
	if c == nil || c.revision == nil && !c.why.Automatic {
		return nil
	}
	r.state = r.state.without(failed)
	errs := []error{r.setCourse(ctx, v, c)}
	for _, mate := range r.governing {
		if mate.Plan != failed {
			continue
		}
		mate.Plan, mate.undoing = nil, failed
		if item := halfWay(mate); item != nil && mate != v {
			errs = append(errs, r.setCourse(ctx, mate, mate.courseTo(policy.End(item.From), plan.Rollback{Along: true})))
		}
	}
	return errors.Join(errs...)
}

// tellRollbacks adds what was, or could not be, undone to the finished verdicts.
func (r *round) tellRollbacks() {
	for _, v := range r.governing {
		if refused := v.refusedRollback(); refused != nil {
			v.Blocked, v.Stage = refused, max(v.Stage, StageCheck)
		}
		if v.undoing != nil && (v.Blocked != nil || v.Offer == nil) {
			v.Plan = v.undoing
		}
		switch undone := v.undone(); {
		case undone == nil:
		case v.Blocked == nil:
			v.Blocked, v.Stage = undone, StageInstall
		default:
			v.Blocked = finding.Join([]*finding.Finding{v.Blocked, undone})
		}
	}
}
