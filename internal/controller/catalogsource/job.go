package catalogsource

import (
	"context"
	"fmt"
	"runtime/debug"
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
}

// outcome is where a job stands. Its State holds content of this origin only.
type outcome struct {
	source.State
	started time.Time
	// configMap is the one that Snapshot was read from, in a ConfigMap source.
	configMap *metav1.ObjectMeta
	// refresh is what davit.AnnotationRefresh said when the latest load began.
	refresh string
}

// poke asks for a load after the one that is running, if any.
func (j *job) poke() {
	select {
	case j.reload <- struct{}{}:
	default:
	}
}

func (js *jobs) run(ctx context.Context, j *job) {
	var retry, tidy <-chan time.Time
	failures := 0
	for j.poke(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-retry:
			j.poke()
		case <-tidy:
			tidy = nil
			js.keep(ctx, j)
		case <-j.reload:
			former := j.serving
			if problem := js.attempt(ctx, j); problem == nil {
				retry, failures = nil, 0
			} else {
				retry = time.After(wait.Jitter(js.timing.retryAfter(problem, failures), 0.1))
				failures++
			}
			if ctx.Err() == nil && tidy == nil {
				js.keep(ctx, j, former)
				tidy = time.After(js.timing.linger)
			}
		}
	}
}

func (t timing) retryAfter(problem *finding.Finding, failures int) time.Duration {
	if problem.Code == finding.ArchiveTooLarge {
		return t.oversizeRetry
	}
	return min(t.firstRetry<<min(failures, 16), t.lastRetry)
}

// attempt loads once, publishes the outcome, and returns why it failed.
func (js *jobs) attempt(ctx context.Context, j *job) *finding.Finding {
	log := logr.FromContextOrDiscard(ctx)
	start := time.Now()
	js.mu.Lock()
	next := j.outcome
	next.refresh = j.revision.refresh
	js.mu.Unlock()
	c, err := js.load(ctx, j)
	j.tried = c.entry
	if err == nil {
		next.State, next.configMap = source.State{Snapshot: c.snapshot}, c.configMap
		if js.publish(ctx, j, next) {
			j.serving = c.entry
			logLoaded(log, c.snapshot, time.Since(start))
		}
		return nil
	}
	next.Problem = finding.From(err, finding.SourceLoadFailed, "")
	if len(next.Problem.Remedies()) == 0 {
		next.Problem.Remedy = "correct this; the load is tried again"
	}
	serving := j.serving
	if j.outcome.Loading() {
		// What a former spec gave goes now.
		last := js.reader.lastPulled(ctx, j.origin, js.cache.store(j.origin.key), next.Problem)
		next.Snapshot, serving = last.snapshot, last.entry
	}
	// Each Put makes Subscriptions resolve again, so a repeat is not told.
	repeat := j.outcome.Problem != nil && j.outcome.Problem.Error() == next.Problem.Error() && j.outcome.refresh == next.refresh
	if !repeat && js.publish(ctx, j, next) {
		log.Info("The catalog did not load", "cause", finding.StatusText(next.Problem.Error()))
		j.serving = serving
	}
	return next.Problem
}

func (js *jobs) load(ctx context.Context, j *job) (c content, err error) {
	// Tenants choose what is parsed here, and nothing above recovers.
	defer func() {
		if cause := recover(); cause != nil {
			logr.FromContextOrDiscard(ctx).Error(fmt.Errorf("%v", cause), "Loading a catalog panicked", "stack", string(debug.Stack()))
			err = finding.New(finding.SourceLoadFailed, "", "loading it hit a bug in davit").WithRemedy("report it, with the manager's log")
		}
	}()
	if j.watch != "" {
		if err := directory.Watch(ctx, j.watch, j.poke); err != nil {
			return c, err
		}
		j.watch = ""
	}
	return js.withinBudget(ctx, j.origin.key, func() (content, error) { return js.reader.read(ctx, j.origin, js.cache.store(j.origin.key)) })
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
