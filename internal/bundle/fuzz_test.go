package bundle

import (
	"bytes"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
)

// filesWith returns a function that gives a sound bundle with one file added or replaced.
func filesWith(f *testing.F, name string) func(data []byte) *Files {
	saved := fixture.Operator{Package: "app", Version: "1.0.0"}.Files(f)
	// JSON parses in a fraction of the time.
	for name, data := range saved {
		docs, err := manifest.Documents(data)
		if err != nil {
			f.Fatal(err)
		}
		saved[name] = docs[0]
	}
	return func(data []byte) *Files {
		files := &Files{dir: "."}
		saved[name] = data
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			if path.Dir(name) == MetadataDir {
				files.metadata = append(files.metadata, file{name, saved[name]})
			} else {
				files.manifests = append(files.manifests, file{name, saved[name]})
			}
		}
		return files
	}
}

func wantFileNamed(t *testing.T, err error) {
	t.Helper()
	if f := finding.From(err, "", ""); f.Code == "" || !strings.HasPrefix(f.Object, ManifestsDir) && !strings.HasPrefix(f.Object, MetadataDir) {
		t.Fatalf("%+v names no file or has no code", f)
	}
}

// Metadata is refused by its file, or gives properties that are in their final form.
func FuzzMetadata(f *testing.F) {
	f.Add([]byte("dependencies:\n- {type: olm.package, value: {packageName: db, version: '>=v1.0.0 <2.x'}}\n- {type: olm.gvk, value: {group: g, version: v1, kind: K}}\n"))
	f.Add([]byte(`{"properties": [{"type": "olm.label", "value": {"label": "a"}}, {"type": "olm.maxOpenShiftVersion", "value": 4.10}], "annotations": {"a": 1}}`))
	f.Add([]byte("annotations: {operators.operatorframework.io.bundle.package.v1: other}"))
	with := filesWith(f, "metadata/more.yaml")
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := with(data).Summary()
		if err != nil {
			wantFileNamed(t, err)
			return
		}
		if id, err := catalog.Identify(s.Properties); err != nil || id.Version != "1.0.0" || s.Package != "app" {
			t.Fatalf("it is %s %+v, %v", s.Package, id, err)
		}
		for _, p := range s.Properties {
			if again, err := checkProperty(p); err != nil || !bytes.Equal(again.Value, p.Value) {
				t.Fatalf("%s %s becomes %s, %v", p.Type, p.Value, again.Value, err)
			}
		}
	})
}

// A manifest is refused by its file, or gives objects that read back as themselves.
func FuzzManifests(f *testing.F) {
	csv, with := fixture.YAML(f, fixture.Operator{Package: "app", Version: "1.0.0"}.CSV()), filesWith(f, "manifests/csv.yaml")
	f.Add(uint8(0), csv)
	f.Add(uint8(3), []byte(`{name: a, annotations: {olm.properties: '[{"type": "a", "value": [1]}]'}}`))
	f.Add(uint8(8), []byte("[null, {}]"))
	f.Add(uint8(0), []byte("kind: ClusterServiceVersion\nmetadata: {name: a, annotations: {olm.skipRange: <1.0.0, olm.properties: '[]', n: 1}}\nspec: {version: v1.0.0}\n---\nkind: Role\nmetadata: {name: r}"))
	f.Fuzz(func(t *testing.T, line uint8, data []byte) {
		files := with(fixture.Graft(csv, line, data))
		if _, err := files.Summary(); err != nil {
			wantFileNamed(t, err)
			return
		}
		b, err := files.Bundle()
		if err != nil {
			t.Fatalf("it has a summary, but: %v", err)
		}
		for _, m := range b.Manifests {
			if again, err := ParseObjects(m.File, m.JSON); !bytes.Contains(data, []byte("binary")) && (err != nil || !reflect.DeepEqual(again, []Manifest{m})) {
				t.Fatalf("%s becomes %v, %v", m.JSON, again, err)
			}
		}
	})
}

// Cutting the schemas out of a CRD changes nothing that a catalog takes from it.
func FuzzSkippedSchemas(f *testing.F) {
	f.Add(fixture.YAML(f, fixture.Operator{Package: "app", Version: "1.0.0"}.CRD()))
	f.Fuzz(func(t *testing.T, data []byte) {
		apis := func(parse func(file) ([]Manifest, error)) (map[string]crdSpec, error) {
			objects, err := parse(file{"crd.yaml", slices.Concat(bytes.Repeat([]byte("#"), minSkipped), []byte("\n"), data)})
			if err != nil {
				return nil, err
			}
			return (&Bundle{Manifests: objects}).crds()
		}
		if want, err := apis(parseObjects); err == nil {
			if got, err := apis(parseWithoutSchemas); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
		}
	})
}
