package grpc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/fbc"
	"github.com/davit/davit/internal/source/grpc/grpctest"
)

func loadFrom(tb testing.TB, address string, bounds limits) (*catalog.Catalog, error) {
	tb.Helper()
	conn, err := Connect(func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) })
	must(tb, err)
	defer conn.Close()
	return load(tb.Context(), conn, "the server", bounds)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// outline is all that the resolver sees of c.
func outline(c *catalog.Catalog) []string {
	var lines []string
	for _, p := range c.Packages {
		lines = append(lines, fmt.Sprintf("package %s default=%s %q", p.Name, p.DefaultChannel, p.Deprecation))
		for _, channel := range p.Channels {
			for _, e := range channel.Entries {
				lines = append(lines, fmt.Sprintf("entry %s %q %s replaces=%s skips=%v range=%s", channel.Name, channel.Deprecation, e.Bundle.Name, e.Replaces, e.Skips, e.SkipRange))
			}
		}
		for _, b := range p.Bundles {
			var properties []string
			for _, property := range b.Properties {
				properties = append(properties, property.Type+string(canonical(property)))
			}
			slices.Sort(properties)
			lines = append(lines, fmt.Sprintf("bundle %s %s %s %q %v", b.Name, b.Version, b.Image, b.Deprecation, properties))
		}
	}
	for _, p := range c.Problems {
		lines = append(lines, "problem "+p.Finding.Message)
	}
	return lines
}

const fileBased = `
{"schema":"olm.package","name":"shop","defaultChannel":"stable"}
{"schema":"olm.channel","package":"shop","name":"stable","entries":[{"name":"shop.v1"},{"name":"shop.v2","replaces":"shop.v1","skips":["shop.v0"]}]}
{"schema":"olm.channel","package":"shop","name":"fast","entries":[{"name":"shop.v2","skipRange":"<2.0.0"}]}
{"schema":"olm.bundle","package":"shop","name":"shop.v1","image":"registry.invalid/shop:1","properties":[{"type":"olm.package","value":{"packageName":"shop","version":"1.0.0"}}]}
{"schema":"olm.bundle","package":"shop","name":"shop.v2","image":"registry.invalid/shop:2","properties":[
 {"type":"olm.package","value":{"packageName":"shop","version":"2.0.0"}},
 {"type":"olm.gvk","value":{"version":"v1","kind":"Shop","group":"example.com"}},
 {"type":"olm.gvk.required","value":{"version":"v1","kind":"Store","group":"example.com"}},
 {"type":"olm.package.required","value":{"packageName":"store","versionRange":">=1.0.0"}},
 {"type":"olm.label.required","value":{"label":"quick"}}]}
{"schema":"olm.deprecations","package":"shop","entries":[{"reference":{"schema":"olm.package"},"message":"closing"},
 {"reference":{"schema":"olm.channel","name":"fast"},"message":"too fast"},{"reference":{"schema":"olm.bundle","name":"shop.v1"},"message":"old"}]}
`

// The messages are made by opm's own conversion.
func TestAgreesWithTheFilesThatAreServed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, map[string][]byte{"catalog.json": []byte(fileBased)})
	config, err := declcfg.LoadFS(t.Context(), os.DirFS(dir))
	must(t, err)
	model, err := declcfg.ConvertToModel(*config)
	must(t, err)
	registry := &grpctest.Registry{}
	for _, p := range model {
		served := &api.Package{Name: p.Name, DefaultChannelName: p.DefaultChannel.Name, Deprecation: &api.Deprecation{Message: p.Deprecation.Message}}
		for _, channel := range p.Channels {
			if channel.Deprecation != nil {
				served.Channels = append(served.Channels, &api.Channel{Name: channel.Name, Deprecation: &api.Deprecation{Message: channel.Deprecation.Message}})
			}
			for _, b := range channel.Bundles {
				m, err := api.ConvertModelBundleToAPIBundle(*b)
				must(t, err)
				registry.Bundles = append(registry.Bundles, m)
			}
		}
		registry.Packages = append(registry.Packages, served)
	}
	want, err := fbc.Load(t.Context(), dir, "")
	must(t, err)
	got, err := loadFrom(t, registry.Serve(t), defaultLimits)
	must(t, err)
	if diff := cmp.Diff(outline(want.Catalog), outline(got)); diff != "" || len(outline(got)) != 6 {
		t.Errorf("files (-) and server (+):\n%s\n%q", diff, outline(got))
	}
}

