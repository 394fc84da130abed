package apiserver

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/directory"
)

// BenchmarkList300 lists 300 small packages of five versions through the
// cluster's API server. It needs no corpus.
func BenchmarkList300(b *testing.B) {
	var all []fixture.Operator
	for i := range 300 {
		all = append(all, fixture.Chain(fmt.Sprint("package-", i), "1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0")...)
	}
	dir := b.TempDir()
	fixture.WriteFiles(b, dir, fixture.FileBased(b, nil, all...))
	benchmarkRequests(b, dir, "package-0")
}

// BenchmarkPackageManifests asks for the packages of the whole corpus through
// the cluster's API server, until the last byte is read.
func BenchmarkPackageManifests(b *testing.B) {
	benchmarkRequests(b, filepath.Join(fixture.Corpus(b, "bundles"), "operators"), "strimzi-kafka-operator")
}

func benchmarkRequests(b *testing.B, dir, pkg string) {
	snapshot, err := directory.Load(b.Context(), dir, b.TempDir())
	must(b, err)
	r := newRig(b)
	r.addCatalog(r.GlobalNamespace, "corpus", source.State{Snapshot: snapshot})
	r.start()
	for _, test := range []struct{ name, pkg, accept string }{
		{"list", "", "application/json"},
		{"table", "", "application/json;as=Table;v=v1;g=meta.k8s.io"},
		{"get", pkg, "application/json"},
		{"icon", pkg + "/icon", "*/*"},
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
