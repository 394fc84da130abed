package configmap_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/configmap"
)

const (
	crds     = "customResourceDefinitions"
	csvs     = "clusterServiceVersions"
	packages = "packages"
)

// sample has the chain 1, 2, 4 of package a, where 4 skips 3, and a package b.
func sample(t *testing.T) *corev1.ConfigMap {
	t.Helper()
	a := func(version, replaces string) *v1alpha1.ClusterServiceVersion {
		return fixture.Operator{Package: "a", Version: version, Replaces: replaces}.CSV()
	}
	b, head := fixture.Operator{Package: "b", Version: "1.0.0"}, a("4.0.0", "2.0.0")
	head.Spec.Skips = []string{"a.v3.0.0", "a.v0.1.0"}
	head.Annotations = map[string]string{v1alpha1.SkipRangeAnnotationKey: "<4.0.0"}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "cm"}, Data: map[string]string{
		crds: string(fixture.YAML(t, []*apiextensionsv1.CustomResourceDefinition{fixture.Operator{Package: "a"}.CRD(), b.CRD()})),
		csvs: string(fixture.YAML(t, []*v1alpha1.ClusterServiceVersion{a("1.0.0", ""), a("2.0.0", "1.0.0"), a("3.0.0", "2.0.0"), head, b.CSV()})),
		packages: `- packageName: a
  defaultChannel: stable
  channels:
  - {name: stable, currentCSV: a.v4.0.0}
  - {name: old, currentCSV: a.v1.0.0}
- packageName: b
  channels: [{name: beta, currentCSV: b.v1.0.0}]
`,
	}}
}

const sound = "a/old:1 a/stable:4,2,1 b/beta:1"

func load(t *testing.T, cm *corev1.ConfigMap) *source.Snapshot {
	t.Helper()
	s, err := configmap.Load(cm)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// orders gives the major versions in each channel's order.
func orders(s *source.Snapshot) string {
	var channels []string
	for _, p := range s.Catalog.Packages {
		for _, c := range p.Channels {
			var majors []string
			for _, e := range c.Order {
				majors = append(majors, fmt.Sprint(e.Bundle.Version.Major))
			}
			channels = append(channels, p.Name+"/"+c.Name+":"+strings.Join(majors, ","))
		}
	}
	return strings.Join(channels, " ")
}

func TestLoad(t *testing.T) {
	s := load(t, sample(t))
	if got := orders(s); got != sound || len(s.Catalog.Problems) > 0 {
		t.Fatalf("got %s with problems %v", got, s.Catalog.Problems)
	}
	a := s.Catalog.Package("a")
	first := a.Bundle("a.v1.0.0")
	if a.DefaultChannel != "stable" || a.Channel("stable").Entry("a.v3.0.0") == nil || !a.Channel("stable").Head().InSkipRange(first.Version) {
		t.Errorf("got %+v", a)
	}
	properties, err := json.Marshal(first.Properties)
	if want := `[{"type":"olm.gvk","value":{"group":"a.example.com","kind":"Widget","version":"v1"}},` +
		`{"type":"olm.package","value":{"packageName":"a","version":"1.0.0"}}]`; string(properties) != want {
		t.Errorf("got properties %s (%v)", properties, err)
	}
	b, err := s.Content.Bundle(t.Context(), first)
	if err != nil {
		t.Fatal(err)
	}
	if len(b.Manifests) != 1 || b.Manifests[0].Name != "widgets.a.example.com" || !strings.Contains(string(b.Manifests[0].JSON), "openAPIV3Schema") {
		t.Errorf("got manifests %s, want the whole CRD of a", b.Manifests)
	}
	if diff := cmp.Diff(fixture.Operator{Package: "a", Version: "1.0.0"}.CSV(), b.CSV); diff != "" {
		t.Error(diff)
	}
	if d, err := s.Content.Describe(first); err != nil || d.CSV.Spec.DisplayName != "a" || !slices.Equal(d.RelatedImages, []string{"registry.invalid/a:v1.0.0"}) {
		t.Errorf("described as %+v (%v)", d, err)
	}
}

func TestBrokenPartsAreDroppedAlone(t *testing.T) {
	otherB := fixture.Operator{Package: "b", Version: "1.0.0",
		EditCSV: func(csv *v1alpha1.ClusterServiceVersion) { csv.Spec.DisplayName = "other" },
		EditCRD: func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Scope = apiextensionsv1.ClusterScoped },
	}
	nextB := otherB.CRD()
	nextB.Spec.Versions[0].Name = "v2"
	const onlyA = "a/old:1 a/stable:4,2,1"
	for _, c := range []struct {
		// Without old, new is appended.
		name, key, old, new, orders, problem string
	}{
		{"CSV in a chain", csvs, "version: 2.0.0", "version: two", "a/old:1 a/stable:4,1 b/beta:1",
			`a//a.v2.0.0 ConfigMap ns/cm, clusterServiceVersions item 2: bundle "a.v2.0.0" is dropped: spec.version "two"`},
		{"head without a version", csvs, "    version: 4.0.0\n", "", "a/old:1 a/stable:2,1 b/beta:1", "no spec.version"},
		{"absent replaces", csvs, "replaces: a.v1.0.0", "replaces: gone", "a/old:1 a/stable:4,2 b/beta:1", `replaces "gone", which is not in`},
		{"cycle", csvs, "replaces: a.v1.0.0", "replaces: a.v4.0.0", "a/old:1 b/beta:1", "cycle"},
		{"nameless CSV", csvs, "", "- 7\n", sound, "item 6: is left out"},
		{"CSV twice", csvs, "", string(fixture.YAML(t, []*v1alpha1.ClusterServiceVersion{otherB.CSV()})), onlyA, "item 6: has the same name"},
		{"absent CRD", crds, "name: widgets.b.example.com", "name: other", onlyA, "CRD widgets.b.example.com, which is not in"},
		{"CRD twice", crds, "", string(fixture.YAML(t, []*apiextensionsv1.CustomResourceDefinition{otherB.CRD()})), onlyA, "twice"},
		{"CRD once for each version", crds, "", string(fixture.YAML(t, []*apiextensionsv1.CustomResourceDefinition{nextB})), sound, ""},
		{"no CRD", crds, "", "- {kind: Secret}\n", sound, "item 3: is left out"},
		{"absent head", packages, "currentCSV: a.v1.0.0", "currentCSV: gone", "a/stable:4,2,1 b/beta:1", `a/old/ ConfigMap ns/cm, packages item 1: channel "old"`},
		{"unquoted channel", packages, "name: old", "name: 4.10", "a/stable:4,2,1 b/beta:1", "put it in quotes"},
		{"nameless package", packages, "packageName: b", "name: b", onlyA, "no packageName"},
		{"unused CSV", packages, "currentCSV: a.v4.0.0", "currentCSV: a.v3.0.0", "a/old:1 a/stable:3,2,1 b/beta:1", `"a.v4.0.0" is dropped: no channel`},
	} {
		t.Run(c.name, func(t *testing.T) {
			cm := sample(t)
			if c.old == "" {
				cm.Data[c.key] += c.new
			} else {
				cm.Data[c.key] = strings.Replace(cm.Data[c.key], c.old, c.new, 1)
			}
			s := load(t, cm)
			var problems string
			for _, p := range s.Catalog.Problems {
				problems += fmt.Sprintf("%s/%s/%s %v\n", p.Package, p.Channel, p.Bundle, p.Finding)
			}
			if got := orders(s); got != c.orders || !strings.Contains(problems, c.problem) || c.problem == "" && problems != "" {
				t.Errorf("got %s, want %s and %q among:\n%s", got, c.orders, c.problem, problems)
			}
		})
	}
}

