package catalogsource

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/davit/davit/internal/source"
)

// contentName tells the content of this source from that of any other spec or object.
func (o origin) contentName() string {
	return fmt.Sprintf("%s %s %q %q", o.pullName(), o.sourceType, o.address, o.configMap) + o.order
}

// remember marks what a source has loaded, for recall.
func remember(ctx context.Context, o origin, c content) {
	if o.mutable() {
		return
	}
	if err := c.entry.Remember(o.contentName()); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot mark the catalog for use after a restart")
	}
}

// recall returns what a source served before a restart, if the disk still has
// it and the administrator has not ruled its image out since.
func (js *jobs) recall(ctx context.Context, o origin) content {
	entry, found := js.cache.store(o.key).Recall(o.contentName())
	if !found || o.image != "" && o.address == "" && js.reader.pullerFor(o).Admit(ctx, o.image) != nil {
		return content{}
	}
	snapshot, err := js.reader.open(ctx, o, entry)
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot read the catalog that was loaded last")
		return content{}
	}
	return content{snapshot: snapshot, entry: entry}
}

// standIn serves the recalled content if a job's first fetch is slow, as it is
// from a server that hangs. It does not do so at once, because a fetch that is
// no longer allowed fails quickly, and then nothing may be served.
//
// The job's goroutine must call stop before it touches the job again.
func (js *jobs) standIn(ctx context.Context, j *job) (stop func()) {
	if !j.outcome.Loading() {
		return func() {}
	}
	done := make(chan struct{})
	timer := time.AfterFunc(js.timing.patience, func() {
		defer close(done)
		last := js.recall(ctx, j.origin)
		js.mu.Lock()
		defer js.mu.Unlock()
		if last.snapshot != nil && ctx.Err() == nil {
			js.sources.Put(j.origin.key, js.budget.charge(j.origin.key, source.State{Snapshot: last.snapshot}))
			j.good, j.serving = last, last.entry
		}
	})
	return sync.OnceFunc(func() {
		if !timer.Stop() {
			<-done
		}
	})
}