func TestOldServersAndBrokenBundles(t *testing.T) {
	t.Parallel()
	registry := &grpctest.Registry{
		Packages: []*api.Package{{Name: "old"}, {Name: "bad"}},
		Bundles: []*api.Bundle{
			{
				PackageName: "old", ChannelName: "a", CsvName: "old.v1", CsvJson: `{"spec":{"version":"1.0.0"}}`, Skips: []string{""},
				ProvidedApis: []*api.GroupVersionKind{{Group: "g", Version: "v1", Kind: "P", Plural: "ps"}},
				RequiredApis: []*api.GroupVersionKind{{Group: "g", Version: "v1", Kind: "R"}},
				Dependencies: []*api.Dependency{{Type: "olm.package", Value: `{"packageName":"x","version":"1.0.0"}`}, {Type: "olm.label", Value: `{"label":"l"}`}},
			},
			{PackageName: "bad", ChannelName: "a", CsvName: "bad.v1", Version: "one"},
			{PackageName: "bad", ChannelName: "b", CsvName: "bad.v2", Version: "2.0.0", Properties: []*api.Property{{Type: "olm.gvk", Value: "{"}}},
			{PackageName: "undeclared", ChannelName: "a", CsvName: "undeclared.v1", Version: "1.0.0"},
		},
	}
	c, err := loadFrom(t, registry.Serve(t), defaultLimits)
	must(t, err)
	got := strings.Join(outline(c), "\n")
	for _, want := range []string{
		"old.v1 replaces= skips=[] ", "bundle old.v1 1.0.0", `olm.gvk{"group":"g","kind":"P","version":"v1"}`, `olm.gvk.required{"group":"g","kind":"R","version":"v1"}`,
		`olm.package.required{"packageName":"x","versionRange":"1.0.0"}`, `olm.label.required{"label":"l"}`,
		`"bad.v1" is dropped: its version "one"`, `"bad.v2" is dropped`, "package undeclared default=a",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is missing from:\n%s", want, got)
		}
	}
}

func TestFailures(t *testing.T) {
	t.Parallel()
	one := []*api.Bundle{{PackageName: "p", ChannelName: "a", CsvName: "p.v1", Version: "1.0.0"}}
	small := limits{bundle: 1 << 10, pkg: 1 << 10, index: 1 << 20}
	for name, c := range map[string]struct {
		registry *grpctest.Registry
		code     finding.Code
		text     string
	}{
		"a stream that breaks": {&grpctest.Registry{Bundles: one, Err: errors.New("disk gone")}, finding.SourceLoadFailed, "disk gone"},
		"a stream without end": {&grpctest.Registry{Bundles: one, Repeat: math.MaxInt32}, finding.CatalogLimitExceeded, "1 MiB"},
		"a large bundle":       {&grpctest.Registry{Bundles: []*api.Bundle{{CsvJson: strings.Repeat(" ", 2<<10)}}}, finding.CatalogLimitExceeded, "ListBundles"},
		"a large package": {
			&grpctest.Registry{Bundles: one, Packages: []*api.Package{{Name: "p", DefaultChannelName: strings.Repeat("a", 2<<10)}}},
			finding.CatalogLimitExceeded, "GetPackage",
		},
	} {
		_, err := loadFrom(t, c.registry.Serve(t), small)
		if f, ok := errors.AsType[*finding.Finding](err); !ok || f.Code != c.code || !strings.Contains(f.Message, c.text) {
			t.Errorf("%s: got %v, want %s with %q", name, err, c.code, c.text)
		}
	}
}

// BenchmarkLoad reads 2,000 bundles with 100 KiB of manifests each, and reports what stays in memory.
func BenchmarkLoad(b *testing.B) {
	registry, manifests := &grpctest.Registry{}, []string{strings.Repeat("x", 100<<10)}
	for p := range 100 {
		name := fmt.Sprint("p", p)
		registry.Packages = append(registry.Packages, &api.Package{Name: name})
		for v := range 20 {
			registry.Bundles = append(registry.Bundles, &api.Bundle{
				PackageName: name, ChannelName: "a", CsvName: fmt.Sprint(name, ".v", v+1), Replaces: fmt.Sprint(name, ".v", v),
				Version: fmt.Sprint(v+1, ".0.0"), Object: manifests,
			})
		}
	}
	address := registry.Serve(b)
	var c *catalog.Catalog
	for b.Loop() {
		var err error
		c, err = loadFrom(b, address, defaultLimits)
		must(b, err)
	}
	runtime.GC()
	runtime.GC() // The second empties gRPC's pools.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "MiB-held")
	runtime.KeepAlive(c)
}
