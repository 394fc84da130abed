package fbc

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/source"
)

// sample is a package whose bundles are images.
func sample(pkg string) string {
	return strings.ReplaceAll(`schema: olm.package
name: PKG
defaultChannel: stable
description: |
  Of the package.
  ---
---
schema: olm.channel
package: PKG
name: stable
entries:
- name: PKG.v1.0.0
- {name: PKG.v2.0.0, replaces: PKG.v1.0.0, skipRange: <2.0.0}
---
schema: olm.bundle
package: PKG
name: PKG.v1.0.0
image: registry.invalid/PKG:1
properties:
- {type: olm.package, value: {version: 1.0.0, packageName: PKG}}
---
schema: olm.bundle
package: PKG
name: PKG.v2.0.0
image: registry.invalid/PKG:2
relatedImages: [{name: operand, image: registry.invalid/operand}]
properties:
- {type: olm.package, value: {version: 2.0.0, packageName: PKG}}
- type: olm.csv.metadata
  value:
    displayName: Café
    annotations: {capabilities: Basic Install}
    crdDescriptions: {owned: [{name: widgets.example.com, kind: Widget, version: v1}]}
---
schema: olm.deprecations
package: PKG
entries:
- {reference: {schema: olm.bundle, name: PKG.v1.0.0}, message: Old.}
---
schema: example.com/unknown
name: [any, shape]
`, "PKG", pkg)
}

// inline is a package of one bundle that holds the given objects.
func inline(o fixture.Operator, image string, objects ...[]byte) string {
	text := fmt.Sprintf(`{schema: olm.package, name: %[1]s}
---
{schema: olm.channel, package: %[1]s, name: stable, entries: [{name: %[2]s}]}
---
schema: olm.bundle
package: %[1]s
name: %[2]s
image: %[4]q
properties:
- {type: olm.package, value: {packageName: %[1]s, version: %[3]s}}
`, o.Package, o.Name(), o.Version, image)
	for _, object := range objects {
		text += fmt.Sprintf("- {type: olm.bundle.object, value: {data: %q}}\n", base64.StdEncoding.EncodeToString(object))
	}
	return text
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		fixture.WriteFiles(t, dir, map[string][]byte{name: []byte(text)})
	}
	return dir
}

func loadFiles(t *testing.T, files map[string]string) *source.Snapshot {
	t.Helper()
	return must(Load(t.Context(), write(t, t.TempDir(), files), t.TempDir()))
}

