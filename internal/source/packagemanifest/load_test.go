package packagemanifest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/source"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type files map[string]string

func (f files) load(t *testing.T) (*source.Snapshot, error) {
	fsys := fstest.MapFS{}
	for name, text := range f {
		if text != "" {
			fsys[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	return LoadFS(t.Context(), fsys, t.TempDir())
}

const packageFile = "packageName: shop\ndefaultChannel: 4.10\nchannels:\n- {name: 4.10, currentCSV: shop.v3.0.0}\n- {name: old, currentCSV: shop.v1.0.0}\n"

func shop(t *testing.T) files {
	all := files{"shop/any-name.yaml": packageFile, "shop/ci.yaml": "reviewers: []", "shop/.hidden.yaml": "["}
	for _, o := range fixture.Chain("shop", "1.0.0", "2.0.0", "3.0.0") {
		all["shop/"+o.Version+"/a.yaml"], all["shop/"+o.Version+"/b.yaml"] = string(fixture.YAML(t, o.CSV())), string(fixture.YAML(t, o.CRD()))
	}
	return all
}

func outline(c *catalog.Catalog) string {
	var parts []string
	for _, p := range c.Packages {
		for _, channel := range p.Channels {
			part := channel.Name + ":"
			if channel.Name == p.DefaultChannel {
				part = "*" + part
			}
			for _, e := range channel.Entries {
				part += " " + e.Bundle.Version.String()
			}
			parts = append(parts, part)
		}
	}
	for _, p := range c.Problems {
		parts = append(parts, p.Finding.Error())
	}
	return strings.Join(parts, "; ")
}

func TestGraphsAndFaults(t *testing.T) {
	t.Parallel()
	const whole = "*4.10: 3.0.0 2.0.0 1.0.0; old: 1.0.0"
	csv := func(o fixture.Operator) string { o.Package = "shop"; return string(fixture.YAML(t, o.CSV())) }
	skips := func(csv *v1alpha1.ClusterServiceVersion) { csv.Spec.Skips = []string{"shop.v2.0.0", "shop.v2.5.0"} }
	for name, c := range map[string]struct {
		edits          files
		graph, problem string
	}{
		"sound":                 {nil, whole, ""},
		"BOM and CRLF":          {files{"shop/any-name.yaml": "\ufeff" + strings.ReplaceAll(packageFile, "\n", "\r\n"), "shop/1.0.0/LICENSE": "a: b: c"}, whole, ""},
		"skips":                 {files{"shop/3.0.0/a.yaml": csv(fixture.Operator{Version: "3.0.0", Replaces: "1.0.0", EditCSV: skips})}, "*4.10: 3.0.0 1.0.0 2.0.0; old: 1.0.0", ""},
		"a namesake":            {files{"other/1.0.0/a.yaml": csv(fixture.Operator{Version: "1.0.0", Image: "other"})}, whole, "other/1.0.0/a.yaml: no channel leads to"},
		"a second copy":         {files{"shop/copy/a.yaml": csv(fixture.Operator{Version: "2.0.0"})}, "*4.10: 3.0.0 1.0.0; old: 1.0.0", "one name and different content"},
		"a broken file":         {files{"shop/2.0.0/c.yaml": "a: ["}, "*4.10: 3.0.0 1.0.0; old: 1.0.0", "shop/2.0.0/c.yaml: invalid YAML"},
		"a missing CRD":         {files{"shop/2.0.0/b.yaml": ""}, "*4.10: 3.0.0 1.0.0; old: 1.0.0", "does not ship"},
		"a broken CSV":          {files{"shop/2.0.0/a.yaml": "a: ["}, "*4.10: 3.0.0; old: 1.0.0", "shop/2.0.0/a.yaml: invalid YAML"},
		"an absent head":        {files{"shop/3.0.0/a.yaml": ""}, "*old: 1.0.0", `no directory has its currentCSV "shop.v3.0.0"`},
		"a broken package file": {files{"b/b.package.yaml": "channels: [currentCSV"}, whole, "b/b.package.yaml: the package is dropped"},
	} {
		all := shop(t)
		maps.Copy(all, c.edits)
		s, err := all.load(t)
		must(t, err)
		got := outline(s.Catalog)
		if problems, ok := strings.CutPrefix(got, c.graph); !ok || !strings.Contains(problems, c.problem) || (problems == "") != (c.problem == "") {
			t.Errorf("%s:\n got %s\nwant %s; %s", name, got, c.graph, c.problem)
		}
	}
}

func TestCSVsThatShareADirectoryTakeTheirOwnCRDs(t *testing.T) {
	t.Parallel()
	all := files{"package.yaml": packageFile}
	for i, o := range fixture.Chain("shop", "1.0.0", "2.0.0", "3.0.0") {
		version := fmt.Sprint("v", i+1)
		o.EditCRD = func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Name = version }
		o.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
			csv.Spec.CustomResourceDefinitions.Owned[0].Version = version
		}
		all[version+".yaml"] = string(fixture.YAML(t, o.CSV())) + "---\n" + string(fixture.YAML(t, o.CRD()))
	}
	s, err := all.load(t)
	must(t, err)
	if got := outline(s.Catalog); got != "*4.10: 3.0.0 2.0.0 1.0.0; old: 1.0.0" {
		t.Fatal(got)
	}
	b, err := s.Content.Bundle(t.Context(), s.Catalog.Package("shop").Bundle("shop.v2.0.0"))
	must(t, err)
	if len(b.Manifests) != 1 || !strings.Contains(string(b.Manifests[0].JSON), `"name":"v2"`) {
		t.Errorf("got %s", b.Manifests)
	}
}

func TestOtherFormatsAreLeftAlone(t *testing.T) {
	t.Parallel()
	for name, all := range map[string]files{
		"empty":      {},
		"file-based": {"a/package.yaml": "schema: olm.package\nname: a\ndescription: currentCSV"},
		"converted, with the old package file left": {"a/a.package.yaml": packageFile, "a/catalog.yaml": "schema: olm.channel"},
		"an ignored package file":                   {"a/a.package.yaml": packageFile, ".indexignore": "*.package.yaml"},
	} {
		if _, err := all.load(t); !errors.Is(err, ErrNoPackages) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCorpus(t *testing.T) {
	t.Parallel()
	dir := fixture.Corpus(t, "legacy")
	s, err := Load(t.Context(), dir, t.TempDir())
	must(t, err)
	bundles, leftOut := 0, 0
	for _, p := range s.Catalog.Packages {
		bundles += len(p.Bundles)
		_, err := s.Content.Bundle(t.Context(), p.Channel(p.DefaultChannel).Head().Bundle)
		must(t, err)
	}
	for _, p := range s.Catalog.Problems {
		if t.Log(p.Finding); !p.Finding.Warning {
			t.Error(p.Finding)
		} else if strings.HasPrefix(p.Finding.Message, "no channel leads") {
			leftOut++
		}
	}
	if len(s.Catalog.Packages) != 15 || bundles+leftOut != 143 {
		t.Errorf("%d packages, %d bundles and %d left out", len(s.Catalog.Packages), bundles, leftOut)
	}
	packageFiles, err := fs.Glob(os.DirFS(dir), "legacy/*/*.package.yaml")
	must(t, err)
	for _, name := range packageFiles {
		data, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		docs, err := manifest.Settings[declaration](data)
		must(t, err)
		for _, c := range docs[0].Channels {
			if got := s.Catalog.Package(docs[0].Name).Channel(c.Name).Head().Bundle.Name; got != c.Head {
				t.Errorf("%s: the head of %s is %s, want %s", name, c.Name, got, c.Head)
			}
		}
	}
}
