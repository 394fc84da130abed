package catalogsource

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/upload"
	"github.com/davit/davit/test/rig"
)

type spec = v1alpha1.CatalogSourceSpec

var (
	one = fixture.Operator{Package: "a", Version: "1.0.0"}
	two = fixture.Operator{Package: "a", Version: "2.0.0", Replaces: "1.0.0"}
)

// fileBased is a catalog of one bundle, which is inline if it has no image.
func fileBased(t testing.TB, o fixture.Operator, image string) map[string][]byte {
	properties := fmt.Sprintf(`{"type": "olm.package", "value": {"packageName": %q, "version": %q}}`, o.Package, o.Version)
	for _, object := range []any{o.CSV(), o.CRD()} {
		if data, _ := json.Marshal(fixture.YAML(t, object)); image == "" {
			properties += fmt.Sprintf(`, {"type": "olm.bundle.object", "value": {"data": %s}}`, data)
		}
	}
	return map[string][]byte{"catalog.json": fmt.Appendf(nil, `{"schema": "olm.package", "name": %[1]q}
{"schema": "olm.channel", "package": %[1]q, "name": "stable", "entries": [{"name": %[2]q}]}
{"schema": "olm.bundle", "package": %[1]q, "name": %[2]q, "image": %[3]q, "properties": [%[4]s]}`, o.Package, o.Name(), image, properties)}
}

// registry returns a tag on loopback, and a switch that makes its registry refuse all requests.
func registry(t *testing.T) (string, *atomic.Bool) {
	down, images := new(atomic.Bool), imagetest.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusNotImplemented)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/catalog:latest", down
}

func (w *world) pack(operators ...fixture.Operator) (spec, []*corev1.ConfigMap) {
	dir := w.TempDir()
	fixture.WriteTree(w.TB, dir, operators...)
	cs, chunks, err := upload.Pack(dir, w.Name, "upload")
	w.Must(err)
	return cs.Spec, chunks
}

// refresh returns once a load that began after the call has ended.
func (w *world) refresh(name, token string) {
	w.Helper()
	rig.Edit(w.Namespace, name, func(cs *v1alpha1.CatalogSource) {
		metav1.SetMetaDataAnnotation(&cs.ObjectMeta, "davit.dev/refresh", token)
	})
	w.await(name, "Refreshed", "True Refreshed: "+token)
}

func (w *world) awaitOnDisk(pattern string, want int) {
	w.Helper()
	sandboxtest.Eventually(w.TB, fmt.Sprintf("%d of %s in the cache", want, pattern), func() error {
		if got, _ := filepath.Glob(filepath.Join(w.options.CacheDir, "sources", "v1", w.Name, pattern)); len(got) != want {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

func TestDirectory(t *testing.T) {
	w := newWorld(t)
	w.add("directory", spec{SourceType: davit.SourceTypeDirectory})
	w.ready("directory", "")
	fixture.WriteTree(t, w.dir, one)
	w.ready("directory", "a.v1.0.0")

	broken := two
	broken.Manifests = map[string]string{"bad.yaml": "a: ["}
	fixture.WriteTree(t, w.dir, broken)
	w.await("directory", davit.ConditionContentDropped, "True", "a/2.0.0/manifests/bad.yaml")
	w.ready("directory", "a.v1.0.0")
	w.Must(os.Remove(filepath.Join(w.dir, "a/2.0.0/manifests/bad.yaml")))
	w.ready("directory", "a.v1.0.0 a.v2.0.0")
	w.await("directory", davit.ConditionContentDropped, "absent")

	away := filepath.Join(t.TempDir(), "away")
	w.Must(os.Rename(w.dir, away))
	w.failed("directory", v1alpha1.CatalogSourceRegistryServerError, "no such file", "a.v1.0.0 a.v2.0.0")
	w.Must(os.Rename(away, w.dir))
	w.ready("directory", "a.v1.0.0 a.v2.0.0")
}

func TestConfigMap(t *testing.T) {
	w := newWorld(t)
	w.add("map", spec{SourceType: v1alpha1.SourceTypeInternal, ConfigMap: "content"})
	w.failed("map", v1alpha1.CatalogSourceConfigMapError, "content: it does not exist", "")
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("content"), Data: map[string]string{"settings": "of something else"}})
	w.failed("map", v1alpha1.CatalogSourceConfigMapError, "lacks the key", "")
	if owners := rig.Get[corev1.ConfigMap](w.Namespace, "content").OwnerReferences; len(owners) > 0 {
		t.Errorf("a ConfigMap that is no catalog is owned by %v", owners)
	}

	for _, o := range []fixture.Operator{one, two} {
		rig.Edit(w.Namespace, "content", func(cm *corev1.ConfigMap) { cm.Data = fixture.ConfigMapData(t, o) })
		cs := w.ready("map", o.Name())
		cm := rig.Get[corev1.ConfigMap](w.Namespace, "content")
		if len(cm.OwnerReferences) != 1 || cm.OwnerReferences[0].UID != cs.UID {
			t.Errorf("the ConfigMap is owned by %v", cm.OwnerReferences)
		}
		rig.Await(w.Namespace, "map", func(cs *v1alpha1.CatalogSource) bool { return cs.Status.ConfigMapResource.IsAMatch(&cm.ObjectMeta) })
	}
	w.await("map", davit.ConditionContentWarnings, "True", `replaces "a.v1.0.0"`)

	rig.Edit(w.Namespace, "content", func(cm *corev1.ConfigMap) { cm.Data["packages"] = "[" })
	w.failed("map", v1alpha1.CatalogSourceConfigMapError, `key "packages"`, "a.v2.0.0")
	w.stop()
	w.start()
	w.awaitServed("map", "a.v2.0.0")
}

func TestUpload(t *testing.T) {
	w := newWorld(t)
	first, chunks := w.pack(one)
	w.add("upload", first)
	cs := w.await("upload", davit.ConditionLoaded, "Unknown UploadIncomplete", chunks[0].Name)
	if state := cs.Status.GRPCConnectionState.LastObservedState; state != "CONNECTING" {
		t.Errorf("an incomplete upload is %s", state)
	}
	w.Create(chunks[0])
	w.ready("upload", "a.v1.0.0")

	w.Delete(chunks[0])
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta(chunks[0].Name)})
	w.failed("upload", v1alpha1.CatalogSourceConfigMapError, "damaged", "a.v1.0.0")
	w.stop()
	w.start()
	w.awaitServed("upload", "a.v1.0.0")

	second, chunks := w.pack(one, two)
	w.Create(chunks[0])
	rig.Edit(w.Namespace, "upload", func(cs *v1alpha1.CatalogSource) { cs.Spec = second })
	w.ready("upload", "a.v1.0.0 a.v2.0.0")
	w.awaitOnDisk("upload/*", 1)
}

