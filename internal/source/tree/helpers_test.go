package tree

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t testing.TB, dir, cacheDir string) *source.Snapshot {
	t.Helper()
	snapshot, err := Load(t.Context(), dir, cacheDir)
	must(t, err)
	return snapshot
}

// app is a version of the package app.
func app(version, replaces, channels string, skips ...string) fixture.Operator {
	return fixture.Operator{Package: "app", Version: version, Replaces: replaces, Channels: channels,
		EditCSV: func(csv *v1alpha1.ClusterServiceVersion) {
			for _, skipped := range skips {
				csv.Spec.Skips = append(csv.Spec.Skips, "app.v"+skipped)
			}
		}}
}

// writeTree writes operators, and then files over them. An empty file is removed.
func writeTree(t testing.TB, files map[string]string, operators ...fixture.Operator) string {
	t.Helper()
	root := t.TempDir()
	fixture.WriteTree(t, root, operators...)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name] == "" {
			must(t, os.RemoveAll(filepath.Join(root, name)))
		} else {
			fixture.WriteFiles(t, root, map[string][]byte{name: []byte(files[name])})
		}
	}
	return root
}

// outline gives each channel as "*default: ORDER (OTHER ENTRIES)".
func outline(p *catalog.Package) string {
	if p == nil {
		return ""
	}
	versions := func(entries []*catalog.Entry) string {
		var all []string
		for _, e := range entries {
			all = append(all, e.Bundle.Version.String())
		}
		return strings.Join(all, " ")
	}
	var lines []string
	for _, c := range p.Channels {
		line := c.Name + ": " + versions(c.Order)
		if rest := c.Entries[len(c.Order):]; len(rest) > 0 {
			line += " (" + versions(rest) + ")"
		}
		if c.Name == p.DefaultChannel {
			line = "*" + line
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func problems(c *catalog.Catalog) []string {
	var all []string
	for _, p := range c.Problems {
		grade := "error"
		if p.Finding.Warning {
			grade = "warning"
		}
		all = append(all, fmt.Sprintf("%s [%s] %s", grade, p.Package, p.Finding.Error()))
	}
	return all
}

// wantProblems expects one problem to each pattern, in which * is any text.
func wantProblems(t *testing.T, c *catalog.Catalog, patterns ...string) {
	t.Helper()
	if got := problems(c); !slices.EqualFunc(got, patterns, matches) {
		t.Errorf("problems:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(patterns, "\n"))
	}
}

func matches(text, pattern string) bool {
	for part := range strings.SplitSeq(pattern, "*") {
		_, rest, found := strings.Cut(text, part)
		if !found {
			return false
		}
		text = rest
	}
	return true
}