func TestKeys(t *testing.T) {
	for _, key := range []string{crds, csvs, packages} {
		cm := sample(t)
		cm.BinaryData = map[string][]byte{key: []byte("\ufeff# comment\r\n---\r\n" + strings.ReplaceAll(cm.Data[key], "\n", "\r\n"))}
		delete(cm.Data, key)
		if got := orders(load(t, cm)); got != sound {
			t.Errorf("with %s saved on Windows: got %s", key, got)
		}
		cm.BinaryData = nil
		if _, err := configmap.Load(cm); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("ConfigMap ns/cm: lacks the key %q", key)) {
			t.Errorf("without %s: got %v", key, err)
		}
		cm.Data[key] = "- ["
		if _, err := configmap.Load(cm); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("key %q: invalid YAML", key)) {
			t.Errorf("with %s broken: got %v", key, err)
		}
	}
	if s := load(t, &corev1.ConfigMap{Data: map[string]string{crds: "", csvs: "[]", packages: "null"}}); len(s.Catalog.Packages)+len(s.Catalog.Problems) > 0 {
		t.Errorf("empty lists gave %+v", s.Catalog)
	}
}

func TestExpansionIsBounded(t *testing.T) {
	const skip = "    - a.v3.0.0\n"
	long := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct{ pkg, skips string }{
		"many edges":   {"a", strings.Repeat(skip, 1000)},
		"long edge":    {"a", "    - " + long + "\n"},
		"long package": {long, skip},
	} {
		cm := sample(t)
		cm.Data[csvs] = strings.Replace(cm.Data[csvs], skip, c.skips, 1)
		cm.Data[packages] = "- packageName: " + c.pkg + "\n  channels:\n" + strings.Repeat("  - {name: c, currentCSV: a.v4.0.0}\n", 1000)
		if _, err := configmap.Load(cm); err == nil || finding.From(err, "", "").Code != finding.CatalogLimitExceeded {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
