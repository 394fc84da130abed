package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/policy"
	"github.com/davit/davit/internal/store"
)

// The functions here are pure. They say where annotations and history send an operator.

// course is a step that no upgrade edge has to cover.
type course struct {
	to policy.End
	// why is used if the step turns out to go back.
	why plan.Rollback
	// revision and content are set where it goes back to a version on record.
	revision *store.Revision
	content  *store.Content
}

// move returns the course that the annotation asks for, or nil. A move that was
// made and undone is not made again.
func (v *Verdict) move(trouble string) *course {
	m, csv := v.policy.Move, v.Operator.CSV
	if m == nil || !m.From.Names(csv.Name, csv.Spec.Version.Version) || m.To.Names(csv.Name, csv.Spec.Version.Version) {
		return nil
	}
	if slices.ContainsFunc(v.record.Rejected, func(r store.Rejection) bool { return r.Move == m.Text && m.To.Names(r.CSV, version(r.Version)) }) {
		return nil
	}
	return v.courseTo(m.To, plan.Rollback{Cause: trouble})
}

func (v *Verdict) courseTo(to policy.End, why plan.Rollback) *course {
	now := v.Operator.CSV.Spec.Version.Version
	why.Version = now.String()
	if v.policy.Move != nil {
		why.Move = v.policy.Move.Text
	}
	c := &course{to: to, why: why}
	for i, revision := range v.record.Revisions {
		// An edge may lead to a lower version, and undoing that goes back all the same.
		if then := version(revision.Version); to.Names(revision.CSV, then) && (then.LT(now) || why.Automatic || why.Along || v.Operator.Replaces(revision.CSV)) {
			c.revision = &v.record.Revisions[i]
		}
	}
	return c
}

// goesBack reports whether taking the course to a version is a rollback.
func (c *course) goesBack(to semver.Version) bool {
	return c != nil && (c.revision != nil || c.why.Automatic || c.why.Along || to.LT(version(c.why.Version)))
}

// version reads one that was printed from a version.
func version(text string) semver.Version {
	v, _ := semver.Parse(text)
	return v
}

// upgradeBegan returns when an upgrade that has yet to succeed began, or zero
// if there is none. Waiting for the old version's consent does not count.
func upgradeBegan(op *installed.Operator, latest store.Revision) time.Time {
	status := op.CSV.Status
	if len(op.Replaced) == 0 || latest.CSV != op.CSV.Name || latest.Action != catalogs.ActionUpgrade ||
		op.HasRun() || status.Reason == v1alpha1.CSVReasonOperatorConditionNotUpgradeable {
		return time.Time{}
	}
	began := latest.Time.Time
	for i, c := range status.Conditions {
		if i > 0 && status.Conditions[i-1].Reason == v1alpha1.CSVReasonOperatorConditionNotUpgradeable && c.LastUpdateTime != nil {
			began = c.LastUpdateTime.Time
		}
	}
	// Times are stored in whole seconds, and a deadline must not come early.
	return began.Add(time.Second)
}

// rejection tells why a version is not tried again.
func rejection(sub *v1alpha1.Subscription, r store.Rejection) *finding.Finding {
	f := finding.New(finding.RolledBack, r.CSV, "was rolled back, and is not tried again")
	if r.Automatic {
		f.Message = "missed its deadline and " + f.Message
	}
	if r.Cause != "" {
		f = f.Because(finding.New(finding.RolledBack, "", "%s", r.Cause))
	}
	return f.WithRemedy("wait for a version that replaces it, or exclude it with the annotation %s; to try it again, run `davit upgrade %s -n %s --to %s --move`",
		davit.AnnotationVersion, sub.Spec.Package, sub.Namespace, r.Version)
}

// undone returns the automatic rollback that nobody has answered yet, or nil.
// A newer version answers it, and so does a range that excludes the bad one.
func (v *Verdict) undone() *finding.Finding {
	latest := v.record.Latest()
	if v.Operator == nil || v.Offer != nil || v.Plan != nil || latest.CSV != v.Operator.CSV.Name ||
		latest.Undoes == nil || !latest.Undoes.Automatic || !v.policy.Version.Allows(version(latest.Undoes.Version)) {
		return nil
	}
	return rejection(v.Subscription, *latest.Undoes)
}

// UntilDeadline returns when to decide again for its sake, or zero for never.
func (v *Verdict) UntilDeadline(now time.Time) time.Duration {
	if v.Deadline.IsZero() {
		return 0
	}
	return max(time.Millisecond, v.Deadline.Sub(now))
}

// Paused reports whether the annotation holds an installed operator where it is.
func (v *Verdict) Paused() bool { return v.policy.Paused && v.Operator != nil }

// refusedRollback tells why an automatic rollback does not happen, or returns nil.
func (v *Verdict) refusedRollback() *finding.Finding {
	cause := v.Blocked
	if v.Gated() {
		cause = cmp.Or(cause, v.Held)
	}
	if v.course == nil || !v.course.why.Automatic || cause == nil {
		return nil
	}
	return finding.New(finding.RollbackRefused, v.Operator.CSV.Name, "missed its deadline, but cannot be rolled back to %s", v.course.to).Because(cause)
}

// approvedAhead reports whether the version that the Subscription has after p needs no person's approval.
func (v *Verdict) approvedAhead(p *plan.Plan) bool {
	item := p.Item(v.Subscription.Spec.Package)
	switch {
	case !v.manual():
		return true
	case v.policy.Approve == nil:
		return false
	case item != nil:
		return v.policy.Approve.Allows(version(item.Version))
	}
	return v.Operator != nil && v.policy.Approve.Allows(v.Operator.CSV.Spec.Version.Version)
}
