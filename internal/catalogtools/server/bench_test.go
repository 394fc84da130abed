package server

import (
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
)

// BenchmarkReady compares what it takes before the first call can be answered,
// on the real catalogs as they are saved and as JSON. held-MiB is the live heap then.
func BenchmarkReady(b *testing.B) {
	dirs := map[config.Format]string{config.YAML: configtest.Corpus(b), config.JSON: b.TempDir()}
	if err := must(config.ReadDir(b.Context(), dirs[config.YAML])).WriteDir(b.Context(), dirs[config.JSON], config.JSON); err != nil {
		b.Fatal(err)
	}
	for _, format := range []config.Format{config.YAML, config.JSON} {
		b.Run(string(format)+"/davit", func(b *testing.B) {
			measure(b, func() any { return must(Open(b.Context(), dirs[format])) })
		})
		b.Run(string(format)+"/operator-registry", func(b *testing.B) {
			measure(b, func() any {
				return must(declcfg.ConvertToModel(*must(declcfg.LoadFS(b.Context(), os.DirFS(dirs[format])))))
			})
		})
	}
}

func measure(b *testing.B, load func() any) {
	b.ReportAllocs()
	heap, cpu := liveHeap(), cpuTime(b)
	var held any
	for b.Loop() {
		held = load()
	}
	b.ReportMetric(float64((cpuTime(b)-cpu).Milliseconds())/float64(b.N), "cpu-ms/op")
	b.ReportMetric((liveHeap()-heap)/(1<<20), "held-MiB")
	runtime.KeepAlive(held)
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools take two.
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
