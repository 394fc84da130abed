package planner

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/tenancy"
)

// Abandoned is a failed plan that makes way for a fix, and the CSVs that it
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
		for _, csv := range append([]*v1alpha1.ClusterServiceVersion{op.CSV}, op.Replaced...) {
			if slices.Contains(offered.CSVs(), csv.Name) {
				created = append(created, csv)
			} else {
				rest = append(rest, *csv)
			}
		}
	}
	before := *s
	before.Operators = installed.Survey(rest)
	before.Plans = slices.DeleteFunc(slices.Clone(s.Plans), func(other *Offered) bool { return other == offered })
	return &before, created
}
