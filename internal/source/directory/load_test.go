package directory

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/fixture"
)

const fileBased = `{"schema": "olm.package", "name": "listed", "defaultChannel": "stable"}
{"schema": "olm.channel", "package": "listed", "name": "stable", "entries": [{"name": "listed.v1.0.0"}]}
{"schema": "olm.bundle", "package": "listed", "name": "listed.v1.0.0", "image": "registry.invalid/listed:1",
 "properties": [{"type": "olm.package", "value": {"packageName": "listed", "version": "1.0.0"}}]}
`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFormatIsDetectedAtEachLoad(t *testing.T) {
	dir, cacheDir := t.TempDir(), t.TempDir()
	want := func(packages string) {
		t.Helper()
		snapshot, err := Load(t.Context(), dir, cacheDir)
		must(t, err)
		var got []string
		for _, p := range snapshot.Catalog.Packages {
			got = append(got, p.Name)
		}
		for _, p := range snapshot.Catalog.Problems {
			got = append(got, p.Finding.Error())
		}
		if strings.Join(got, " ") != packages {
			t.Errorf("got %q, want %q", got, packages)
		}
	}
	want("")
	fixture.WriteTree(t, dir, fixture.Operator{Package: "app", Version: "1.0.0"})
	want("app")
	must(t, os.RemoveAll(filepath.Join(dir, "app/1.0.0")))
	want("")
	must(t, os.RemoveAll(filepath.Join(dir, "app")))
	fixture.WriteFiles(t, dir, map[string][]byte{"manifests/catalog.json": []byte(fileBased)})
	want("listed")
}

func TestMissingDirectoryIsAnError(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "absent")
	if _, err := Load(t.Context(), dir, ""); err == nil || err.Error() != dir+": cannot be read: no such file or directory" {
		t.Errorf("got %v", err)
	}
}
