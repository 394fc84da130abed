package configmap_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/configmap"
)

// A ConfigMap is refused by its name, or each bundle that it offers can be read.
func FuzzLoad(f *testing.F) {
	data := fixture.ConfigMapData(f, fixture.Chain("app", "1.0.0", "1.1.0")...)
	keys := slices.Sorted(maps.Keys(data))
	for i, key := range keys {
		f.Add(uint8(i), uint8(0), []byte(data[key]))
		f.Add(uint8(i), uint8(3), []byte("[null, {name: a}]"))
	}
	f.Fuzz(func(t *testing.T, which, line uint8, value []byte) {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "catalog"}, Data: maps.Clone(data)}
		key := keys[int(which)%len(keys)]
		cm.Data[key] = string(fixture.Graft([]byte(data[key]), line, value))
		s, err := configmap.Load(cm)
		if err != nil {
			if !strings.Contains(err.Error(), "ConfigMap ns/catalog") {
				t.Fatal(err)
			}
			return
		}
		for _, p := range s.Catalog.Packages {
			for _, b := range p.Bundles {
				if read, err := s.Content.Bundle(t.Context(), b); err != nil || read.CSV.Name != b.Name {
					t.Fatalf("%s: %v", b.Name, err)
				}
			}
		}
	})
}
