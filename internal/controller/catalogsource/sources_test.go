package catalogsource

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/sqlite/sqlitetest"
	"github.com/davit/davit/test/rig"
)

func polled(image, interval string) spec {
	return spec{SourceType: v1alpha1.SourceTypeGrpc, Image: image, UpdateStrategy: &v1alpha1.UpdateStrategy{RegistryPoll: &v1alpha1.RegistryPoll{RawInterval: interval}}}
}

func TestOlderFormats(t *testing.T) {
	w := newWorld(t)
	tag, down := registry(t)
	bundles := grpctest.Inline(t, one, two).Bundles
	bundles[1].BundlePath = imagetest.PushBundle(t, tag+"-bundle", two.Files(t))
	imagetest.Push(t, tag, imagetest.Image(t, map[string]string{sqlitetest.Label: "./database/index.db"},
		imagetest.Layer(t, map[string][]byte{"database/index.db": []byte("replaced above"), "bin/opm": nil}),
		imagetest.Layer(t, map[string][]byte{"database/index.db": sqlitetest.Database(t, bundles)})))
	w.add("sqlite", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag})
	w.ready("sqlite", "a.v1.0.0 a.v2.0.0")

	imagetest.Push(t, tag+"-lacking", imagetest.Image(t, map[string]string{sqlitetest.Label: "/index.db"}, imagetest.Layer(t, map[string][]byte{"other.db": nil})))
	w.add("lacking", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: tag + "-lacking"})
	w.failed("lacking", v1alpha1.CatalogSourceRegistryServerError, `lacks the database "/index.db"`, "")

	manifests := map[string][]byte{
		"manifests/a/a.package.yaml": []byte("{packageName: a, channels: [{name: stable, currentCSV: a.v1.0.0}]}"),
		"manifests/a/1.0.0/csv.yaml": fixture.YAML(t, one.CSV()), "manifests/a/1.0.0/crd.yaml": fixture.YAML(t, one.CRD()),
	}
	w.add("manifests", spec{
		SourceType: v1alpha1.SourceTypeGrpc, Image: imagetest.Push(t, tag+"-manifests", imagetest.Image(t, nil, imagetest.Layer(t, manifests))),
		GrpcPodConfig: &v1alpha1.GrpcPodConfig{ExtractContent: &v1alpha1.ExtractContentConfig{CatalogDir: "/manifests"}},
	})
	w.ready("manifests", "a.v1.0.0")
	fixture.WriteFiles(t, w.dir, manifests)
	w.add("directory", spec{SourceType: davit.SourceTypeDirectory})
	w.ready("directory", "a.v1.0.0")

	w.stop()
	down.Store(true)
	w.start()
	w.failed("sqlite", v1alpha1.CatalogSourceRegistryServerError, "501", "a.v1.0.0 a.v2.0.0")
}

func TestAddress(t *testing.T) {
	w := newWorld(t)
	address, stop := grpctest.Inline(t, one).ServeAt(t, "127.0.0.1:0")
	w.add("server", spec{SourceType: v1alpha1.SourceTypeGrpc, Address: address})
	s := w.ready("server", "a.v1.0.0").Status
	if service := s.RegistryServiceStatus; s.GRPCConnectionState.Address != address || service.Protocol != "grpc" || service.CreatedAt.IsZero() || service.Port != "" {
		t.Errorf("the status has %+v and %+v", s.GRPCConnectionState, service)
	}

	stop()
	w.failed("server", v1alpha1.CatalogSourceRegistryServerError, "connection refused", "a.v1.0.0")
	w.stop()
	w.start()
	w.awaitServed("server", "a.v1.0.0")
	grpctest.Inline(t, one, two).ServeAt(t, address)
	w.ready("server", "a.v1.0.0 a.v2.0.0")
	w.awaitOnDisk("server/*", 1)

	page := httptest.NewServer(http.NotFoundHandler())
	defer page.Close()
	w.add("page", spec{SourceType: v1alpha1.SourceTypeGrpc, Address: page.Listener.Addr().String()})
	w.failed("page", v1alpha1.CatalogSourceRegistryServerError, "ListBundles failed with the code Unavailable", "")

	w.stop()
	w.options.AllowLoopback = false
	w.start()
	w.failed("server", v1alpha1.CatalogSourceRegistryServerError, "loopback", "")
}

// watchedRegistry notes the methods of its requests, and can hang.
type watchedRegistry struct {
	tag   string
	hangs atomic.Bool

	mu      sync.Mutex
	methods []string
}

func newWatchedRegistry(t *testing.T) *watchedRegistry {
	r, images := &watchedRegistry{}, imagetest.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		r.methods = append(r.methods, req.Method)
		r.mu.Unlock()
		if r.hangs.Load() {
			<-req.Context().Done()
			return
		}
		images.ServeHTTP(w, req)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.tag = server.Listener.Addr().String() + "/catalog:latest"
	return r
}

func (r *watchedRegistry) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	methods := r.methods
	r.methods = nil
	return methods
}