func TestImage(t *testing.T) {
	w := newWorld(t)
	tag, down := registry(t)
	w.add("image", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag})
	w.failed("image", v1alpha1.CatalogSourceRegistryServerError, "404", "")
	imagetest.PushCatalog(t, tag, fileBased(t, one, ""))
	w.ready("image", "a.v1.0.0")

	imagetest.PushCatalog(t, tag, fileBased(t, two, imagetest.PushBundle(t, tag+"-bundle", two.Files(t))))
	w.refresh("image", "1")
	if got := w.served("image"); got != "a.v2.0.0" {
		t.Errorf("once refreshed, it serves %q", got)
	}
	w.ready("image", "a.v2.0.0")

	down.Store(true)
	w.refresh("image", "2")
	w.refresh("image", "3")
	w.failed("image", v1alpha1.CatalogSourceRegistryServerError, "501", "a.v2.0.0")
	w.stop()
	w.start()
	w.awaitServed("image", "a.v2.0.0")
	down.Store(false)
	w.ready("image", "a.v2.0.0")

	rig.Edit(w.Namespace, "image", func(cs *v1alpha1.CatalogSource) { cs.Spec.Image = tag + "-absent" })
	w.failed("image", v1alpha1.CatalogSourceRegistryServerError, "404", "")
}

func TestTheCacheIsNoWayRoundAForbiddenRegistry(t *testing.T) {
	w := newWorld(t)
	tag, _ := registry(t)
	imagetest.PushCatalog(t, tag, fileBased(t, one, ""))
	w.add("image", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag})
	w.ready("image", "a.v1.0.0")
	w.stop()
	w.options.AllowLoopback = false
	w.start()
	w.failed("image", v1alpha1.CatalogSourceRegistryServerError, "loopback", "")
}

func TestSpecsThatAreRefusedOrPartlyIgnored(t *testing.T) {
	w := newWorld(t)
	tag, _ := registry(t)
	imagetest.PushCatalog(t, tag, fileBased(t, one, ""))
	for name, c := range map[string]struct {
		spec spec
		want string
	}{
		"type":      {spec{SourceType: "http"}, `"http" is unknown`},
		"no-image":  {spec{SourceType: v1alpha1.SourceTypeGrpc}, "needs spec.image"},
		"address":   {spec{SourceType: v1alpha1.SourceTypeGrpc, Address: "unix:///catalog"}, "is not HOST:PORT"},
		"no-map":    {spec{SourceType: v1alpha1.SourceTypeConfigmap}, "not the name of a ConfigMap"},
		"no-upload": {spec{SourceType: davit.SourceTypeUpload, ConfigMap: "x"}, "does not name an upload"},
		"no-flag":   {spec{SourceType: davit.SourceTypeDirectory}, "--catalog"},
	} {
		w.add(name, c.spec)
		w.failed(name, v1alpha1.CatalogSourceSpecInvalidError, c.want, "")
	}

	w.add("both", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag, Address: grpctest.Inline(t, two).Serve(t)})
	w.ready("both", "a.v2.0.0")
	w.await("both", davit.ConditionSpecIgnored, "True", "spec.image is not read")
}

