package tree

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// editInPlace keeps the file's size, inode and time of modification.
func editInPlace(t *testing.T, name, old, with string) {
	t.Helper()
	info, err := os.Stat(name)
	must(t, err)
	data, err := os.ReadFile(name)
	must(t, err)
	must(t, os.WriteFile(name, bytes.ReplaceAll(data, []byte(old), []byte(with)), 0o600))
	must(t, os.Chtimes(name, time.Time{}, info.ModTime()))
}

func cacheFiles(t *testing.T, cacheDir string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(cacheDir, "bundles", "*"))
	must(t, err)
	return names
}

func TestCacheGivesTheSameCatalogWhateverItsState(t *testing.T) {
	root := writeTree(t, map[string]string{"app/3.0.0/metadata/dependencies.yaml": "a: ["},
		app("1.0.0", "", ""), app("2.0.0-rc.1+7", "", "", "1.0.0"), app("3.0.0", "", ""))
	want := load(t, root, "").Catalog
	cacheDir := t.TempDir()
	load(t, root, cacheDir)
	for name, damage := range map[string]func([]byte) []byte{
		"whole":     func(data []byte) []byte { return data },
		"empty":     func([]byte) []byte { return nil },
		"cut short": func(data []byte) []byte { return data[:len(data)/2] },
		"one bit":   func(data []byte) []byte { data[len(data)-9] ^= 1; return data },
	} {
		files := cacheFiles(t, cacheDir)
		if len(files) != 2 {
			t.Fatalf("%s: the cache has %v, want the records and one head", name, files)
		}
		for _, file := range files {
			data, err := os.ReadFile(file)
			must(t, err)
			must(t, os.WriteFile(file, damage(data), 0o600))
		}
		got := load(t, root, cacheDir).Catalog
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(catalog.Entry{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		digest, _ := locate(got.Packages[0].Channels[0].Head().Bundle)
		if store := newCache(cacheDir); len(store.readRecords()) != 3 || store.readDescription(digest) == nil {
			t.Errorf("%s: the cache is not repaired", name)
		}
	}
}

func TestCacheThatCannotBeWrittenIsNoFault(t *testing.T) {
	root := writeTree(t, map[string]string{"file": "x"}, app("1.0.0", "", ""))
	snapshot := load(t, root, filepath.Join(root, "file"))
	if d, err := snapshot.Content.Describe(snapshot.Catalog.Packages[0].Bundles[0]); err != nil || d.CSV.Name != "app.v1.0.0" {
		t.Errorf("got %v, %v", d, err)
	}
}

func TestCacheIsPruned(t *testing.T) {
	root, cacheDir := writeTree(t, nil, app("1.0.0", "", ""), app("2.0.0", "1.0.0", "")), t.TempDir()
	load(t, root, cacheDir)
	before := cacheFiles(t, cacheDir)
	must(t, os.WriteFile(filepath.Join(cacheDir, "bundles", "v0-records"), nil, 0o600))
	must(t, os.RemoveAll(filepath.Join(root, "app/2.0.0")))
	load(t, root, cacheDir)
	if after := cacheFiles(t, cacheDir); len(after) != 2 || slices.Equal(before, after) || len(newCache(cacheDir).readRecords()) != 1 {
		t.Errorf("the cache went from %v to %v", before, after)
	}
}

// countingFS counts the files that are opened, and not those that are listed.
type countingFS struct {
	fs.FS
	opened int
}

func (c *countingFS) Open(name string) (fs.File, error) {
	c.opened++
	return c.FS.Open(name)
}
func (c *countingFS) Stat(name string) (fs.FileInfo, error)      { return fs.Stat(c.FS, name) }
func (c *countingFS) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(c.FS, name) }

func TestRefresh(t *testing.T) {
	root := writeTree(t, nil, app("1.0.0", "", ""))
	const dir = "app/1.0.0"
	fsys, later := &countingFS{FS: os.DirFS(root)}, time.Now().Add(time.Hour)
	if fresh := refresh(fsys, dir, nil, time.Now().Add(-time.Hour)); fresh.Stamp != 0 {
		t.Error("a file that was just written is trusted")
	}
	known := refresh(fsys, dir, nil, later)
	fsys.opened = 0
	if refresh(fsys, dir, known, later) != known || fsys.opened > 0 {
		t.Errorf("%d files are read though nothing changed", fsys.opened)
	}
	// The edit is repeated until the file system's clock has moved on.
	for deadline := time.Now().Add(time.Minute); stamp(fsys, dir, later) == known.Stamp && time.Now().Before(deadline); {
		editInPlace(t, filepath.Join(root, dir, "metadata/annotations.yaml"), "stable", "tested")
	}
	if got := refresh(fsys, dir, known, later); got.DefaultChannel != "tested" {
		t.Errorf("after an edit the channel is %s", got.DefaultChannel)
	}
}

func TestEditRightAfterALoadIsNoticed(t *testing.T) {
	root, cacheDir := writeTree(t, nil, app("1.0.0", "", "")), t.TempDir()
	load(t, root, cacheDir)
	editInPlace(t, filepath.Join(root, "app/1.0.0/metadata/annotations.yaml"), "stable", "tested")
	if got := outline(load(t, root, cacheDir).Catalog.Package("app")); got != "*tested: 1.0.0" {
		t.Errorf("got %s", got)
	}
}

func TestContent(t *testing.T) {
	root := writeTree(t, nil, app("1.0.0", "", ""), app("2.0.0", "1.0.0", ""))
	snapshot := load(t, root, t.TempDir())
	old, head := snapshot.Catalog.Packages[0].Bundles[0], snapshot.Catalog.Packages[0].Bundles[1]
	describe := func(b *catalog.Bundle) {
		t.Helper()
		d, err := snapshot.Content.Describe(b)
		must(t, err)
		if d.CSV.Name != b.Name || d.CSV.Spec.Description != "Makes widgets." || !slices.Equal(d.RelatedImages, []string{"registry.invalid/app:v" + b.Version.String()}) {
			t.Errorf("%s is described as %+v", b.Name, d)
		}
	}
	describe(old)

	must(t, os.Chtimes(filepath.Join(root, "app/1.0.0/manifests/csv.yaml"), time.Time{}, time.Now().Add(time.Hour)))
	if b, err := snapshot.Content.Bundle(t.Context(), old); err != nil || len(b.Manifests) != 1 || old.Image != "" {
		t.Errorf("after a touch: %v, %v", b, err)
	}

	editInPlace(t, filepath.Join(root, "app/1.0.0/manifests/csv.yaml"), "watch", "patch")
	must(t, os.RemoveAll(filepath.Join(root, "app/2.0.0")))
	for _, b := range []*catalog.Bundle{old, head} {
		if _, err := snapshot.Content.Bundle(t.Context(), b); finding.From(err, "", "").Code != finding.BundleChanged {
			t.Errorf("%s after a change: %v", b.Name, err)
		}
	}
	describe(head) // From the cache alone.
}
