package catalogsource

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/source"
)

// jobs runs a goroutine for each source, so that none waits for another, and
// is the only writer of the source.Set. Its methods do not block.
type jobs struct {
	sources *source.Set
	reader  *reader
	cache   cache
	timing  timing
	budget  *budget
	// changed is called when a job starts, and when its outcome changes.
	changed func(types.NamespacedName)

	// ctx outlives any one reconcile.
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// latest holds a job without a UID while a deleted source's files are removed.
	latest map[types.NamespacedName]*job
}

func newJobs(log logr.Logger, sources *source.Set, r *reader, c cache, t timing, changed func(types.NamespacedName)) *jobs {
	ctx, stop := context.WithCancel(logr.NewContext(context.Background(), log))
	return &jobs{sources: sources, reader: r, cache: c, timing: t, changed: changed, ctx: ctx, stop: stop, latest: map[types.NamespacedName]*job{}}
}

// Start ends all jobs when the manager stops.
func (js *jobs) Start(ctx context.Context) error {
	<-ctx.Done()
	js.mu.Lock()
	js.stop()
	js.mu.Unlock()
	js.running.Wait()
	return nil
}

// NeedLeaderElection is false because every replica serves catalogs.
func (*jobs) NeedLeaderElection() bool { return false }

// ensure has o loaded, and loaded again when rev differs from the last
// call's or the directory watch, if any, changes.
//
// A former spec's content serves until the first load of this one ends, so that
// an edit leaves no gap. A former object's content never does.
func (js *jobs) ensure(o origin, rev revision, watch string) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.latest[o.key]
	if j != nil && j.origin == o {
		if j.revision != rev {
			j.revision = rev
			j.poke()
		}
		return
	}
	if j != nil && j.origin.uid != o.uid {
		js.drop(o.key)
	}
	js.replace(&job{origin: o, revision: rev, watch: watch}, js.run)
	js.changed(o.key)
}

// forget drops a source's content, from disk too.
func (js *jobs) forget(key types.NamespacedName) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.drop(key)
	js.replace(&job{origin: origin{key: key}}, func(ctx context.Context, j *job) {
		js.budget.release(key)
		if err := js.cache.remove(key); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot remove a deleted catalog from the cache")
		}
		js.mu.Lock()
		defer js.mu.Unlock()
		if js.latest[key] == j {
			delete(js.latest, key)
		}
	})
}

func (js *jobs) drop(key types.NamespacedName) {
	if !js.sources.Get(key).Loading() {
		js.sources.Put(key, source.State{})
	}
}

// replace cancels the source's job. The next one runs once that has ended,
// because they share a store. The caller holds js.mu.
func (js *jobs) replace(j *job, run func(context.Context, *job)) {
	if js.ctx.Err() != nil {
		return
	}
	key := j.origin.key
	ctx, cancel := context.WithCancel(logr.NewContext(js.ctx, logr.FromContextOrDiscard(js.ctx).WithValues("catalogSource", key)))
	j.cancel, j.done, j.reload = cancel, make(chan struct{}), make(chan struct{}, 1)
	j.outcome.started = time.Now()
	former := js.latest[key]
	js.latest[key] = j
	if former != nil {
		former.cancel()
	}
	js.running.Go(func() {
		defer close(j.done)
		defer cancel()
		if former != nil {
			<-former.done
			if former.origin.uid == j.origin.uid {
				j.serving = former.serving
			}
		}
		run(ctx, j)
	})
}

// outcomeOf returns how far the load of o is, or false if it has not started.
func (js *jobs) outcomeOf(o origin) (outcome, bool) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.latest[o.key]; j != nil && j.origin == o {
		return j.outcome, true
	}
	return outcome{}, false
}

// publish puts an outcome in the Set, and only then lets the status tell of it.
// It reports false if the job has been cancelled.
func (js *jobs) publish(ctx context.Context, j *job, next outcome) bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	next.State = js.budget.charge(j.origin.key, next.State)
	if j.origin.order != "" {
		next.Order = source.Order{Source: j.origin.uid, Hash: j.origin.order}
	}
	// Each Put makes Subscriptions resolve again.
	if js.sources.Get(j.origin.key) != next.State {
		js.sources.Put(j.origin.key, next.State)
	}
	j.outcome = next
	js.changed(j.origin.key)
	return true
}
