package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
)

const (
	csvPath         = "manifests/csv.yaml"
	crdPath         = "manifests/crd.yaml"
	annotationsPath = "metadata/annotations.yaml"
	dependencyPath  = "metadata/dependencies.yaml"
	role            = "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: reader}\n"
)

// saved is the files of a bundle, and an edit changes them.
type (
	saved map[string][]byte
	edit  func(*testing.T, saved)
)

func put(name, text string) edit { return func(_ *testing.T, s saved) { s[name] = []byte(text) } }

func remove(name string) edit { return func(_ *testing.T, s saved) { delete(s, name) } }

func replace(name, old, with string) edit {
	return func(t *testing.T, s saved) {
		t.Helper()
		if !bytes.Contains(s[name], []byte(old)) {
			t.Fatalf("%s lacks %q", name, old)
		}
		s[name] = bytes.Replace(s[name], []byte(old), []byte(with), 1)
	}
}

func annotate(lines string) edit {
	return replace(csvPath, "\nmetadata:\n", "\nmetadata:\n  annotations:\n    "+lines+"\n")
}

func sample(t *testing.T, edits ...edit) fstest.MapFS {
	t.Helper()
	files := saved(fixture.Operator{Package: "app", Version: "1.2.0", Manifests: map[string]string{"role.yaml": role}}.Files(t))
	for _, e := range edits {
		e(t, files)
	}
	fsys := fstest.MapFS{}
	for name, data := range files {
		fsys[name] = &fstest.MapFile{Data: data}
	}
	return fsys
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, edits ...edit) *Bundle {
	t.Helper()
	b, err := Read(sample(t, edits...))
	must(t, err)
	return b
}

func summary(t *testing.T, edits ...edit) (*Summary, error) {
	t.Helper()
	files, err := ReadFiles(sample(t, edits...), ".")
	if err != nil {
		return nil, err
	}
	return files.Summary()
}

var anyFile = cmpopts.IgnoreFields(Manifest{}, "File")

