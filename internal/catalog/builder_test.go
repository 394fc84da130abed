package catalog_test

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// The bundle vN of package "op" has the version N.0.0.
func bundle(name string, properties ...catalog.Property) catalog.Bundle {
	return catalog.Bundle{Name: name, Package: "op", Version: semver.MustParse(name[1:] + ".0.0"), Properties: properties}
}

// edges reads "v3>v2~v1 v2": v3 replaces v2 and skips v1.
func edges(text string) []catalog.Edge {
	var all []catalog.Edge
	for word := range strings.FieldsSeq(text) {
		parts := strings.Split(word, "~")
		name, replaces, _ := strings.Cut(parts[0], ">")
		all = append(all, catalog.Edge{Name: name, Replaces: replaces, Skips: parts[1:]})
	}
	return all
}

// start declares the package, the given bundles, and a sound channel "other".
func start(bundles string) *catalog.Builder {
	b := new(catalog.Builder).From("op.yaml")
	b.AddPackage("op", "other")
	b.AddChannel("op", "other", edges("v99"))
	for name := range strings.FieldsSeq(bundles + " v99") {
		b.AddBundle(bundle(name))
	}
	return b
}

func names(entries []*catalog.Entry) string {
	var all []string
	for _, e := range entries {
		all = append(all, e.Bundle.Name)
	}
	return strings.Join(all, " ")
}

