package manager

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/controller/collector"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/controller/installplan"
	"github.com/davit/davit/internal/controller/subscription"
	"github.com/davit/davit/internal/fetch"
	"github.com/davit/davit/internal/planner"
)

// setupPlans adds what makes, previews, runs and prunes plans.
func (p *parts) setupPlans(ctx context.Context) error {
	plans := &planner.Planner{
		Cached: p.cached, Sources: p.sources, Fetcher: fetch.New(ctx), Store: p.store, Inspector: p.inspector, Counters: p.counters, GlobalNamespace: p.GlobalNamespace,
	}
	adopter := heal.NewAdopter(p.writer, p.store, plans.Fetcher, p.events)
	addons, err := p.setupAddons()
	if err != nil {
		return err
	}
	return errors.Join(
		(&subscription.Controller{Cached: p.cached, Direct: p.direct, Planner: plans, Events: p.events, Adopter: adopter, Notices: &p.notices}).Setup(ctx, p.mgr),
		(&installplan.Controller{Cached: p.cached, Writer: p.writer, Store: p.store, Inspector: p.inspector, Events: p.events, Counters: p.counters}).Setup(ctx, p.mgr),
		(&collector.Controller{Direct: p.direct, Store: p.store}).Setup(p.mgr),
		(&collector.History{Cached: p.cached, Store: p.store, Keep: p.KeepHistory}).Setup(p.mgr),
		apiserver.Setup(p.mgr, apiserver.Options{
			Namespace: p.Namespace, GlobalNamespace: p.GlobalNamespace, Sources: p.sources, Listen: p.Listen, Advertise: p.Advertise, Preview: plans.Preview, Install: plans.Describe,
			InCluster: p.InCluster, OwnerBinding: p.OwnerBinding, State: &p.api, AddonPreview: addons.Preview,
		}),
	)
}
