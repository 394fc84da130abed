package fbc

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/operator-framework/operator-registry/alpha/model"
	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
)

func corpus(t testing.TB) string {
	return filepath.Join(fixture.Corpus(t, "catalogs"), "catalogs", "v4.20")
}

func TestCorpus(t *testing.T) {
	dir := corpus(t)
	s := must(Load(t.Context(), dir, t.TempDir()))
	for _, p := range s.Catalog.Problems {
		t.Error(p.Finding)
	}
	var heads []string
	for _, p := range s.Catalog.Packages {
		for _, c := range p.Channels {
			heads = append(heads, strings.Join([]string{p.Name, p.DefaultChannel, c.Name, c.Head().Bundle.Name}, "\t"))
		}
	}
	rows := strings.Split(strings.TrimSpace(string(must(os.ReadFile(fixture.CorpusFile(t, "heads.tsv"))))), "\n")[1:]
	if diff := cmp.Diff(rows, heads, cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("heads (-want +got):\n%s", diff)
	}
	agreeWithOpm(t, dir, s)
}

func TestSampleAgreesWithOpm(t *testing.T) {
	// opm wants the name of an unknown schema to be text too.
	text := strings.Replace(sample("a"), "[any, shape]", "any", 1)
	dir := write(t, t.TempDir(), map[string]string{".indexignore": "b/\n", "a/catalog.yaml": text, "b/catalog.yaml": "{"})
	agreeWithOpm(t, dir, must(Load(t.Context(), dir, "")))
}

// facts is what both readers know of an entry.
type facts struct {
	Default, Head, Version, Image, Deprecation string
	Edge                                       catalog.Edge
	Properties                                 []string
	Description                                *source.Description
}

func agreeWithOpm(t *testing.T, dir string, s *source.Snapshot) {
	t.Helper()
	theirs, ours := map[string]string{}, map[string]string{}
	for _, p := range must(declcfg.ConvertToModel(*must(declcfg.LoadFS(t.Context(), os.DirFS(dir))))) {
		for _, c := range p.Channels {
			head := must(c.Head()).Name
			for _, b := range c.Bundles {
				theirs[p.Name+"/"+c.Name+"/"+b.Name] = opmFacts(t, b, head).String()
			}
		}
	}
	for _, p := range s.Catalog.Packages {
		for _, c := range p.Channels {
			for _, e := range c.Entries {
				b := e.Bundle
				f := facts{Default: p.DefaultChannel, Head: c.Head().Bundle.Name, Version: b.Version.String(), Image: b.Image, Deprecation: b.Deprecation,
					Edge: catalog.Edge{Name: b.Name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange}}
				for _, property := range b.Properties {
					f.Properties = append(f.Properties, property.Type+string(property.Value))
				}
				if e == c.Head() {
					f.Description = must(s.Content.Describe(b))
				}
				ours[p.Name+"/"+c.Name+"/"+b.Name] = f.String()
			}
		}
	}
	if diff := cmp.Diff(theirs, ours); diff != "" || len(ours) == 0 {
		t.Errorf("%d entries (-opm +davit):\n%s", len(ours), diff)
	}
}

func (f facts) String() string {
	slices.Sort(f.Properties)
	return string(must(json.MarshalIndent(f, "", " ")))
}

func opmFacts(t *testing.T, b *model.Bundle, head string) facts {
	served := must(api.ConvertModelBundleToAPIBundle(*b))
	f := facts{Default: b.Package.DefaultChannel.Name, Head: head, Version: served.Version, Image: served.BundlePath,
		Deprecation: served.GetDeprecation().GetMessage(),
		Edge:        catalog.Edge{Name: b.Name, Replaces: b.Replaces, Skips: b.Skips, SkipRange: b.SkipRange}}
	for _, p := range served.Properties {
		f.Properties = append(f.Properties, p.Type+p.Value)
	}
	if b.Name == head {
		var csv v1alpha1.ClusterServiceVersion
		check(t, json.Unmarshal([]byte(served.CsvJson), &csv))
		f.Description = source.Describe(&csv)
	}
	return f
}

func BenchmarkLoad(b *testing.B) {
	dir := corpus(b)
	b.Run("cold", func(b *testing.B) {
		for b.Loop() {
			must(Load(b.Context(), dir, b.TempDir()))
		}
	})
	b.Run("cached", func(b *testing.B) {
		cacheDir := b.TempDir()
		must(Load(b.Context(), dir, cacheDir))
		for b.Loop() {
			must(Load(b.Context(), dir, cacheDir))
		}
	})
}

func BenchmarkDescribeHeads(b *testing.B) {
	s := must(Load(b.Context(), corpus(b), b.TempDir()))
	for b.Loop() {
		for _, p := range s.Catalog.Packages {
			for _, c := range p.Channels {
				must(s.Content.Describe(c.Head().Bundle))
			}
		}
	}
}
