// Package planner takes a namespace from its Subscriptions to checked plans:
// resolve, fetch, render, check. It writes nothing. The manager's reconciler
// and its previews both go through it, so a preview is what happens.
package planner

import (
	"context"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fetch"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/metrics"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/policy"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/store"
)

// Planner has what planning reads.
type Planner struct {
	Cached          client.Reader
	Sources         *source.Set
	Fetcher         *fetch.Fetcher
	Store           *store.Store
	Inspector       *cluster.Inspector
	Counters        *metrics.Counters
	GlobalNamespace string
}

// Decision is what should happen next in a namespace.
type Decision struct {
	// Verdicts has one for each Subscription that is to stay, by name.
	Verdicts map[string]*Verdict
	// Offers have passed preflight and have no InstallPlan yet.
	Offers []*Offer
	// Approve are waiting plans that annotations approve.
	Approve []*Offered
	// Stale plans have written nothing and no longer say what should happen.
	Stale []*Offered
	// Abandoned plans have failed, and make way for a fix or a rollback.
	Abandoned []Abandoned
	// Displaced are generated Subscriptions whose package another one governs.
	Displaced []*v1alpha1.Subscription
}

// Stage is where a Subscription is blocked.
type Stage int

// The stages, in the order in which they are reached.
const (
	StageResolve Stage = iota
	StageFetch
	StageCheck
	StageInstall
)

// Verdict is where one Subscription stands.
type Verdict struct {
	Subscription *v1alpha1.Subscription
	// Operator is what it has installed, or nil.
	Operator *installed.Operator
	// Plan installs its next version. It is nil while Offer has no InstallPlan.
	Plan *Offered
	// Offer is its next version, whether or not that passed preflight.
	Offer *Offer

	// Blocked is why it cannot proceed, and Stage is where.
	Blocked *finding.Finding
	Stage   Stage
	// Held is why a newer version is out of reach.
	Held *finding.Finding
	// Awaits is something that passes by itself, before which there is no telling.
	Awaits *Wait
	// Deadline is when the upgrade under way is to be rolled back, or zero.
	Deadline time.Time

	policy policy.Policy
	record *store.Record
	// course, if set, takes the place of the upgrade edges.
	course *course
	// undoing is a failed plan that is left out of account, in order to roll it back.
	undoing *Offered
}

// Wait is a passing reason for having no plan yet.
type Wait struct {
	Message string
	// Loading is set where a catalog is awaited, and Fetching where a bundle is.
	Loading  bool
	Fetching time.Time
}

// Offer is a plan with its content.
type Offer struct {
	*plan.Plan
	Contents []*store.Content
	// Operators match Items. They are nil for a plan that is already on offer.
	Operators []*render.Operator
	// Approved is set if it needs no person's approval.
	Approved bool
	// Warnings block nothing.
	Warnings []*finding.Finding
	// StorageMoves start the migrations that were asked for, where only those block it.
	StorageMoves []check.StorageMove
}

// fetchFunc gets a bundle's content, waiting for it or not.
type fetchFunc func(source.Content, *catalog.Bundle) (fetch.Result, error)

// Decide never waits for a bundle. It calls wake when deciding again is worthwhile.
func (p *Planner) Decide(ctx context.Context, s *State, wake func()) (*Decision, error) {
	r := newRound(p, s)
	r.fetch = func(from source.Content, b *catalog.Bundle) (fetch.Result, error) {
		return p.Fetcher.Get(from, b, s.Namespace, wake), nil
	}
	decision, err := r.decide(ctx)
	if err != nil {
		return nil, err
	}
	outcome := "succeeded"
	for _, v := range decision.Verdicts {
		if v.Blocked != nil && v.Stage == StageResolve {
			outcome = "failed"
		}
	}
	p.Counters.Resolutions.WithLabelValues(outcome).Observe(r.resolving.Seconds())
	return decision, r.abandon(ctx)
}
