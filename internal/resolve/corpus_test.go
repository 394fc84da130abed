package resolve_test

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/resolve"
	"github.com/davit/davit/internal/source/directory"
)

// corpus keeps its index between runs: building it is not what is tested here.
func corpus(t testing.TB, name string) resolve.Catalog {
	t.Helper()
	dir := fixture.Corpus(t, name)
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	snapshot, err := directory.Load(t.Context(), filepath.Join(dir, "operators"), filepath.Join(cache, "davit-test", "resolve-"+filepath.Base(dir)))
	if err != nil {
		t.Fatal(err)
	}
	return resolve.Catalog{Key: key("main"), Index: snapshot.Catalog}
}

func TestPelorusBringsItsDependencies(t *testing.T) {
	result := resolve.Resolve(input(corpus(t, "starter"), sub("pelorus-operator", channel(""), starting("pelorus-operator.v0.0.9"))))
	const want = "[pelorus-operator] +grafana-operator.v4.8.0:v4 +prometheusoperator.0.47.0:beta pelorus-operator.v0.0.9:alpha"
	if got := summary(result); got != want {
		t.Errorf("got %q, want %q\n%s", got, want, messages(result))
	}
}

func TestKeycloakTakesEveryHop(t *testing.T) {
	main := corpus(t, "starter")
	var hops []string
	in := input(main, sub("keycloak-operator", channel("fast"), starting("keycloak-operator.v26.6.0")))
	for result := resolve.Resolve(in); len(result.Units) > 0 && len(hops) < 100; result = resolve.Resolve(in) {
		b := result.Units[0].Changes[0].Entry.Bundle
		hops = append(hops, b.Name)
		in.Installed, in.Subscriptions[0].Installed = []resolve.Installed{installed(b)}, b.Name
	}
	var want []string
	for _, e := range slices.Backward(main.Index.Package("keycloak-operator").Channel("fast").Order) {
		if len(want) > 0 || e.Bundle.Name == "keycloak-operator.v26.6.0" {
			want = append(want, e.Bundle.Name)
		}
	}
	if !slices.Equal(hops, want) || hops[len(hops)-1] != "keycloak-operator.v26.7.1" {
		t.Errorf("got %v, want %v", hops, want)
	}
}

func installed(b *catalog.Bundle) resolve.Installed {
	return resolve.Installed{Name: b.Name, Version: b.Version, Properties: b.Properties}
}

func BenchmarkCorpus(b *testing.B) {
	main := corpus(b, "bundles")
	var installs, upgrades []resolve.Input
	crowded := input(main)
	for _, p := range main.Index.Packages {
		s := sub(p.Name, channel(p.DefaultChannel))
		installs = append(installs, input(main, s))
		crowded.Subscriptions = append(crowded.Subscriptions, s)
		for _, e := range p.Channel(p.DefaultChannel).Entries {
			s.Installed = e.Bundle.Name
			upgrades = append(upgrades, input(main, s, installed(e.Bundle)))
		}
	}
	b.Run("FirstUseOfCatalog", func(b *testing.B) { benchmarkFirstUse(b, installs[0]) })
	b.Run("InstallEachPackage", func(b *testing.B) { benchmarkEach(b, installs) })
	b.Run("UpgradeEachVersion", func(b *testing.B) { benchmarkEach(b, upgrades) })
	b.Run("AllPackagesInOneNamespace", func(b *testing.B) { benchmarkEach(b, []resolve.Input{crowded}) })
}

// benchmarkEach reports on single resolutions; one op is all of inputs.
func benchmarkEach(b *testing.B, inputs []resolve.Input) {
	resolve.Resolve(inputs[0])
	var took []time.Duration
	for b.Loop() {
		for _, in := range inputs {
			start := time.Now()
			resolve.Resolve(in)
			took = append(took, time.Since(start))
		}
	}
	slices.Sort(took)
	b.ReportMetric(float64(len(inputs)), "resolutions/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}

// benchmarkFirstUse measures what the resolver derives from a catalog and keeps.
func benchmarkFirstUse(b *testing.B, in resolve.Input) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	reloaded := func() resolve.Input {
		index := *in.Catalogs[0].Index
		return input(resolve.Catalog{Key: key("main"), Index: &index}, in.Subscriptions[0])
	}
	before, first := heap(), reloaded()
	resolve.Resolve(first)
	kept := heap() - before
	runtime.KeepAlive(first)
	for b.Loop() {
		resolve.Resolve(reloaded())
	}
	b.ReportMetric(kept, "MiB-kept")
}
