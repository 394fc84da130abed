package tree

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/davit/davit/internal/fixture"
)

func BenchmarkIndexStarter(b *testing.B) { benchmarkIndex(b, fixture.Corpus(b, "starter")) }

// BenchmarkIndexCorpus takes about a minute.
func BenchmarkIndexCorpus(b *testing.B) { benchmarkIndex(b, fixture.Corpus(b, "bundles")) }

func benchmarkIndex(b *testing.B, dir string) {
	cacheDir := filepath.Join(b.TempDir(), "cache")
	b.Run("Cold", func(b *testing.B) {
		defer reportPeakHeap(b)()
		for b.Loop() {
			must(b, os.RemoveAll(cacheDir))
			load(b, dir, cacheDir)
		}
	})
	b.Run("Cached", func(b *testing.B) {
		load(b, dir, cacheDir)
		defer reportPeakHeap(b)()
		for b.Loop() {
			load(b, dir, cacheDir)
		}
		before := liveHeap()
		snapshot := load(b, dir, cacheDir)
		b.ReportMetric((liveHeap()-before)/(1<<20), "index-MiB")
		runtime.KeepAlive(snapshot)
	})
	// The corpus may not be edited, so the cache forgets a bundle instead.
	b.Run("OneChanged", func(b *testing.B) {
		load(b, dir, cacheDir)
		store := newCache(cacheDir)
		for b.Loop() {
			b.StopTimer()
			var rest []*record
			for _, r := range store.readRecords() {
				if r.name() != "keycloak-operator.v26.7.1" {
					rest = append(rest, r)
				}
			}
			store.writeRecords(b.Context(), rest)
			b.StartTimer()
			load(b, dir, cacheDir)
		}
	})
	b.Run("DescribeHeads", func(b *testing.B) {
		snapshot := load(b, dir, cacheDir)
		for b.Loop() {
			for _, p := range snapshot.Catalog.Packages {
				for _, c := range p.Channels {
					_, err := snapshot.Content.Describe(c.Head().Bundle)
					must(b, err)
				}
			}
		}
	})
}

func liveHeap() float64 {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	return heapBytes()
}

func heapBytes() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// reportPeakHeap samples the heap, garbage included, until its result is called.
func reportPeakHeap(b *testing.B) (stop func()) {
	done, result := make(chan struct{}), make(chan float64)
	go func(peak float64) {
		for tick := time.Tick(5 * time.Millisecond); ; {
			select {
			case <-tick:
				peak = max(peak, heapBytes())
			case <-done:
				result <- peak
				return
			}
		}
	}(liveHeap())
	return func() {
		close(done)
		b.ReportMetric(<-result/(1<<20), "peak-MiB")
	}
}
