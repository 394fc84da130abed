package catalogsource

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/directory"
	"github.com/davit/davit/internal/source/unpack"
)

// job loads one origin, again and again, until it is cancelled.
type job struct {
	origin origin
	watch  string
	cancel context.CancelFunc
	done   chan struct{}
	reload chan struct{}

	// revision and outcome are written under jobs.mu.
	revision revision
	outcome  outcome

	// serving is the entry behind the Set's snapshot, and tried that of the
	// latest load. Only the job's goroutine touches them.
	serving, tried unpack.Entry
	// good is the last good content of this origin, link the latest load's,
	// and polled when the latest poll began. They are the goroutine's too.
	good   content
	link   link
	polled time.Time
}

// outcome is where a job stands. Its State holds content of this origin only.
type outcome struct {
	source.State
	started time.Time
	// configMap is the one that Snapshot was read from, in a ConfigMap source.
	configMap *metav1.ObjectMeta
	// refresh is what davit.AnnotationRefresh said when the latest load began.
	refresh string
	// polled is when the latest poll of an image began, if there was one.
	polled time.Time
}

// poke asks for a load after the one that is running, if any.
func (j *job) poke() {
	select {
	case j.reload <- struct{}{}:
	default:
	}
}

func (js *jobs) run(ctx context.Context, j *job) {
	var retry, poll, tidy <-chan time.Time
	var ended time.Time
	failures, drops := 0, 0
	for j.poke(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-retry:
			j.poke()
		case j.polled = <-poll:
			j.poke()
		case <-j.link.lost:
			// A server that hangs up after each load is asked less and less often.
			if time.Since(ended) > js.timing.lastRetry {
				drops = 0
			}
			j.link.lost, retry = nil, time.After(js.timing.backoff(drops))
			drops++
		case <-tidy:
			tidy = nil
			js.keep(ctx, j)
		case <-j.reload:
			former := j.serving
			switch problem := js.attempt(ctx, j); {
			case problem != nil:
				retry, poll = time.After(wait.Jitter(js.timing.retryAfter(problem, failures), 0.1)), nil
				failures++
			case j.good.snapshot != nil && j.good.snapshot.Incomplete != nil:
				retry, poll = time.After(min(js.timing.firstRetry<<min(failures, 16), js.timing.lastPartialRetry)), js.nextPoll(j)
				failures++
			default:
				retry, poll, failures = nil, js.nextPoll(j), 0
			}
			if ended = time.Now(); ctx.Err() == nil && tidy == nil {
				js.keep(ctx, j, former)
				tidy = time.After(js.timing.linger)
			}
		}
	}
}

// nextPoll returns nil for a source that is not polled.
func (js *jobs) nextPoll(j *job) <-chan time.Time {
	js.mu.Lock()
	defer js.mu.Unlock()
	switch {
	case j.origin.address != "":
		return time.After(js.timing.serverPoll)
	case j.revision.poll > 0:
		return time.After(j.revision.poll)
	}
	return nil
}

func (t timing) retryAfter(problem *finding.Finding, failures int) time.Duration {
	if problem.Code == finding.ArchiveTooLarge {
		return t.oversizeRetry
	}
	return t.backoff(failures)
}

func (t timing) backoff(failures int) time.Duration {
	return min(t.firstRetry<<min(failures, 16), t.lastRetry)
}

// attempt loads once, publishes the outcome, and returns why it failed.
func (js *jobs) attempt(ctx context.Context, j *job) *finding.Finding {
	js.mu.Lock()
	next := j.outcome
	next.refresh, next.polled = j.revision.refresh, j.polled
	js.mu.Unlock()
	start := time.Now()
	// A refresh makes a new snapshot, whose bundles' tags are then looked up again.
	c, err := js.load(ctx, j, j.outcome.Loading() || next.refresh == j.outcome.refresh)
	j.link.close()
	j.tried, j.link = c.entry, c.link
	if err != nil {
		return js.fail(ctx, j, next, err)
	}
	next.State, next.configMap = source.State{Snapshot: c.snapshot}, c.configMap
	if c.snapshot != j.outcome.Snapshot {
		remember(ctx, j.origin, c)
		logLoaded(logr.FromContextOrDiscard(ctx), c.snapshot, time.Since(start))
	}
	if js.publish(ctx, j, next) {
		j.good, j.serving = c, c.entry
	}
	return nil
}

func (js *jobs) fail(ctx context.Context, j *job, next outcome, err error) *finding.Finding {
	problem := finding.From(err, finding.SourceLoadFailed, "")
	if len(problem.Remedies()) == 0 {
		problem.Remedy = "correct this; the load is tried again"
	}
	good := j.good
	switch {
	case !j.outcome.Loading():
	case problem.Code == finding.RegistryNotAllowed:
		good = content{}
	case good.snapshot == nil:
		// What a former spec gave goes now.
		good = js.recall(ctx, j.origin)
	}
	// A repeat keeps its finding, so that the Set sees no change.
	if next.Snapshot = good.snapshot; next.Problem == nil || next.Problem.Error() != problem.Error() {
		if next.Problem = problem; ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Info("The catalog did not load", "cause", finding.StatusText(problem.Error()))
		}
	}
	if js.publish(ctx, j, next) {
		j.good, j.serving = good, good.entry
	}
	return problem
}

// load fetches, and then parses, unless it may reuse the snapshot of the same content.
func (js *jobs) load(ctx context.Context, j *job, reuse bool) (_ content, err error) {
	defer survive(ctx, &err)
	if j.watch != "" {
		if err := directory.Watch(ctx, j.watch, j.poke); err != nil {
			return content{}, err
		}
		j.watch = ""
	}
	fetched := js.standIn(ctx, j)
	defer fetched()
	return js.withinBudget(ctx, j.origin.key, func() (content, error) {
		c, err := js.reader.fetch(ctx, j.origin, js.cache.store(j.origin.key))
		switch fetched(); {
		case err != nil:
		case reuse && c.entry == j.good.entry && !j.origin.mutable():
			c.snapshot = j.good.snapshot
		default:
			c.snapshot, err = js.reader.open(ctx, j.origin, c.entry)
		}
		return c, err
	})
}

// keep removes from the source's store whatever the job does not use.
func (js *jobs) keep(ctx context.Context, j *job, more ...unpack.Entry) {
	if err := js.cache.store(j.origin.key).Keep(append(more, j.serving, j.tried)...); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot remove unused content from the cache")
	}
}

func logLoaded(log logr.Logger, snapshot *source.Snapshot, took time.Duration) {
	log.Info("Loaded the catalog", "content", count(snapshot.Catalog), "problems", len(snapshot.Catalog.Problems), "took", took)
	for _, p := range snapshot.Catalog.Problems {
		log.V(1).Info("Problem in the catalog", "problem", problemLine(p))
	}
}