// want expects those bundles, and one problem for each text, in order, that contains it.
func want(t *testing.T, s *source.Snapshot, bundles string, problems ...string) {
	t.Helper()
	var names, got []string
	for _, p := range s.Catalog.Packages {
		for _, b := range p.Bundles {
			names = append(names, b.Name)
		}
	}
	if strings.Join(names, " ") != bundles {
		t.Errorf("got bundles %q, want %s", names, bundles)
	}
	for i, p := range s.Catalog.Problems {
		line := fmt.Sprintf("%s/%s/%s %v", p.Package, p.Channel, p.Bundle, p.Finding)
		if p.Finding.Warning {
			line = "warning " + line
		}
		if i < len(problems) && strings.Contains(line, problems[i]) {
			line = problems[i]
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(problems, got); diff != "" {
		t.Errorf("problems (-want +got):\n%s", diff)
	}
}

// dump is the index and every description.
func dump(s *source.Snapshot) string {
	text := must(json.MarshalIndent(s.Catalog, "", " "))
	for _, p := range s.Catalog.Packages {
		for _, b := range p.Bundles {
			text = append(text, must(json.Marshal(must(s.Content.Describe(b))))...)
		}
	}
	return string(text)
}

const both = "a.v1.0.0 a.v2.0.0"

func TestBundlesInImages(t *testing.T) {
	s := loadFiles(t, map[string]string{"a/catalog.yaml": sample("a")})
	want(t, s, both)
	old, head := s.Catalog.Package("a").Bundle("a.v1.0.0"), s.Catalog.Package("a").Channel("stable").Head()
	if old.Deprecation != "Old." || !head.InSkipRange(old.Version) || len(head.Bundle.Properties) != 1 {
		t.Errorf("got %+v and %+v", old, head)
	}
	if d := must(s.Content.Describe(old)); d != nil {
		t.Errorf("a bundle without metadata is described as %+v", d)
	}
	d := must(s.Content.Describe(head.Bundle))
	spec := d.CSV.Spec
	got := append([]string{d.CSV.Name, spec.Version.String(), spec.DisplayName, spec.Description,
		d.CSV.Annotations["capabilities"], spec.CustomResourceDefinitions.Owned[0].Kind}, d.RelatedImages...)
	if diff := cmp.Diff([]string{"a.v2.0.0", "2.0.0", "Café", "Of the package.\n---\n", "Basic Install", "Widget", "registry.invalid/operand"}, got); diff != "" {
		t.Error(diff)
	}
	if _, err := s.Content.Bundle(t.Context(), old); err == nil || !strings.Contains(err.Error(), "in the image registry.invalid/a:1") {
		t.Errorf("got %v, want an error that names the image", err)
	}
}

func TestInlineBundles(t *testing.T) {
	o := fixture.Operator{Package: "a", Version: "1.0.0"}
	csv, crd := fixture.YAML(t, o.CSV()), must(json.Marshal(o.CRD()))
	renamed := o
	renamed.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) { csv.Name = "b" }

	for _, image := range []string{"", "registry.invalid/bundle"} {
		s := loadFiles(t, map[string]string{"a.yaml": inline(o, image, crd, csv)})
		want(t, s, "a.v1.0.0")
		b := s.Catalog.Packages[0].Bundles[0]
		if d := must(s.Content.Describe(b)); d.CSV.Spec.Description != "Makes widgets." || !slices.Equal(d.RelatedImages, []string{"registry.invalid/a:v1.0.0"}) {
			t.Errorf("described as %+v", d)
		}
		if image != "" {
			continue
		}
		got := must(s.Content.Bundle(t.Context(), b))
		if diff := cmp.Diff(o.CSV(), got.CSV); diff != "" || len(got.Manifests) != 1 || got.Manifests[0].Name != o.CRD().Name {
			t.Errorf("got manifests %v, and CSV (-want +got):\n%s", got.Manifests, diff)
		}
	}
	for cause, objects := range map[string][][]byte{
		"neither an image nor":         nil,
		"has no ClusterServiceVersion": {crd},
		"does not ship":                {csv},
		"number 2: it has no data":     {csv, nil},
		`another name, "b"`:            {crd, fixture.YAML(t, renamed.CSV())},
	} {
		want(t, loadFiles(t, map[string]string{"a.yaml": inline(o, "", objects...)}), "", "no usable channel", cause, "none of its bundles")
	}
}

func TestAnyWayOfSavingGivesTheSame(t *testing.T) {
	clean := sample("a")
	var compact, indented []string
	for _, doc := range must(manifest.Documents([]byte(clean))) {
		compact, indented = append(compact, string(doc)), append(indented, string(must(json.MarshalIndent(doc, "", "\t"))))
	}
	stream := strings.Join(indented, "\n")
	expected := dump(loadFiles(t, map[string]string{"catalog.yaml": clean}))
	for name, text := range map[string]string{
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":                "\ufeff" + clean,
		"UTF-16":             must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"comments":           "# a\n---\n" + strings.ReplaceAll(clean, "\n---\n", "\n# b\n--- # c\n---\n") + "---",
		"directives":         "%YAML 1.1\n---\n" + strings.ReplaceAll(clean, "\n---\n", "\n...\n%YAML 1.1\n---\n"),
		"long line":          "# " + strings.Repeat("---", 100_000) + "\n" + clean,
		"JSON":               stream,
		"JSON, BOM and CRLF": "\ufeff" + strings.ReplaceAll(stream, "\n", "\r\n"),
		"JSON on one line":   strings.Join(compact, ""),
		"JSON and ---":       strings.Join(indented, "\n---\n"),
		"JSON and a comment": "# a\n" + strings.Join(compact, "\n"),
		"List":               `{"kind":"List","items":[` + strings.Join(compact, ",") + "]}",
	} {
		if diff := cmp.Diff(expected, dump(loadFiles(t, map[string]string{"catalog": text}))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFaultLosesOnlyItsDocument(t *testing.T) {
	huge := strings.Repeat("x", manifest.MaxSize)
	lines := func() (text string) {
		for _, doc := range must(manifest.Documents([]byte(sample("a")))) {
			text += string(doc) + "\n"
		}
		return text
	}()
	for name, c := range map[string]struct{ text, problem string }{
		"YAML":           {"schema: x\n---\n\nkey: [\n---\n" + sample("a"), "a// f.yaml: in the document at line 2, counting that line as 1: invalid YAML: line 3"},
		"JSON":           {"{\"schema\":\"x\"}\n\n{\n\"a\" 1}\n" + lines, "at line 3, counting that line as 1: line 2: invalid JSON"},
		"JSON cut short": {lines + `{"schema":`, "at line 7"},
		"no schema":      {"name: a\n---\n" + sample("a"), "f.yaml: document 1 is not an object with a schema"},
		"a list":         {"[1]\n---\n" + sample("a"), "document 1 is not an object"},
		"large YAML":     {"a: " + huge + "\n---\n" + sample("a"), "the document at line 1 is larger than the limit of 16 MiB"},
		"large JSON":     {`{"a":"` + huge + "\"}\n" + lines, "the document at line 1 is larger than the limit of 16 MiB"},
		"many items":     {`{"a":[` + strings.Repeat("1,", maxItems+1) + "1]}" + lines, "limit of 1000000 fields"},
		"unquoted name":  {sample("a") + "---\n{schema: olm.channel, package: a, name: 4.10}", "a/4.1/ f.yaml: the olm.channel object \"4.1\" is dropped: name is a number and not text: put it in quotes"},
		"no package":     {sample("a") + "---\n{schema: olm.bundle, name: b}", "names no package"},
		"no version":     {sample("a") + "---\n{schema: olm.bundle, package: a, name: b, image: b}", "a//b f.yaml: the olm.bundle object \"b\" is dropped: it has 0 olm.package"},
		"bad version": {sample("a") + "---\n{schema: olm.bundle, package: a, name: b, properties: [{type: olm.package, value: {version: v1.0.0}}]}",
			`"v1.0.0" is not a semantic version`},
		"bad metadata":  {strings.Replace(sample("a"), "Café", "[]", 1), `warning a//a.v2.0.0 f.yaml: bundle "a.v2.0.0" has no description`},
		"bad reference": {strings.Replace(sample("a"), "{schema: olm.bundle,", "{schema: bundle,", 1), "are ignored: entry 1"},
	} {
		t.Run(name, func(t *testing.T) { want(t, loadFiles(t, map[string]string{"f.yaml": c.text}), both, c.problem) })
	}
}

func TestBrokenFilesAreNotNoisy(t *testing.T) {
	s := loadFiles(t, map[string]string{
		"a/catalog.yaml": sample("a"), "a/catalog.yaml~": sample("x"), "a/.catalog.yaml.swp": "\x00", "a/empty.yaml": "",
		".git/config": "[core]", "README.md": "# A: b: c", "LICENSE": "Text.", "Dockerfile": "FROM scratch",
		"b/catalog.yaml": "\xff\x00",
	})
	want(t, s, both, "b// b/catalog.yaml: line 1: not valid UTF-8", "warning // files that hold no catalog object are left out (2): (1) Dockerfile")

	problems := loadFiles(t, map[string]string{"f.yaml": strings.Repeat("a\n---\n", 1000)}).Catalog.Problems
	if len(problems) != maxFaults+1 || !strings.HasPrefix(problems[0].Finding.Message, "990 more") {
		t.Errorf("got %d problems, first %v", len(problems), problems[0].Finding)
	}
}

func TestIndexIgnore(t *testing.T) {
	want(t, loadFiles(t, map[string]string{
		".indexignore":   "\ufeff**/*\r\n# comment\r\n!*.yaml\r\n**/objects/*.yaml\r\n",
		"a/catalog.yaml": sample("a"), "a/notes.json": "{", "a/objects/csv.yaml": "{",
		"b/.indexignore": "catalog.yaml", "b/catalog.yaml": sample("b"),
		"c/catalog.yaml": sample("c"),
	}), both+" c.v1.0.0 c.v2.0.0")
}

func TestLinksAndSpecialFiles(t *testing.T) {
	outside := write(t, t.TempDir(), map[string]string{"x.yaml": sample("x")})
	// This is how the kubelet lays out a ConfigMap.
	dir := write(t, t.TempDir(), map[string]string{"..1/a.yaml": sample("a"), "..1/b/b.yaml": sample("b"), ".indexignore": "quiet"})
	for name, target := range map[string]string{
		"..data": "..1", "a.yaml": "..data/a.yaml", "again.yaml": "a.yaml", "b": "..data/b", "loop": ".", "quiet": "nowhere",
		"out.yaml": filepath.Join(outside, "x.yaml"), "up": must(filepath.Rel(dir, outside)),
	} {
		check(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	check(t, syscall.Mkfifo(filepath.Join(dir, "pipe.yaml"), 0o600))
	want(t, must(Load(t.Context(), dir, "")), both+" b.v1.0.0 b.v2.0.0",
		"out.yaml: cannot be read: path escapes", "pipe.yaml: is not a regular file", "up: cannot be read: path escapes")

	check(t, syscall.Mkfifo(filepath.Join(dir, "b", ignoreFile), 0o600))
	if _, err := Load(t.Context(), dir, ""); err == nil || !strings.Contains(err.Error(), "b/.indexignore: is not a regular file") {
		t.Errorf("got %v, want an error that names the file", err)
	}
}

func TestLoadFails(t *testing.T) {
	aliases := "{schema: x, a: &a " + strings.Repeat("x", 1000) + ", b: [" + strings.Repeat("*a,", 20) + "]}"
	dir := write(t, t.TempDir(), map[string]string{"a/a.yaml": sample("a"), "b.yaml": aliases})
	for name, l := range map[string]limits{
		"entries":  {2, 1 << 20, 1 << 20},
		"files":    {9, 100, 1 << 20},
		"expanded": {9, 10_000, 1 << 20},
		"index":    {9, 1 << 20, 1000},
	} {
		if _, err := load(t.Context(), dir, t.TempDir(), l); err == nil || finding.From(err, "", "").Code != finding.CatalogLimitExceeded {
			t.Errorf("past the limit of %s: got %v", name, err)
		}
	}
	if _, err := Load(t.Context(), filepath.Join(dir, "absent"), ""); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("without a directory: got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, dir, ""); !errors.Is(err, context.Canceled) {
		t.Errorf("called off: got %v", err)
	}
}

func TestSnapshotOutlivesFilesAndCache(t *testing.T) {
	dir, cacheDir := t.TempDir(), t.TempDir()
	var snapshots []*source.Snapshot
	for i := range 3 {
		o := fixture.Operator{Package: "a", Version: fmt.Sprint(i, ".0.0")}
		write(t, dir, map[string]string{"a.yaml": inline(o, "", fixture.YAML(t, o.CSV()), fixture.YAML(t, o.CRD()))})
		var loads errgroup.Group
		loads.Go(func() error { _, err := Load(t.Context(), dir, cacheDir); return err })
		snapshots = append(snapshots, must(Load(t.Context(), dir, cacheDir)))
		check(t, loads.Wait())
	}
	if left := cacheEntries(cacheDir); len(left) > 1 {
		t.Errorf("the cache of one file has grown to %d entries", len(left))
	}
	check(t, os.RemoveAll(dir), os.RemoveAll(cacheDir))
	for i, s := range snapshots {
		if got := must(s.Content.Bundle(t.Context(), s.Catalog.Packages[0].Bundles[0])).CSV.Name; got != fmt.Sprint("a.v", i, ".0.0") {
			t.Errorf("snapshot %d gives %s", i, got)
		}
	}
}

func cacheEntries(cacheDir string) map[string]os.FileInfo {
	entries := map[string]os.FileInfo{}
	for _, name := range must(filepath.Glob(filepath.Join(cacheDir, "fbc", "*"))) {
		entries[name] = must(os.Stat(name))
	}
	return entries
}

func TestCache(t *testing.T) {
	dir, cacheDir := write(t, t.TempDir(), map[string]string{"a.yaml": sample("a") + "---\n[\n"}), t.TempDir()
	expected := dump(must(Load(t.Context(), dir, cacheDir)))
	same := func(when string) {
		if diff := cmp.Diff(expected, dump(must(Load(t.Context(), dir, cacheDir)))); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", when, diff)
		}
	}
	cold := cacheEntries(cacheDir)
	same("from the cache")
	if len(cold) != 1 || !maps.EqualFunc(cold, cacheEntries(cacheDir), os.SameFile) {
		t.Fatalf("the entries %v were not used", cold)
	}
	for name := range cold {
		whole := must(os.ReadFile(name))
		for at := 0; at < len(whole); at += len(whole) / 20 {
			check(t, os.WriteFile(name, whole[:at], 0o600))
			same(fmt.Sprint("cut at ", at))
			check(t, os.WriteFile(name, slices.Concat(whole[:at], []byte{^whole[at]}, whole[at+1:]), 0o600))
			same(fmt.Sprint("damaged at ", at))
		}
	}
}
