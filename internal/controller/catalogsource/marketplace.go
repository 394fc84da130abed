package catalogsource

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/appregistry"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/unpack"
)

// Marketplace returns what a source of type davit.dev/marketplace is to read and
// with which token, if an owner has given that order for that very source.
type Marketplace func(ctx context.Context, source types.NamespacedName, order string) (appregistry.Client, error)

func (r *reader) appRegistry(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	if r.marketplace == nil {
		return c, invalid("type %s needs the manager's --marketplace", o.sourceType).WithRemedy("run davit setup --marketplace")
	}
	client, err := r.marketplace(ctx, o.key, o.order)
	if err != nil {
		return c, err
	}
	client.Explain = func(err error) *finding.Finding { return image.Explain(err, client.Host()) }
	if client.Transport, err = r.puller.Direct(ctx, client.Host(), client.Namespace); err != nil {
		return c, err
	}
	previous, _ := store.Recall(o.contentName())
	c.entry, err = client.Fetch(ctx, store, previous)
	return c, err
}
