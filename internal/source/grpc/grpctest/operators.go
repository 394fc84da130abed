package grpctest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/fixture"
)

// Inline returns a registry that has the operators with their manifests, in the channel stable.
func Inline(tb testing.TB, operators ...fixture.Operator) *Registry {
	tb.Helper()
	encode := func(object any) string {
		data, err := json.Marshal(object)
		if err != nil {
			tb.Fatal(err)
		}
		return string(data)
	}
	r := &Registry{}
	for _, o := range operators {
		csv := o.CSV()
		m := &api.Bundle{
			PackageName: o.Package, ChannelName: "stable", CsvName: o.Name(), Version: o.Version, Replaces: csv.Spec.Replaces, Skips: csv.Spec.Skips,
			CsvJson: encode(csv), Object: []string{encode(csv), encode(o.CRD())},
			Properties: []*api.Property{{Type: "olm.gvk", Value: fmt.Sprintf(`{"group":%q,"kind":"Widget","version":"v1"}`, o.Group())}},
		}
		for _, pkg := range slices.Sorted(maps.Keys(o.Requires)) {
			m.Dependencies = append(m.Dependencies, &api.Dependency{Type: "olm.package", Value: fmt.Sprintf(`{"packageName":%q,"version":%q}`, pkg, o.Requires[pkg])})
		}
		r.Bundles = append(r.Bundles, m)
		if !slices.ContainsFunc(r.Packages, func(p *api.Package) bool { return p.Name == o.Package }) {
			r.Packages = append(r.Packages, &api.Package{Name: o.Package, DefaultChannelName: "stable"})
		}
	}
	return r
}