// wantProblems expects one problem for each text, in order, that contains it.
func wantProblems(t *testing.T, c *catalog.Catalog, want ...string) {
	t.Helper()
	var got []string
	for _, p := range c.Problems {
		line := fmt.Sprintf("%s/%s/%s %v", p.Package, p.Channel, p.Bundle, p.Finding)
		if p.Finding.Warning {
			line = "warning " + line
		}
		if i := len(got); i < len(want) && strings.Contains(line, want[i]) {
			line = want[i]
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("problems (-want +got):\n%s", diff)
	}
}

func TestChannel(t *testing.T) {
	for _, c := range []struct {
		name, edges, bundles string
		// lost is a bundle that the source reports as dropped.
		lost        string
		order, rest string
		problems    []string
	}{
		{name: "chain", edges: "v1 v3>v2 v2>v1", bundles: "v1 v2 v3", order: "v3 v2 v1"},
		{name: "versions play no part", edges: "v1>v2 v2", bundles: "v1 v2", order: "v1 v2"},
		{name: "skipped", edges: "v4>v2~v3 v3>v2 v2>v1 v1", bundles: "v1 v2 v3 v4", order: "v4 v2 v1", rest: "v3"},
		{name: "through a skipped entry", edges: "v3>v2~v2 v2>v1 v1", bundles: "v1 v2 v3", order: "v3 v1", rest: "v2"},
		{name: "rest by falling version", edges: "v11~v2~v10 v2 v10", bundles: "v2 v10 v11", order: "v11", rest: "v10 v2"},
		{name: "edges to outsiders", edges: "v3>v2~v1", bundles: "v3", order: "v3"},
		{name: "skips itself", edges: "v2>v1~v2 v1", bundles: "v1 v2", order: "v2 v1"},
		{name: "stranded", edges: "v3~v2 v2>v1 v1", bundles: "v1 v2 v3", order: "v3", rest: "v2 v1",
			problems: []string{"only a skipRange can lead on from them: v1"}},
		{name: "gap in the middle", edges: "v3>v2 v2>v1 v1", bundles: "v1 v3", order: "v3 v1",
			problems: []string{`op/stable/v2 op.yaml: channel "stable" lists bundle "v2"`}},
		{name: "gap at the head is reported once", edges: "v3>v2 v2>v1 v1", bundles: "v1 v2", lost: "v3", order: "v2 v1",
			problems: []string{"broken"}},
		{name: "the skips of a gap count", edges: "v3>v1~v2 v2>v1 v1", bundles: "v1 v2", lost: "v3", order: "v1", rest: "v2",
			problems: []string{"broken"}},
		{name: "a gap skips all", edges: "v3~v1~v2 v2 v1", bundles: "v1 v2", lost: "v3", order: "v2", rest: "v1",
			problems: []string{"broken", `"v2" stands in as its head`}},
		{name: "gap with unknown edges", edges: "v5>v4 v4>v3 v2>v1 v1", bundles: "v1 v2 v4 v5", lost: "v3", order: "v5 v4 v2 v1",
			problems: []string{"broken"}},
		{name: "a loss does not excuse a fork", edges: "v3>v1 v2>v1 v1>v0", bundles: "v1 v2 v3", lost: "v0",
			problems: []string{"broken", "2 heads"}},
		{name: "two heads", edges: "v3>v2 v1", bundles: "v1 v3",
			problems: []string{`op/stable/ op.yaml: channel "stable" of package "op" is dropped: it has 2 heads, which no entry replaces or skips: v1, v3`}},
		{name: "cycle", edges: "v3>v2 v2>v1 v1>v2", bundles: "v1 v2 v3", problems: []string{"in a cycle: v1, v2"}},
		{name: "cycle beside the chain", edges: "v3 v2>v1 v1>v2", bundles: "v1 v2 v3", problems: []string{"in a cycle: v1, v2"}},
		{name: "replaces itself", edges: "v1>v1", bundles: "v1", problems: []string{"in a cycle: v1"}},
		{name: "no head", edges: "v2~v1 v1~v2", bundles: "v1 v2", problems: []string{"no head"}},
		{name: "empty", problems: []string{"no entries"}},
		{name: "nameless entry", edges: "v1 >v1", bundles: "v1", problems: []string{"has no name"}},
		{name: "only gaps", edges: "v1", lost: "v1", problems: []string{"broken", "none of its bundles is usable: broken"}},
		{name: "entry repeated", edges: "v1 v1", bundles: "v1", order: "v1", problems: []string{"warning op/stable/v1"}},
		{name: "entries in conflict", edges: "v1 v2>v1 v2", bundles: "v1 v2", problems: []string{"with different edges"}},
		{name: "bundle in no channel", edges: "v1", bundles: "v1 v2", order: "v1", problems: []string{`op//v2 op.yaml: bundle "v2" is dropped`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := start(c.bundles)
			b.AddChannel("op", "stable", edges(c.edges))
			if c.lost != "" {
				b.Report(catalog.Problem{Package: "op", Bundle: c.lost, Finding: finding.New("Test", "", "broken")})
			}
			built := b.Build()
			wantProblems(t, built, c.problems...)
			var order, rest string
			if channel := built.Package("op").Channel("stable"); channel != nil {
				order, rest = names(channel.Order), names(channel.Entries[len(channel.Order):])
			}
			if order != c.order || rest != c.rest {
				t.Errorf("order %q and rest %q, want %q and %q", order, rest, c.order, c.rest)
			}
		})
	}
}

func TestBrokenBundleLeavesAGapAndNoNewEdge(t *testing.T) {
	property := func(typ, value string) catalog.Property {
		return catalog.Property{Type: typ, Value: json.RawMessage(value)}
	}
	id := property(catalog.PropertyPackage, `{"packageName":"op","version":"2.0.0"}`)
	for cause, properties := range map[string][]catalog.Property{
		"has 2 olm.package properties": {id, id},
		`says "op" at "2.0.1"`:         {property(catalog.PropertyPackage, `{"packageName":"op","version":"2.0.1"}`)},
		`says "po" at "2.0.0"`:         {property(catalog.PropertyPackage, `{"packageName":"po","version":"2.0.0"}`)},
		"version is a number":          {property(catalog.PropertyGVKRequired, `{"kind":"A","version":1}`)},
		"is not JSON":                  {property("custom", `{} x`)},
		"limit of 256 levels":          {property("custom", strings.Repeat("[", 300)+strings.Repeat("]", 300))},
		"has no type":                  {property("", `{}`)},
	} {
		t.Run(cause, func(t *testing.T) {
			b := start("v1 v3")
			b.AddChannel("op", "stable", edges("v3>v2 v2>v1 v1"))
			b.AddBundle(bundle("v2", properties...))
			c := b.Build()
			wantProblems(t, c, cause)
			if head := c.Package("op").Channel("stable").Head(); head.Replaces != "v2" || len(head.Skips) > 0 {
				t.Errorf("the head replaces %q and skips %q, want v2 and none", head.Replaces, head.Skips)
			}
		})
	}
}

func TestBadNames(t *testing.T) {
	b := start("")
	b.AddBundle(catalog.Bundle{Name: "op.v1.0.0+a", Package: "op"})
	b.AddChannel("op", "a\x1b[2J", edges("v99"))
	b.AddPackage("Op", "stable")
	b.AddPackage("empty", "stable")
	c := b.Build()
	wantProblems(t, c, "a package name is", "no usable channel", "the name of a CSV is", "a channel name is")
	if len(c.Packages) != 1 || len(c.Packages[0].Channels) != 1 {
		t.Errorf("got packages %v, want op with one channel", c.Packages)
	}
}

func TestLostChannelTellsTheFirstCause(t *testing.T) {
	var b catalog.Builder
	b.AddChannel("op", "stable", edges("v1"))
	b.AddBundle(bundle("v1", catalog.Property{}))
	wantProblems(t, b.Build(), "no usable channel", "op//v1", `usable: bundle "v1" is dropped`)
}

func TestDuplicates(t *testing.T) {
	b := start("v1 v2")
	b.AddChannel("op", "stable", edges("v3.0.0>v2 v2>v1 v1"))
	b.AddChannel("op", "torn", edges("v1"))
	b.From("copy.yaml")
	b.AddChannel("op", "torn", edges("v99"))
	b.AddChannel("op", "other", edges("v99"))
	b.AddBundle(bundle("v1"))
	b.AddBundle(bundle("v2", catalog.NewProperty(catalog.PropertyLabel, catalog.Label{Label: "a"})))
	b.AddBundle(catalog.Bundle{Name: "v3.0.0", Package: "op", Version: semver.MustParse("3.0.1")})
	b.AddBundle(catalog.Bundle{Name: "v3.0.0", Package: "op", Version: semver.MustParse("3.0.0")})
	b.AddChannel("op", "twin", edges("twin"))
	b.AddBundle(catalog.Bundle{Name: "twin", Package: "op", Version: semver.MustParse("99.0.0")})
	c := b.Build()
	wantProblems(t, c,
		`copy.yaml, op.yaml: bundle "v2" is dropped`, "only 3.0.0 is kept", "declared 2 times with different entries",
		"warning op//v1", `"twin" and "v99" both have version 99.0.0`, "warning op/other/")
	if got := names(c.Package("op").Channel("stable").Order); got != "v3.0.0 v1" {
		t.Errorf("order %q", got)
	}
}

func TestProblemsAreBounded(t *testing.T) {
	b := start("v1")
	head := catalog.Edge{Name: "v1"}
	var skipped []catalog.Edge
	for i := range 150 {
		skipped = append(skipped, catalog.Edge{Name: fmt.Sprint("absent-", i)})
		head.Skips = append(head.Skips, skipped[i].Name)
	}
	b.AddChannel("op", "stable", append(skipped, head))
	if got := b.Build().Problems; len(got) != 101 || !strings.Contains(got[100].Finding.Message, "50 more bundles") {
		t.Errorf("got %d problems, want 100 and a count", len(got))
	}
	for i := range 10_000 {
		b.AddBundle(catalog.Bundle{Name: fmt.Sprint("BAD-", i), Package: "op"})
	}
	if got := b.Build().Problems; len(got) != 10_001 || !strings.Contains(got[10_000].Finding.Message, "101 more problems") {
		t.Errorf("got %d problems, want 10,000 and a count", len(got))
	}
}

func TestDefaultChannel(t *testing.T) {
	for _, c := range []struct {
		defaults       []string
		channels, want string
		problems       []string
	}{
		{[]string{"b"}, "a b", "b", nil},
		{[]string{""}, "b", "b", nil},
		{[]string{""}, "b a", "a", []string{"names no default channel"}},
		{[]string{"c"}, "b a", "a", []string{"lacks the channel c"}},
		{[]string{"broken"}, "b broken", "b", []string{"no entries", "lost its default channel broken"}},
		{[]string{"c", "b"}, "a b c", "b", []string{"several default channels", "declared 2 times"}},
		{nil, "b", "b", []string{"not declared"}},
	} {
		var b catalog.Builder
		b.AddBundle(bundle("v1"))
		for _, name := range c.defaults {
			b.AddPackage("op", name)
		}
		for name := range strings.FieldsSeq(c.channels) {
			b.AddChannel("op", name, map[bool][]catalog.Edge{true: edges("v1")}[name != "broken"])
		}
		built := b.Build()
		wantProblems(t, built, c.problems...)
		if got := built.Package("op").DefaultChannel; got != c.want {
			t.Errorf("defaults %q among %q gave %q, want %q", c.defaults, c.channels, got, c.want)
		}
	}
}

func TestDeprecations(t *testing.T) {
	b := start("")
	b.AddChannel("op", "broken", nil)
	b.Deprecate("op", "", "", "package")
	b.Deprecate("op", "other", "", "channel")
	b.Deprecate("op", "", "v99", "second")
	b.Deprecate("op", "", "v99", "first")
	b.Deprecate("op", "broken", "", "its loss is reported already")
	b.Deprecate("op", "", "v1", "unknown")
	b.Deprecate("op", "other", "", " ")
	b.Deprecate("nope", "", "", "unknown")
	c := b.Build()
	wantProblems(t, c, "no entries", "of package nope is ignored", "of bundle v1 of package op is ignored", "no message")
	p := c.Package("op")
	got := []string{p.Deprecation, p.Channel("other").Deprecation, p.Channel("other").Head().Bundle.Deprecation}
	if diff := cmp.Diff([]string{"package", "channel", "first; second"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSkipRange(t *testing.T) {
	for _, c := range []struct {
		text, in, out string
		invalid       bool
	}{
		{text: "", out: "1.0.0"},
		{text: ">=1.2.0 <1.5.0", in: "1.2.0 1.5.0-rc.1", out: "1.2.0-rc.1 1.5.0"},
		{text: ">=2.1.x <2.2.1", in: "2.1.0 2.1.9 2.2.0", out: "2.0.9 2.2.1"},
		{text: "1.x || 3.0.0", in: "1.9.0 3.0.0", out: "2.0.0"},
		{text: "<v1.0.0", out: "0.9.0", invalid: true},
		{text: "<1.0", out: "0.9.0", invalid: true},
		{text: strings.Repeat("<2.0.0 ", 1000), out: "1.0.0", invalid: true},
		{text: "1.0.0 || || 2.0.0", out: "1.0.0 3.0.0", invalid: true},
	} {
		t.Run(fmt.Sprintf("%.20s", c.text), func(t *testing.T) {
			b := start("v9")
			b.AddChannel("op", "stable", []catalog.Edge{{Name: "v9", SkipRange: c.text}})
			built := b.Build()
			wantProblems(t, built, map[bool][]string{true: {"warning op/stable/v9"}}[c.invalid]...)
			for want, versions := range map[bool]string{true: c.in, false: c.out} {
				for v := range strings.FieldsSeq(versions) {
					if built.Package("op").Channel("stable").Head().InSkipRange(semver.MustParse(v)) != want {
						t.Errorf("%s in the range: want %t", v, want)
					}
				}
			}
		})
	}
}

func TestPropertiesAreCanonicalAndShared(t *testing.T) {
	b := start("")
	b.AddChannel("op", "stable", edges("v2>v1 v1"))
	for _, name := range []string{"v1", "v2"} {
		raw := json.RawMessage(`{ "z": 1.10, "a": "\u003c" }`)
		b.AddBundle(bundle(name, catalog.Property{Type: catalog.PropertyCSVMetadata, Value: raw}, catalog.Property{Type: "custom", Value: raw}))
		clear(raw)
	}
	p := b.Build().Package("op")
	one, two := p.Bundle("v1").Properties[0].Value, p.Bundle("v2").Properties[0].Value
	if string(one) != `{"a":"<","z":1.10}` || &one[0] != &two[0] || len(p.Bundle("v1").Properties) != 2 {
		t.Errorf("got %s at %p and %p, among %d", one, one, two, len(p.Bundle("v1").Properties))
	}
}

// buildSized makes packages with two channels, and bundles with twelve APIs.
func buildSized(packages, versions int) *catalog.Catalog {
	var b catalog.Builder
	for p := range packages {
		pkg := fmt.Sprintf("some-operator-%d", p)
		var chain []catalog.Edge
		for v := range versions {
			version := semver.Version{Major: 1, Minor: uint64(v)}
			bundle := catalog.Bundle{Name: pkg + ".v" + version.String(), Package: pkg, Version: version,
				Image: fmt.Sprintf("registry.invalid/%s@sha256:%064d", pkg, v)}
			for kind := range 12 {
				bundle.Properties = append(bundle.Properties, catalog.NewProperty(catalog.PropertyGVK,
					catalog.GVK{Group: pkg + ".example.com", Kind: fmt.Sprint("Kind", kind), Version: "v1"}))
			}
			b.AddBundle(bundle)
			chain = append(chain, catalog.Edge{Name: bundle.Name, Replaces: fmt.Sprintf("%s.v1.%d.0", pkg, v-1), SkipRange: "<" + version.String()})
		}
		b.AddPackage(pkg, "stable")
		b.AddChannel(pkg, "stable", chain)
		b.AddChannel(pkg, "fast", chain)
	}
	return b.Build()
}

func BenchmarkBuild(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	// The long chains show that cost follows the number of bundles, whatever the shape.
	for _, size := range [][2]int{{292, 22}, {1, 6424}, {1, 64240}} {
		b.Run(fmt.Sprintf("%dx%d", size[0], size[1]), func(b *testing.B) {
			before := heap()
			var c *catalog.Catalog
			for b.Loop() {
				c = buildSized(size[0], size[1])
			}
			b.ReportMetric(heap()-before, "MiB-held")
			if len(c.Packages) != size[0] || len(c.Problems) > 0 {
				b.Fatalf("%d packages, problems %v", len(c.Packages), c.Problems)
			}
		})
	}
}
