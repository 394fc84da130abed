package tree

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/davit/davit/internal/fixture"
)

func TestAnyLevelIsACatalog(t *testing.T) {
	top := t.TempDir()
	fixture.WriteTree(t, filepath.Join(top, "operators"), app("1.0.0", "", ""), app("2.0.0", "1.0.0", ""))
	fixture.WriteFiles(t, filepath.Join(top, "operators/app/3.0.0/bundle"), app("3.0.0", "2.0.0", "").Files(t))
	fixture.WriteFiles(t, filepath.Join(top, ".git/copy"), app("4.0.0", "3.0.0", "").Files(t))
	fixture.WriteFiles(t, top, map[string][]byte{"README.md": nil, "catalogs/v4.20/app/catalog.yaml": nil})
	for dir, want := range map[string]string{
		".":                   "*stable: 3.0.0 2.0.0 1.0.0",
		"operators":           "*stable: 3.0.0 2.0.0 1.0.0",
		"operators/app":       "*stable: 3.0.0 2.0.0 1.0.0",
		"operators/app/2.0.0": "*stable: 2.0.0",
	} {
		snapshot := load(t, filepath.Join(top, dir), "")
		p := snapshot.Catalog.Package("app")
		if got := outline(p); got != want {
			t.Fatalf("%s: got %s, want %s", dir, got, want)
		}
		wantProblems(t, snapshot.Catalog)
		if b, err := snapshot.Content.Bundle(t.Context(), p.Bundles[0]); err != nil || b.CSV.Name != p.Bundles[0].Name {
			t.Errorf("%s: the content is %v, %v", dir, b, err)
		}
	}
}

func TestHalfABundleIsReported(t *testing.T) {
	root := writeTree(t, map[string]string{
		"app/2.0.0/metadata": "", "app/3.0.0/manifests": "", "app/4.0.0/csv.yaml": "kind: ClusterServiceVersion",
	}, app("1.0.0", "", ""), app("2.0.0", "", ""), app("3.0.0", "", ""))
	wantProblems(t, load(t, root, "").Catalog,
		"error [app] app/3.0.0/manifests: has no ClusterServiceVersion",
		"error [app] app/4.0.0/manifests: has no ClusterServiceVersion",
		"error [app] app/2.0.0/metadata/annotations.yaml: the bundle names no package")
}

func TestPackagesMayBeNamedLikeABundlesDirectories(t *testing.T) {
	root := writeTree(t, nil, fixture.Operator{Package: "metadata", Version: "1.0.0"}, fixture.Operator{Package: "manifests", Version: "1.0.0"})
	if index := load(t, root, "").Catalog; len(index.Packages) != 2 {
		t.Errorf("got %d packages and %v", len(index.Packages), problems(index))
	}
}

func TestLinksStayWithinTheRoot(t *testing.T) {
	outside := writeTree(t, nil, fixture.Operator{Package: "secret", Version: "1.0.0"})
	root := writeTree(t, nil, app("1.0.0", "", ""), app("2.0.0", "1.0.0", ""))
	relative, err := filepath.Rel(filepath.Join(root, "app/2.0.0/manifests"), filepath.Join(outside, "secret/1.0.0/manifests/crd.yaml"))
	must(t, err)
	must(t, os.Symlink(relative, filepath.Join(root, "app/2.0.0/manifests/more.yaml")))
	must(t, os.Symlink(filepath.Join(outside, "secret"), filepath.Join(root, "secret")))
	must(t, os.Symlink("1.0.0", filepath.Join(root, "app/0-latest")))
	must(t, os.Symlink("..", filepath.Join(root, "app/up")))
	index := load(t, root, "").Catalog
	if got := outline(index.Package("app")); got != "*stable: 1.0.0" || len(index.Packages) != 1 {
		t.Errorf("got %s among %d packages", got, len(index.Packages))
	}
	wantProblems(t, index, "error [] secret: cannot be read: path escapes", "error [app] app/2.0.0/manifests/more.yaml: cannot be read: path escapes")
}

func TestMountedConfigMap(t *testing.T) {
	root := t.TempDir()
	fixture.WriteFiles(t, filepath.Join(root, "..2026_01_01"), app("1.0.0", "", "").Files(t))
	for link, target := range map[string]string{"..data": "..2026_01_01", "manifests": "..data/manifests", "metadata": "..data/metadata"} {
		must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	if got := outline(load(t, root, "").Catalog.Package("app")); got != "*stable: 1.0.0" {
		t.Errorf("got %s", got)
	}
}

func TestNamedPipesAreNotOpened(t *testing.T) {
	root := writeTree(t, map[string]string{"app/3.0.0/metadata": "", "other/ci.yaml": ""},
		app("1.0.0", "", ""), app("2.0.0", "", ""), app("3.0.0", "", ""), fixture.Operator{Package: "other", Version: "1.0.0"})
	for _, name := range []string{"pipe", "app/2.0.0/manifests/pipe.yaml", "app/3.0.0/metadata", "other/ci.yaml", "other/catalog-templates"} {
		must(t, syscall.Mkfifo(filepath.Join(root, name), 0o600))
	}
	wantProblems(t, load(t, root, "").Catalog,
		"app/2.0.0/manifests/pipe.yaml: is not a regular file", "app/3.0.0/metadata: is not a directory", "other/ci.yaml: is not a regular file")
	if _, err := Load(t.Context(), filepath.Join(root, "pipe"), ""); err == nil {
		t.Error("a pipe loads as a catalog")
	}
}

func TestLoadEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, writeTree(t, nil, app("1.0.0", "", "")), ""); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
