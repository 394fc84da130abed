package planner

import (
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/resolve"
)

// holdGated holds the Subscriptions of a unit whose installed version may not
// be replaced, and returns them. It comes after resolving, so that an operator
// with nothing to upgrade to is not called held.
func (r *round) holdGated(unit resolve.Unit) []*Verdict {
	var held []*Verdict
	for _, change := range unit.Changes {
		v, cause := r.Verdicts[change.Subscription], installed.Upgradeable(r.state.Conditions[change.From])
		if v != nil && cause != nil {
			v.Held = finding.New(cause.Code, change.From, "may not be replaced by %s yet", change.Entry.Bundle.Name).Because(cause)
			held = append(held, v)
		}
	}
	if offered := r.offeredAlike(unit); len(held) > 0 && offered != nil {
		r.wanted.Insert(offered) // It cannot start, and keeps its approval.
	}
	return held
}

// Gated reports whether an OperatorCondition holds back the next version.
func (v *Verdict) Gated() bool {
	return v.Held != nil && v.Held.Code == finding.OperatorConditionNotUpgradeable
}