func TestAnUnchangedPollIsOneHeadAndChangesOnlyItsTime(t *testing.T) {
	w := newWorld(t)
	r := newWatchedRegistry(t)
	imagetest.PushCatalog(t, r.tag, fileBased(t, one, ""))
	w.add("image", polled(r.tag, "1s"))
	first := w.ready("image", "a.v1.0.0")
	var puts atomic.Int64
	w.options.Sources.OnChange(func(types.NamespacedName) { puts.Add(1) })
	r.take()
	writes, last := w.writes.Load(), first
	for range 2 {
		last = rig.Await(w.Namespace, "image", func(cs *v1alpha1.CatalogSource) bool { return cs.ResourceVersion != last.ResourceVersion })
	}
	// More polls may have come since, and one may be under way.
	writes = w.writes.Load() - writes
	if methods := r.take(); !slices.Equal(slices.Compact(slices.Clone(methods)), []string{"HEAD"}) || int64(len(methods)) > writes+1 || writes > int64(len(methods))+1 {
		t.Errorf("%d writes came with the requests %v", writes, methods)
	}
	if last.Status.LatestImageRegistryPoll == nil || puts.Load() != 0 {
		t.Errorf("the poll's time is %v, and the content was replaced %d times", last.Status.LatestImageRegistryPoll, puts.Load())
	}
	last.Status.LatestImageRegistryPoll = first.Status.LatestImageRegistryPoll
	rig.Want(w.Namespace, "the rest of the status", last.Status, first.Status)

	imagetest.PushCatalog(t, r.tag, fileBased(t, two, ""))
	w.ready("image", "a.v2.0.0")
}

func TestARegistryThatHangsAfterARestart(t *testing.T) {
	w := newWorld(t)
	r := newWatchedRegistry(t)
	imagetest.PushCatalog(t, r.tag, fileBased(t, one, ""))
	w.add("image", spec{SourceType: v1alpha1.SourceTypeGrpc, Image: r.tag})
	w.ready("image", "a.v1.0.0")
	w.stop()
	r.hangs.Store(true)
	w.start()
	w.awaitServed("image", "a.v1.0.0")
	if problem := w.options.Sources.Get(w.key("image")).Problem; problem != nil {
		t.Errorf("the content came only after the pull had failed: %v", problem)
	}
}

func TestPollIntervals(t *testing.T) {
	for text, want := range map[string]string{"45m": "45m0s", "1ns": "1s", "": "15m0s bad", "45": "15m0s bad", "1d": "15m0s bad", "0s": "15m0s bad", "-1h": "15m0s bad"} {
		interval, fault := pollInterval(&v1alpha1.CatalogSource{Spec: polled("registry.invalid/a", text)})
		got := interval.String()
		if fault != nil {
			got += " bad"
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	cs := &v1alpha1.CatalogSource{Spec: spec{SourceType: v1alpha1.SourceTypeGrpc, Image: "registry.invalid/a"}}
	cs.Status.LatestImageRegistryPoll = new(metav1.Now())
	if s := nextStatus(cs, outcome{polled: time.Now()}, nil, metav1.Now()); s.LatestImageRegistryPoll != nil {
		t.Error("a source that is polled no more keeps the time of a poll")
	}
}

func TestTemplates(t *testing.T) {
	kube := version.MustParseGeneric("v1.33.4-gke.100+abc")
	for template, want := range map[string]string{
		"a:v{kube_major_version}.{kube_minor_version}.{kube_patch_version}": "a:v1.33.4 []",
		"a/{kube_minor_version}:{kube_minor_version}":                       "a/33:33 []",
		"a:{kube_minor_version}-{other}{}":                                  "a:33-{other}{} [{other} {}]",
	} {
		if f := fill(template, kube); fmt.Sprint(f.image, " ", f.unknown) != want {
			t.Errorf("%s gives %+v, want %s", template, f, want)
		}
	}

	w := newWorld(t)
	tag, _ := registry(t)
	imagetest.PushCatalog(t, tag+"-1", fileBased(t, one, ""))
	annotate := func(template string) func(*v1alpha1.CatalogSource) {
		return func(cs *v1alpha1.CatalogSource) {
			metav1.SetMetaDataAnnotation(&cs.ObjectMeta, davit.AnnotationImageTemplate, template)
		}
	}
	cs := &v1alpha1.CatalogSource{ObjectMeta: w.Meta("template"), Spec: spec{SourceType: v1alpha1.SourceTypeGrpc}}
	annotate(tag + "-{kube_major_version}")(cs)
	w.Create(cs)
	// The first status is that of the image: the source does not fail for lack of one meanwhile.
	if cs = w.await("template", davit.ConditionLoaded, ": "); strings.Contains(cs.Status.Message, "needs spec.image") {
		t.Error(cs.Status.Message)
	}
	w.ready("template", "a.v1.0.0")

	rig.Edit(w.Namespace, "template", annotate(tag+"-{distribution}"))
	w.await("template", davit.ConditionTemplatesHaveResolved, "False UnableToResolve", "{distribution}")
	rig.Want(w.Namespace, "the image", w.ready("template", "a.v1.0.0").Spec.Image, tag+"-1")
	rig.Edit(w.Namespace, "template", annotate(""))
	w.await("template", davit.ConditionResolvedImage, "absent")
}
