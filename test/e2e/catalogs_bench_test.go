package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

// imageSource returns a source, not yet created, for a new image with five versions of a package.
func imageSource(n *rig.Namespace, registry, pkg string) *v1alpha1.CatalogSource {
	image := registry + "/" + pkg + ":latest"
	imagetest.PushCatalog(n.TB, image, fixture.FileBased(n.TB, nil, fixture.Chain(pkg, "1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0")...))
	return &v1alpha1.CatalogSource{ObjectMeta: n.Meta("image"), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: image}}
}

// BenchmarkCatalogImageReady times a CatalogSource from its creation to READY, with a registry on loopback.
func BenchmarkCatalogImageReady(b *testing.B) {
	registry := imagetest.Registry(b)
	measure(b, func(round int) (timed, settle func()) {
		n := shared.Namespace(b)
		cs := imageSource(n, registry, fmt.Sprint("ready-", round))
		done := watchFor(n, &v1alpha1.CatalogSourceList{}, func(cs *v1alpha1.CatalogSource) bool {
			return cs.Status.GRPCConnectionState != nil && cs.Status.GRPCConnectionState.LastObservedState == davit.StateReady
		})
		return func() { n.Create(cs); done() }, func() {}
	})
}

// BenchmarkUnchangedPoll counts what a poll costs while an operator from the
// catalog is installed. Its time is only the interval.
func BenchmarkUnchangedPoll(b *testing.B) {
	var requests atomic.Int64
	images := imagetest.Handler()
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		images.ServeHTTP(w, r)
	}))
	defer registry.Close()
	rounds++
	n, pkg := benchTenant(b), fmt.Sprint("polled-", rounds)
	cs := imageSource(n, registry.Listener.Addr().String(), pkg)
	cs.Spec.UpdateStrategy = &v1alpha1.UpdateStrategy{RegistryPoll: &v1alpha1.RegistryPoll{RawInterval: "1s"}}
	n.Create(cs)
	defer n.Delete(cs)
	n.Catalog, n.CatalogNamespace = cs.Name, n.Name
	n.Subscribe(pkg)
	awaitIndex(n, n.AwaitLatest(pkg, pkg+".v1.4.0"))

	awaitPoll := func() {
		last := rig.Get[v1alpha1.CatalogSource](n, cs.Name).Status.LatestImageRegistryPoll
		watchFor(n, &v1alpha1.CatalogSourceList{}, func(cs *v1alpha1.CatalogSource) bool { return !cs.Status.LatestImageRegistryPoll.Equal(last) })()
	}
	awaitPoll()
	mark, before := shared.Writes.Mark(), requests.Load()
	for b.Loop() {
		awaitPoll()
	}
	b.ReportMetric(float64(requests.Load()-before)/float64(b.N), "registry-requests/op")
	b.ReportMetric(float64(len(shared.Writes.Since(mark)))/float64(b.N), "writes/op")
}
