package planner

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/tenancy"
)

// Abandoned is a failed plan that makes way for a fix or a rollback, and the CSVs that it
// created. Those have never run: a CSV starts only once its plan is complete.
type Abandoned struct {
	*Offered
	CSVs []*v1alpha1.ClusterServiceVersion
}

// FailForward reports whether the namespace's group lets upgrades pass a failed version.
func (s *State) FailForward() bool {
	return len(s.Groups) == 1 && tenancy.Published(&s.Groups[0]).FailForward
}

// Failed reports whether the API server refused one of the plan's objects.
func (o *Offered) Failed() bool { return o.Object.Status.Phase == v1alpha1.InstallPlanPhaseFailed }

// abandon decides again as if each failed plan had never been. Where that leads
// to other content which passes preflight, the failed plan is given up.
func (r *round) abandon(ctx context.Context) error {
	if !r.state.FailForward() {
		return nil
	}
	for _, offered := range r.state.Plans {
		if offered.State() != plan.Running || !offered.Failed() {
			continue
		}
		before, created := r.state.before(offered)
		trial := newRound(r.Planner, before)
		trial.fetch = r.fetch
		if _, err := trial.decide(ctx); err != nil {
			return err
		}
		if slices.ContainsFunc(trial.Offers, func(fix *Offer) bool { return supersedes(fix.Plan, offered.Plan) }) {
			r.Abandoned = append(r.Abandoned, Abandoned{offered, created})
		}
	}
	return nil
}

func supersedes(fix, failed *plan.Plan) bool {
	return slices.ContainsFunc(fix.Items, func(item plan.Item) bool {
		old := failed.Item(item.Package)
		return old != nil && old.Digest != item.Digest
	})
}

// before returns the namespace without a plan, and the CSVs which that created.
func (s *State) before(offered *Offered) (_ *State, created []*v1alpha1.ClusterServiceVersion) {
	var rest []v1alpha1.ClusterServiceVersion
	for _, op := range s.Operators {
		for _, csv := range op.All() {
			if slices.Contains(offered.CSVs(), csv.Name) {
				created = append(created, csv)
			} else {
				rest = append(rest, *csv)
			}
		}
	}
	before := s.without(offered)
	before.Operators = installed.Survey(rest)
	return before, created
}

func (s *State) without(offered *Offered) *State {
	rest := *s
	rest.Plans = slices.DeleteFunc(slices.Clone(s.Plans), func(other *Offered) bool { return other == offered })
	return &rest
}

// dropUndone leaves out the failed plans that a later one rolls back. Such a
// plan stays until that is complete, since it keeps its CSVs from starting.
func (r *round) dropUndone() {
	plans := r.state.Plans
	for i, failed := range plans {
		j := slices.IndexFunc(plans[i+1:], func(later *Offered) bool {
			return !later.unstarted() && slices.ContainsFunc(later.Items, func(item plan.Item) bool {
				return item.Rollback != nil && slices.Contains(failed.CSVs(), item.From)
			})
		})
		if failed.State() != plan.Running || j < 0 {
			continue
		}
		if rollback := plans[i+1+j]; rollback.State() == plan.Complete {
			_, created := r.state.before(failed)
			r.Abandoned = append(r.Abandoned, Abandoned{failed, created})
		}
		r.state = r.state.without(failed)
	}
}
