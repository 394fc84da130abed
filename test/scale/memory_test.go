package scale

import (
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// rest is how long the manager is left alone before it is measured.
const rest = time.Minute

// BenchmarkMemory reports the memory of the manager's process at rest, with one catalog.
func BenchmarkMemory(b *testing.B) {
	b.Run("Idle", func(b *testing.B) {
		dir := b.TempDir()
		fixture.WriteTree(b, dir, fixture.Operator{Package: "small", Version: "1.0.0"})
		measureMemory(b, dir)
	})
	b.Run("AllBundles", func(b *testing.B) { measureMemory(b, fixture.Corpus(b, "bundles")) })
}

func measureMemory(b *testing.B, catalog string) {
	h, err := host.New()
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := h.Close(); err != nil {
			b.Error(err)
		}
	})
	c, err := rig.NewClient(h.Config)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		manager := h.StartProcess(b, "--catalog", "measured="+catalog, "--listen", "127.0.0.1:0", "--advertise", "localhost", "--leader-elect")
		// A cold index of all bundles may outlast the patience of sandboxtest.Eventually.
		source := &v1alpha1.CatalogSource{}
		for !meta.IsStatusConditionTrue(source.Status.Conditions, davit.ConditionLoaded) {
			time.Sleep(time.Second)
			if err := c.Get(b.Context(), client.ObjectKey{Namespace: rig.Global, Name: "measured"}, source); err != nil || source.Status.Reason != "" {
				b.Fatal("loading the catalog: ", err, source.Status.Message)
			}
		}
		b.Log(meta.FindStatusCondition(source.Status.Conditions, davit.ConditionLoaded).Message)
		time.Sleep(rest)
		b.ReportMetric(manager.Memory("VmRSS"), "resident-MiB")
		b.ReportMetric(manager.Memory("RssAnon"), "anonymous-MiB")
		b.ReportMetric(manager.Memory("VmHWM"), "peak-MiB")
		b.ReportMetric(manager.Metrics().Sum("go_gc_heap_live_bytes", "")/mib, "live-heap-MiB")
		manager.Stop()
	}
	b.ReportMetric(0, "ns/op")
}
