package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/source"
)

var (
	catalogCount = describe("catalog_source_count", "CatalogSources.")
	catalogReady = describe("catalogsource_ready", "Whether a CatalogSource is READY.", "namespace", "name")
	catalogLoads = describe("catalog_source_snapshots_total", "Loads of a CatalogSource that succeeded.", "namespace", "name")
	catalogAge   = describe("davit_catalog_age_seconds", "Time since the content that a CatalogSource serves was last loaded.", "namespace", "name")
)

// catalogs notes the good loads of each source.
type catalogs struct {
	sources *source.Set

	mu    sync.Mutex
	loads map[types.NamespacedName]loads
}

type loads struct {
	count float64
	last  time.Time
}

func newCatalogs(sources *source.Set) *catalogs {
	c := &catalogs{sources: sources, loads: map[types.NamespacedName]loads{}}
	sources.OnChange(c.note)
	return c
}

func (c *catalogs) note(key types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state := c.sources.Get(key); {
	case state.Loading():
		delete(c.loads, key)
	case state.Problem == nil:
		c.loads[key] = loads{c.loads[key].count + 1, time.Now()}
	}
}

func (c *catalogs) loadsOf(key types.NamespacedName) loads {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.loads[key]
}

func (c *catalogs) read(ctx context.Context, r client.Reader, out samples) error {
	var sources v1alpha1.CatalogSourceList
	if err := r.List(ctx, &sources, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	out.gauge(catalogCount, float64(len(sources.Items)))
	for i := range sources.Items {
		cs := &sources.Items[i]
		key, connection := client.ObjectKeyFromObject(cs), cs.Status.GRPCConnectionState
		out.gauge(catalogReady, oneIf(connection != nil && connection.LastObservedState == davit.StateReady), cs.Namespace, cs.Name)
		l := c.loadsOf(key)
		out.counter(catalogLoads, l.count, cs.Namespace, cs.Name)
		// Content that an earlier process left on disk is at least as old as the failure.
		if loaded := meta.FindStatusCondition(cs.Status.Conditions, davit.ConditionLoaded); l.last.IsZero() && loaded != nil {
			l.last = loaded.LastTransitionTime.Time
		}
		if c.sources.Get(key).Snapshot != nil && !l.last.IsZero() {
			out.gauge(catalogAge, time.Since(l.last).Seconds(), cs.Namespace, cs.Name)
		}
	}
	return nil
}
