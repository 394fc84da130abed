// Package fetch reads the manifests of chosen bundles in the background, so
// that no reconciler waits for a disk or a registry.
package fetch

import (
	"context"
	"sync"
	"time"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/store"
)

const (
	timeout = 10 * time.Minute
	// keep is how long a result stays in memory after it was last asked for.
	keep = time.Minute
	// A failed fetch is tried again after minBackoff, doubling up to maxBackoff.
	minBackoff, maxBackoff = time.Second, 30 * time.Second
	// At most parallel fetches start within one turn, which bounds the memory
	// for parsing without letting a stalled registry hold up the rest.
	parallel, turn = 4, time.Second
)

// Result is how a fetch stands. With neither Content nor Problem, the first
// attempt is under way.
type Result struct {
	Content *store.Content
	// Problem is why the latest attempt failed.
	Problem *finding.Finding
	Began   time.Time
}

// Fetcher remembers recent fetches. A reloaded catalog has new Bundles, and so
// gets new fetches.
type Fetcher struct {
	ctx   context.Context
	turns chan struct{}

	mu      sync.Mutex
	fetches map[*catalog.Bundle]*fetch
}

type fetch struct {
	result Result
	expiry *time.Timer
	// running is closed when the current attempt ends. It is nil between attempts.
	running chan struct{}
	backoff time.Duration
	retryAt time.Time
	// waiters are told, by key, when asking again is worthwhile.
	waiters map[string]func()
}

// New returns a Fetcher whose work ends with ctx.
func New(ctx context.Context) *Fetcher {
	return &Fetcher{ctx: ctx, turns: make(chan struct{}, parallel), fetches: map[*catalog.Bundle]*fetch{}}
}

// Get starts the fetch if need be and returns at once. Unless there is
// content, it calls wake once, when there is news or a retry is due. Of the
// wakes with one key, only the last is called.
func (f *Fetcher) Get(from source.Content, b *catalog.Bundle, key string, wake func()) Result {
	f.mu.Lock()
	defer f.mu.Unlock()
	job := f.ensure(from, b)
	if job.result.Content == nil {
		job.waiters[key] = wake
	}
	return job.result
}

// Wait is Get for callers that may block: it returns after the current attempt.
func (f *Fetcher) Wait(ctx context.Context, from source.Content, b *catalog.Bundle) (Result, error) {
	f.mu.Lock()
	job := f.ensure(from, b)
	running := job.running
	f.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-ctx.Done():
			return Result{}, ctx.Err()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return job.result, nil
}

func (f *Fetcher) ensure(from source.Content, b *catalog.Bundle) *fetch {
	job := f.fetches[b]
	if job == nil {
		job = &fetch{result: Result{Began: time.Now()}, waiters: map[string]func(){}}
		job.expiry = time.AfterFunc(keep, func() { f.expire(b, job) })
		f.fetches[b] = job
	}
	job.expiry.Reset(keep)
	if job.result.Content == nil && job.running == nil && !time.Now().Before(job.retryAt) {
		job.running = make(chan struct{})
		go f.attempt(from, b, job)
	}
	return job
}

func (f *Fetcher) expire(b *catalog.Bundle, job *fetch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if job.running != nil {
		job.expiry.Reset(keep)
	} else if f.fetches[b] == job {
		delete(f.fetches, b)
	}
}

func (f *Fetcher) attempt(from source.Content, b *catalog.Bundle, job *fetch) {
	content, err := f.read(from, b)

	f.mu.Lock()
	job.result.Content, job.result.Problem = content, nil
	if err != nil {
		job.result.Problem = finding.New(finding.BundleUnavailable, b.Name, "cannot be fetched").
			Because(finding.From(err, finding.BundleUnavailable, ""))
		job.backoff = min(max(2*job.backoff, minBackoff), maxBackoff)
		job.retryAt = time.Now().Add(job.backoff)
		time.AfterFunc(job.backoff, func() { f.wake(job) })
	}
	close(job.running)
	job.running = nil
	job.expiry.Reset(keep)
	f.mu.Unlock()
	f.wake(job)
}

func (f *Fetcher) wake(job *fetch) {
	f.mu.Lock()
	waiters := job.waiters
	job.waiters = map[string]func(){}
	f.mu.Unlock()
	for _, wake := range waiters {
		wake()
	}
}

func (f *Fetcher) read(from source.Content, b *catalog.Bundle) (*store.Content, error) {
	f.turns <- struct{}{}
	yield := sync.OnceFunc(func() { <-f.turns })
	defer yield()
	defer time.AfterFunc(turn, yield).Stop()

	ctx, cancel := context.WithTimeout(f.ctx, timeout)
	defer cancel()
	manifests, err := from.Bundle(ctx, b)
	if err != nil {
		return nil, err
	}
	if manifests.CSV.Name != b.Name {
		return nil, finding.New(finding.BundleUnavailable, b.Image, "holds the CSV %s instead", manifests.CSV.Name).
			WithRemedy("correct the catalog's entry")
	}
	return store.NewContent(manifests, b.Properties)
}