func TestASpecThatOnlyTheCRDAdmits(t *testing.T) {
	w := newWorld(t)
	w.stop()
	var err error
	w.newInformer, err = cluster.TolerantInformers(sandbox.Config, cluster.NewScheme())
	w.Must(err)
	w.start()
	cs := &unstructured.Unstructured{}
	w.Must(cs.UnmarshalJSON([]byte(`{"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": {"name": "odd"},
		"spec": {"sourceType": "grpc", "grpcPodConfig": {"memoryTarget": "1e1.5"}}}`)))
	cs.SetNamespace(w.Name)
	w.Create(cs)
	sandboxtest.Eventually(t, "the cause in the status", func() error {
		w.Must(w.Client.Get(t.Context(), w.key("odd"), cs))
		if status := fmt.Sprint(cs.Object["status"]); !strings.Contains(status, "the spec cannot be read") || !strings.Contains(status, "SpecInvalidError") {
			return fmt.Errorf("it is %s", status)
		}
		return nil
	})
}

func TestDeletion(t *testing.T) {
	w := newWorld(t)
	content, chunks := w.pack(one)
	w.Create(chunks[0])
	for _, name := range []string{"now", "while-down"} {
		w.add(name, content)
		w.ready(name, "a.v1.0.0")
	}
	w.awaitOnDisk("*", 2)
	w.Delete(&v1alpha1.CatalogSource{ObjectMeta: w.Meta("now")})
	w.awaitServed("now", "")
	w.awaitOnDisk("*", 1)

	w.stop()
	w.Delete(&v1alpha1.CatalogSource{ObjectMeta: w.Meta("while-down")})
	w.start()
	w.awaitOnDisk("*", 0)
}

func TestNoWritesAtRestOrOnRestart(t *testing.T) {
	w := newWorld(t)
	tag, _ := registry(t)
	imagetest.PushCatalog(t, tag, fileBased(t, one, ""))
	fixture.WriteTree(t, w.dir, one, fixture.Operator{Package: "b", Version: "1.0.0", Manifests: map[string]string{"bad.yaml": "a: ["}})
	uploaded, chunks := w.pack(one)
	w.Create(chunks[0])
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("content"), Data: fixture.ConfigMapData(t, one)})
	sound := map[string]spec{
		"directory": {SourceType: davit.SourceTypeDirectory},
		"upload":    uploaded,
		"address":   {SourceType: v1alpha1.SourceTypeGrpc, Address: grpctest.Inline(t, one).Serve(t)},
		"map":       {SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "content"},
		"image":     {SourceType: v1alpha1.SourceTypeGrpc, Image: tag, Secrets: []string{"pull"}},
	}
	for name, s := range sound {
		w.add(name, s)
		w.ready(name, "a.v1.0.0")
	}
	w.refresh("image", "1")
	w.add("failing", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag + "-absent"})
	w.failed("failing", v1alpha1.CatalogSourceRegistryServerError, "404", "")

	// One worker writes statuses in order, so a new source's comes after all that were due.
	expectNone := func(marker string, before int64) {
		w.add("marker-"+marker, spec{SourceType: "marker"})
		w.await("marker-"+marker, davit.ConditionLoaded, "False")
		if n := w.writes.Load() - before; n != 0 {
			t.Errorf("%d writes %s", n, marker)
		}
	}
	before := w.writes.Load()
	for name := range sound {
		rig.Edit(w.Namespace, name, func(cs *v1alpha1.CatalogSource) { cs.Labels = map[string]string{"touched": "yes"} })
	}
	expectNone("at-rest", before)

	w.stop()
	before = w.writes.Load()
	w.options.CacheDir = t.TempDir()
	w.start()
	sandboxtest.Eventually(t, "every load to end", func() error {
		if n := len(w.options.Sources.All()); n != len(sound)+2 {
			return fmt.Errorf("%d have", n)
		}
		return nil
	})
	expectNone("on-restart", before)
}

func TestStatusTakesOverFromOLMAndFitsItsCRD(t *testing.T) {
	c := &catalog.Catalog{}
	for range 1000 {
		c.Problems = append(c.Problems, catalog.Problem{Finding: finding.New(finding.CatalogFileInvalid, "file\x1b\n", "%s", strings.Repeat("x", 100))})
	}
	cs := &v1alpha1.CatalogSource{Status: v1alpha1.CatalogSourceStatus{
		RegistryServiceStatus: &v1alpha1.RegistryServiceStatus{ServiceName: "old"},
		GRPCConnectionState:   &v1alpha1.GRPCConnectionState{Address: "old:50051", LastObservedState: "READY"},
	}}
	s := nextStatus(cs, outcome{State: source.State{Snapshot: &source.Snapshot{Catalog: c}}}, nil, metav1.Now())
	if s.RegistryServiceStatus != nil || s.GRPCConnectionState.Address != "" {
		t.Errorf("OLM's Service is still in %+v", s)
	}
	message := meta.FindStatusCondition(s.Conditions, davit.ConditionContentDropped).Message
	rest := fmt.Sprintf("\nand %d more", 1000-strings.Count(message, "\n"))
	if len(message) > 32<<10 || !strings.HasSuffix(message, rest) || strings.Contains(message, "\x1b") {
		t.Errorf("the message is %q", message)
	}
}
