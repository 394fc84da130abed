package apiserver

import (
	"path/filepath"
	"testing"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/directory"
)

// BenchmarkPackageManifests asks for the packages of the whole corpus through
// the cluster's API server, until the last byte is read.
func BenchmarkPackageManifests(b *testing.B) {
	snapshot, err := directory.Load(b.Context(), filepath.Join(fixture.Corpus(b, "bundles"), "operators"), b.TempDir())
	must(b, err)
	r := newRig(b)
	r.addCatalog(r.GlobalNamespace, "corpus", source.State{Snapshot: snapshot})
	r.start()
	for _, test := range []struct{ name, pkg, accept string }{
		{"list", "", "application/json"},
		{"table", "", "application/json;as=Table;v=v1;g=meta.k8s.io"},
		{"get", "strimzi-kafka-operator", "application/json"},
	} {
		b.Run(test.name, func(b *testing.B) {
			c := api(sandbox.Config).RESTClient()
			b.ReportAllocs()
			var body []byte
			for b.Loop() {
				body, err = c.Get().AbsPath(packagesPath("default"), test.pkg).SetHeader("Accept", test.accept).DoRaw(b.Context())
				must(b, err)
			}
			b.ReportMetric(float64(len(body)), "body-bytes")
			b.ReportMetric(float64(len(snapshot.Catalog.Packages)), "packages")
		})
	}
}
