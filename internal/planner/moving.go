package planner

import (
	"slices"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/resolve"
)

// awaitMoving turns into a wait whatever is out of reach only because another
// operator has not finished its hops. Resolution looks one hop ahead, so it
// would call that a failure, and a script would give up for nothing.
func (r *round) awaitMoving(in resolve.Input) {
	var moving []string
	var stuck []*Verdict
	for _, v := range r.governing {
		switch {
		case r.moving(v):
			moving = append(moving, v.Subscription.Name)
		case v.Gated(), v.Paused(), v.course != nil:
		case v.Held != nil, v.Blocked != nil && v.Stage == StageResolve && !resolve.Prevented(v.Blocked.Code):
			stuck = append(stuck, v)
		}
	}
	if len(moving) == 0 || len(stuck) == 0 {
		return
	}
	// Let the moving ones have any version of their channels, and see who is freed.
	for i := range in.Subscriptions {
		if sub := &in.Subscriptions[i]; slices.Contains(moving, sub.Name) {
			in.Installed = slices.DeleteFunc(in.Installed, func(csv resolve.Installed) bool { return csv.Name == sub.Installed })
			sub.Installed, sub.StartingCSV, sub.Hold, sub.Move = "", "", false, ""
		}
	}
	for _, unit := range resolve.Resolve(in).Units {
		awaited := slices.DeleteFunc(slices.Clone(unit.Subscriptions), func(name string) bool { return !slices.Contains(moving, name) })
		for _, change := range unit.Changes {
			if v := r.Verdicts[change.Subscription]; len(awaited) > 0 && slices.Contains(stuck, v) {
				v.Blocked, v.Held = nil, nil
				v.Awaits = &Wait{Message: "waiting for the related Subscription " + finding.List(awaited) + " to finish upgrading"}
			}
		}
	}
}

// moving reports whether the Subscription gets further with nobody's help.
func (r *round) moving(v *Verdict) bool {
	switch {
	case v.Blocked != nil:
		return false
	case v.Plan != nil:
		return v.Plan.State() == plan.Running && !v.Plan.Failed()
	case v.Offer != nil:
		return v.Offer.Approved
	case v.Paused(), v.manual():
		return false
	case v.Awaits != nil:
		return !v.Awaits.Fetching.IsZero()
	}
	return v.Operator != nil && !r.state.AtRest(v.Operator) && r.state.Trouble[v.Operator.CSV.Name] == nil
}
