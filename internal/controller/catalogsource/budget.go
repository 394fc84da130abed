package catalogsource

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	// loadsPerNamespace run at once. Each is within the limits for one source.
	loadsPerNamespace = 2
	// What an index takes beside its text: for a source, and for each thing in it.
	perSource, perItem, perProperty = 64 << 10, 256, 48
)

// budget bounds the memory that one namespace's catalogs take.
type budget struct {
	// limit is in bytes, and 0 is none. It does not apply in exempt.
	limit  int64
	exempt string

	mu      sync.Mutex
	tenants map[string]*tenant
}

// tenant exists while its namespace has content or loads.
type tenant struct {
	held  map[string]int64
	turns chan struct{}
	loads int
}

// with calls use under the lock, unless the namespace has no budget.
func (b *budget) with(namespace string, use func(*tenant)) {
	if b == nil || b.limit == 0 || namespace == b.exempt {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tenants[namespace]
	if t == nil {
		t = &tenant{held: map[string]int64{}, turns: make(chan struct{}, loadsPerNamespace)}
		b.tenants[namespace] = t
	}
	if use(t); len(t.held) == 0 && t.loads == 0 {
		delete(b.tenants, namespace)
	}
}

// claim charges a source with a snapshot in place of its last, or says why it may not have it.
func (b *budget) claim(key types.NamespacedName, s *source.Snapshot) (refusal *finding.Finding) {
	b.with(key.Namespace, func(t *tenant) {
		if s == nil {
			delete(t.held, key.Name)
			return
		}
		weight, others := weigh(s.Catalog)+s.Held, -t.held[key.Name]
		for _, held := range t.held {
			others += held
		}
		if others+weight <= b.limit {
			t.held[key.Name] = weight
			return
		}
		refusal = finding.New(finding.BudgetExceeded, "", "the catalogs of namespace %s would take more than their %s of the manager's memory", key.Namespace, unpack.Size(b.limit)).
			WithRemedy("delete or shrink catalogs there, or raise the manager's --namespace-memory; this is tried again")
	})
	return refusal
}

// turn waits until the namespace may run another load.
func (b *budget) turn(ctx context.Context, namespace string) (done func(), _ error) {
	var turns chan struct{}
	b.with(namespace, func(t *tenant) { turns, t.loads = t.turns, t.loads+1 })
	if turns == nil {
		return func() {}, nil
	}
	leave := func() { b.with(namespace, func(t *tenant) { t.loads-- }) }
	select {
	case turns <- struct{}{}:
		return func() { <-turns; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

// weigh estimates an index from above: text that it shares is counted at each use.
func weigh(c *catalog.Catalog) int64 {
	bytes := perSource
	for _, p := range c.Problems {
		bytes += perItem + len(p.Finding.Error())
	}
	for _, p := range c.Packages {
		bytes += perItem + len(p.Name) + len(p.Deprecation)
		for _, b := range p.Bundles {
			bytes += perItem + len(b.Name) + len(b.Image) + len(b.Location) + len(b.Deprecation)
			for _, property := range b.Properties {
				bytes += perProperty + len(property.Type) + len(property.Value)
			}
		}
		for _, channel := range p.Channels {
			bytes += perItem + len(channel.Name) + len(channel.Deprecation)
			for _, e := range channel.Entries {
				// A parsed range is many times its text.
				bytes += perItem + len(e.Replaces) + 32*len(e.SkipRange)
				for _, skip := range e.Skips {
					bytes += perProperty + len(skip)
				}
			}
		}
	}
	return int64(bytes)
}

// withinBudget loads a source in its namespace's turn, and refuses what that has no room for.
func (js *jobs) withinBudget(ctx context.Context, key types.NamespacedName, read func() (content, error)) (content, error) {
	done, err := js.budget.turn(ctx, key.Namespace)
	if err != nil {
		return content{}, err
	}
	defer done()
	c, err := read()
	// A failed load leaves files too.
	if over := js.cache.store(key).Settle(c.entry, cmp.Or(c.snapshot, &source.Snapshot{}).Spooled); err == nil {
		err = over
	}
	if full := unpack.Full(err); full != nil {
		return c, full
	}
	if err == nil {
		if over := js.budget.claim(key, c.snapshot); over != nil {
			return c, over
		}
	}
	return c, err
}

func (b *budget) release(key types.NamespacedName) { _ = b.claim(key, nil) } // Nothing always fits.

// charge keeps the budget in step with what is served, also content from before a restart.
func (b *budget) charge(key types.NamespacedName, state source.State) source.State {
	if over := b.claim(key, state.Snapshot); over != nil {
		b.release(key)
		return source.State{Problem: over}
	}
	return state
}
