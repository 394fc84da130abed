package manager

import (
	"cmp"
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/catalogsource"
	"github.com/davit/davit/internal/controller/marketplace"
)

// Marketplace is off without namespaces. The flags of davit-manager describe it.
type Marketplace struct {
	Namespaces []string
	Poll       time.Duration
}

// setupMarketplace adds no kind, watch or controller while that is off.
func (p *parts) setupMarketplace(ctx context.Context) error {
	namespaces := p.Marketplace.Namespaces
	if len(namespaces) == 0 {
		return p.addChore("Cannot remove the marketplace's finalizers yet", func(ctx context.Context) error { return marketplace.Release(ctx, p.cached, p.direct) })
	}
	if err := cluster.BootstrapMarketplace(ctx, p.direct, namespaces...); err != nil {
		return err
	}
	return (&marketplace.Controller{
		Cached: client.WithFieldOwner(p.cached, apply.FieldManager), Direct: client.WithFieldOwner(p.direct, apply.FieldManager),
		Sources: p.sources, Namespaces: namespaces, Image: cmp.Or(p.HelperImage, "localhost/davit-manager"),
	}).Setup(p.mgr)
}

func (p *parts) marketplaceOrders() catalogsource.Marketplace {
	if len(p.Marketplace.Namespaces) == 0 {
		return nil
	}
	return marketplace.Orders{Live: p.direct, Namespaces: p.Marketplace.Namespaces}.Find
}