func TestHowItIsSavedMakesNoDifference(t *testing.T) {
	want := read(t)
	if len(want.Manifests) != 2 || want.CSV.Name != "app.v1.2.0" {
		t.Fatalf("the clean bundle is %+v", want)
	}
	for name, change := range map[string]edit{
		"CRLF and BOM": func(_ *testing.T, s saved) {
			for name, data := range s {
				s[name] = append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
			}
		},
		"JSON": func(t *testing.T, s saved) {
			data, err := yaml.YAMLToJSON(s[csvPath])
			must(t, err)
			delete(s, csvPath)
			s["manifests/csv.json"] = data
		},
		"one file with an odd name": func(_ *testing.T, s saved) {
			s["manifests/all in öne [*]"] = slices.Concat(s[csvPath], []byte("---\n"+role+"---\n---\n"), s[crdPath])
			maps.DeleteFunc(s, func(name string, _ []byte) bool { return strings.HasSuffix(name, ".yaml") })
		},
		"empty file":                 put("manifests/empty.yaml", ""),
		"README":                     put("manifests/README.md", "# Hello\n: : :"),
		"hidden file":                put("manifests/._csv.yaml", "\x00\x05"),
		"backup":                     put("manifests/csv.yaml~", "kind: ["),
		"the same object twice":      put("manifests/again.yaml", role),
		"another of its name before": put("manifests/a.yaml", role+"rules: []"),
		"the same CSV twice":         func(_ *testing.T, s saved) { s["manifests/again.yaml"] = s[csvPath] },
		"an older version before":    put("manifests/a.yaml", strings.Replace(role, "/v1", "/v1beta1", 1)),
		"an older version after":     put("manifests/z.yaml", strings.Replace(role, "/v1", "/v1beta1", 1)),
		"CSV apiVersion wrong":       replace(csvPath, "operators.coreos.com/v1alpha1", "binding.operators.coreos.com/v3"),
		"CSV apiVersion missing":     replace(csvPath, "apiVersion: operators.coreos.com/v1alpha1\n", ""),
		"Role apiVersion missing":    replace("manifests/role.yaml", "apiVersion: rbac.authorization.k8s.io/v1\n", ""),
		"unknown CSV field":          replace(csvPath, "\nspec:\n", "\nspec:\n  colour: red\n"),
		"version with a v":           replace(csvPath, "version: 1.2.0", "version: v1.2.0"),
		"broken metadata":            put(dependencyPath, "a: ["),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, read(t, change), anyFile); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFromDocumentsAgreesWithRead(t *testing.T) {
	files := sample(t)
	csv, err := yaml.YAMLToJSON(files[csvPath].Data)
	must(t, err)
	got, err := FromDocuments("inline", []json.RawMessage{[]byte(role), csv, files[crdPath].Data})
	must(t, err)
	if diff := cmp.Diff(read(t), got, anyFile); diff != "" {
		t.Error(diff)
	}
}

func TestUnquotedAnnotationsBecomeText(t *testing.T) {
	b := read(t, annotate("{certified: false, count: 3, none: null, createdAt: 2020-01-02T03:04:05Z}"),
		replace(csvPath, "            metadata:\n", "            metadata:\n              annotations: {port: 8080}\n"),
		put("manifests/role.yaml", "kind: Role\nmetadata: {name: reader, labels: {aggregate: true}}"))
	want := map[string]string{"certified": "false", "count": "3", "none": "", "createdAt": "2020-01-02T03:04:05Z"}
	if diff := cmp.Diff(want, b.CSV.Annotations); diff != "" {
		t.Error(diff)
	}
	if got := b.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Annotations["port"]; got != "8080" {
		t.Errorf("the pod's annotation is %q", got)
	}
	if got := string(b.Manifests[1].JSON); !strings.Contains(got, `"aggregate":"true"`) {
		t.Errorf("the Role is %s", got)
	}
}

func TestEveryKindIsKept(t *testing.T) {
	b := read(t, put("manifests/other.yaml", "apiVersion: iam.example.com/v1\nkind: Role\nmetadata: {name: reader}\n---\napiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: x}"))
	var got []string
	for _, m := range b.Manifests {
		got = append(got, m.GVK.GroupKind().String())
	}
	want := []string{"CustomResourceDefinition.apiextensions.k8s.io", "DaemonSet.apps", "Role.iam.example.com", "Role.rbac.authorization.k8s.io"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSummary(t *testing.T) {
	s, err := summary(t,
		replace(annotationsPath, `channels.v1: "stable"`, `channels.v1: 4.10 , beta,,beta`),
		replace(annotationsPath, `default.v1: "stable"`, "default.v1: 4.10\n  certified: true"),
		annotate(`olm.properties: '[{"type": "olm.maxOpenShiftVersion", "value": 4.10}, {"type": "olm.package", "value": {}}]'`),
		replace(csvPath, "  customresourcedefinitions:\n", "  customresourcedefinitions:\n    required: [{name: dbs.db.io, kind: DB, version: v2}]\n"),
		replace(csvPath, "apiservicedefinitions: {}", "apiservicedefinitions: {owned: [{group: a.io, kind: A, version: v1}], required: [{group: b.io, kind: B, version: v1}]}"),
		put("manifests/unowned.yaml", "apiVersion: apiextensions.k8s.io/v1beta1\nkind: CustomResourceDefinition\nmetadata: {name: olds.old.io}\nspec: {group: old.io, names: {kind: Old}, version: v1alpha1}"),
		put("metadata/ci.yaml", "reviewers: [someone]"),
		put("metadata/any-name", `dependencies:
- {type: olm.package, value: {packageName: db, version: ">=v1.0.0 <v2.0.0-dev1"}}
- {type: olm.gvk, value: {version: v2, kind: DB, group: db.io}}
- {type: olm.label, value: {label: fast}}
- {type: olm.constraint, value: {cel: {rule: "true"}}}`),
		put("metadata/properties.yaml", "properties: [{type: size, value: {z: 1, a: 2}}]\ndependencies: [{type: olm.package, value: {packageName: web, versionRange: 1.x}}]"))
	must(t, err)
	if got, want := fmt.Sprint(s.Package, s.Channels, s.DefaultChannel), "app[4.10 beta]4.10"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	var got []string
	for _, p := range s.Properties {
		got = append(got, p.Type+" "+string(p.Value))
	}
	want := []string{
		`olm.constraint {"cel":{"rule":"true"}}`,
		`olm.gvk {"group":"a.io","kind":"A","version":"v1"}`,
		`olm.gvk {"group":"app.example.com","kind":"Widget","version":"v1"}`,
		`olm.gvk {"group":"old.io","kind":"Old","version":"v1alpha1"}`,
		`olm.gvk.required {"group":"b.io","kind":"B","version":"v1"}`,
		`olm.gvk.required {"group":"db.io","kind":"DB","version":"v2"}`,
		`olm.label.required {"label":"fast"}`,
		`olm.maxOpenShiftVersion 4.10`,
		`olm.package {"packageName":"app","version":"1.2.0"}`,
		`olm.package.required {"packageName":"db","versionRange":"\u003e=1.0.0 \u003c2.0.0-dev1"}`,
		`olm.package.required {"packageName":"web","versionRange":"1.x"}`,
		`size {"a":2,"z":1}`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatHasNoEffectIsAWarning(t *testing.T) {
	for want, change := range map[string]edit{
		"manifests/csv.yaml: a skipRange under spec":                            replace(csvPath, "\nspec:\n", "\nspec:\n  skipRange: <1.2.0\n"),
		`manifests/csv.yaml: the skipRange "<v1.2.0"`:                           annotate("olm.skipRange: <v1.2.0"),
		"manifests/role.yaml: Role reader is ignored, because manifests/x.yaml": put("manifests/x.yaml", role+"rules: []"),
		"manifests/more: a directory":                                           put("manifests/more/role.yaml", role),
	} {
		s, err := summary(t, change)
		must(t, err)
		if len(s.Warnings) != 1 || !s.Warnings[0].Warning || !strings.HasPrefix(s.Warnings[0].Error(), want) || s.SkipRange != "" {
			t.Errorf("got %v and the range %q, want %s", s.Warnings, s.SkipRange, want)
		}
	}
}

func TestFaultsNameTheFileAndTheCause(t *testing.T) {
	dependency := func(entry string) edit { return put(dependencyPath, "dependencies:\n- "+entry) }
	for want, change := range map[string]edit{
		"manifests: has no ClusterServiceVersion":                                                   remove(csvPath),
		"manifests/csv.yaml: owns the CRD widgets.app.example.com, which":                           remove(crdPath),
		`manifests/csv.yaml: owns version "v1" of the CRD`:                                          replace(crdPath, "name: v1", "name: v2"),
		"manifests/crd.yaml: the CRD widgets.app.example.com needs":                                 replace(crdPath, "group: app.example.com", "group: ''"),
		`manifests/csv.yaml: spec.version "latest" is not`:                                          replace(csvPath, "version: 1.2.0", "version: latest"),
		"manifests/csv.yaml: spec.version 1.2 is not":                                               replace(csvPath, "version: 1.2.0", "version: 1.2"),
		"manifests/csv.yaml: has no spec.version":                                                   replace(csvPath, "  version: 1.2.0\n", ""),
		"manifests/csv.yaml: annotation olm.properties: is not a list":                              annotate("olm.properties: '[{'"),
		"manifests/csv.yaml: annotation olm.properties: entry 1 (a): a value is nested deeper":      annotate(`olm.properties: '[{"type": "a", "value": ` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}]'"),
		"manifests/csv.yaml: is not a valid ClusterServiceVersion: unexpected string in spec.skips": replace(csvPath, "\nspec:\n", "\nspec:\n  skips: one\n"),
		"manifests/x.yaml: ClusterServiceVersion other is the second":                               put("manifests/x.yaml", "kind: ClusterServiceVersion\nmetadata: {name: other}"),
		"manifests/x.yaml: invalid YAML: line 2":                                                    put("manifests/x.yaml", "a: 1\n b: 2"),
		"manifests/x.yaml: object 2: is not a Kubernetes object":                                    put("manifests/x.yaml", role+"---\nhello"),
		"manifests/x.yaml: is not a Kubernetes object: it has no kind":                              put("manifests/x.yaml", "resources: []"),
		`manifests/x.yaml: the Service has the apiVersion ""`:                                       put("manifests/x.yaml", "kind: Service\nmetadata: {name: x}"),
		"manifests/x.yaml: the Service has no text in metadata.name":                                put("manifests/x.yaml", "kind: Service\napiVersion: v1"),
		"manifests/x.yaml: is larger than the limit of 16 MiB":                                      put("manifests/x.yaml", strings.Repeat(" ", manifest.MaxSize+1)),
		"metadata/annotations.yaml: the bundle names no package":                                    remove(annotationsPath),
		`metadata/annotations.yaml: the bundle's format is "plain+v0"`:                              replace(annotationsPath, "registry+v1", "plain+v0"),
		"metadata/more.yaml: sets " + packageAnnotation:                                             put("metadata/more.yaml", "annotations: {"+packageAnnotation+": other}"),
		"metadata/dependencies.yaml: invalid YAML: line 3":                                          dependency("type: olm.gvk\n    value: {}"),
		"metadata/dependencies.yaml: needs the key":                                                 put(dependencyPath, "- {type: olm.label, value: {label: x}}"),
		`metadata/dependencies.yaml: lacks the key "dependencies"`:                                  put(dependencyPath, "dependency: [{type: olm.label, value: {label: x}}]"),
		"metadata/dependencies.yaml: dependencies: is not a list":                                   put(dependencyPath, "dependencies: {type: olm.label}"),
		"metadata/dependencies.yaml: dependencies: entry 1 needs a type":                            dependency("{type: olm.package, packageName: db}"),
		"metadata/dependencies.yaml: dependencies: entry 1 (olm.pakage): the type":                  dependency("{type: olm.pakage, value: {}}"),
		"metadata/dependencies.yaml: dependencies: entry 1 (olm.gvk): the value":                    dependency("{type: olm.gvk, value: {kind: DB}}"),
		`metadata/dependencies.yaml: dependencies: entry 1 (olm.package): "new"`:                    dependency("{type: olm.package, value: {packageName: db, version: new}}"),
		"manifests: the bundle is larger than the limit of 64 MiB": func(_ *testing.T, s saved) {
			large := make([]byte, manifest.MaxSize)
			for i := range 5 {
				s[fmt.Sprint("manifests/", i)] = large
			}
		},
		"manifests: has 4099 files": func(_ *testing.T, s saved) {
			for i := range MaxFiles {
				s[fmt.Sprint("manifests/", i)] = nil
			}
		},
	} {
		_, err := summary(t, change)
		if f, ok := errors.AsType[*finding.Finding](err); !ok || !strings.HasPrefix(f.Error(), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}
