package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/sqlite/sqlitetest"
	"github.com/davit/davit/test/rig"
)

type (
	catalogSource = v1alpha1.CatalogSource
	catalogSpec   = v1alpha1.CatalogSourceSpec
)

// catalogTag names an image of the namespace's own, and skips the test without a registry.
func catalogTag(n *rig.Namespace, tag string) string {
	n.Helper()
	if *registry == "" {
		n.Skip("needs -registry")
	}
	return fmt.Sprintf("%s/%s/catalog:%s", *registry, n.Name, tag)
}

// pushCatalogImage pushes the operators' bundles and a catalog of them, and returns its tag.
func pushCatalogImage(t *testing.T, n *rig.Namespace, tag string, operators ...fixture.Operator) string {
	t.Helper()
	pushBundlesOf(t, operators...)
	imagetest.PushCatalog(t, catalogTag(n, tag), fixture.FileBased(t, func(o fixture.Operator) string { return bundleImageOf(t, o) }, operators...))
	return catalogTag(n, tag)
}

func imageSpec(image string) catalogSpec {
	return catalogSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: image}
}

func pollingSpec(image, interval string) catalogSpec {
	spec := imageSpec(image)
	spec.UpdateStrategy = &v1alpha1.UpdateStrategy{RegistryPoll: &v1alpha1.RegistryPoll{RawInterval: interval}}
	return spec
}

func catalogIsReady(cs *catalogSource) bool {
	return cs.Status.GRPCConnectionState != nil && cs.Status.GRPCConnectionState.LastObservedState == "READY"
}

// addCatalog creates the namespace's catalog, and returns it once it is READY.
func addCatalog(n *rig.Namespace, spec catalogSpec) *catalogSource {
	n.Helper()
	n.Create(&catalogSource{ObjectMeta: n.Meta(n.Catalog), Spec: spec})
	return rig.Await(n, n.Catalog, catalogIsReady)
}

func addConfigMapCatalog(n *rig.Namespace, chain ...fixture.Operator) {
	n.Helper()
	n.Create(&corev1.ConfigMap{ObjectMeta: n.Meta("content"), Data: fixture.ConfigMapData(n.TB, chain...)})
	addCatalog(n, catalogSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "content"})
}

// awaitConfigMapReference returns once the catalog's status names its ConfigMap as that is now.
func awaitConfigMapReference(n *rig.Namespace) {
	n.Helper()
	rig.Await(n, n.Catalog, func(cs *catalogSource) bool {
		return cs.Status.ConfigMapResource != nil && cs.Status.ConfigMapResource.IsAMatch(&rig.Get[corev1.ConfigMap](n, "content").ObjectMeta)
	})
}

// addGlobalCatalog is for tests that are not parallel, since every namespace sees it.
func addGlobalCatalog(n *rig.Namespace, spec catalogSpec) *rig.Namespace {
	n.Helper()
	global := &rig.Namespace{TB: n.TB, Client: admin, Name: rig.Global, Catalog: n.Name}
	cs := &catalogSource{ObjectMeta: global.Meta(global.Catalog), Spec: spec}
	global.Create(cs)
	n.Cleanup(func() { n.Must(admin.Delete(context.Background(), cs)) })
	return global
}

func subscribeAndAwait(n *rig.Namespace, o fixture.Operator) {
	n.Helper()
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
}

// No Service stands behind the source, so it reports no address.
func Test1_ImageSourceIsReady(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "ready")
	status := addCatalog(n, imageSpec(pushCatalogImage(t, n, "latest", o))).Status
	rig.Want(n, "the address, reason and message", status.GRPCConnectionState.Address+string(status.Reason)+status.Message, "")
	rig.Want(n, "registryService", status.RegistryServiceStatus, nil)
	subscribeAndAwait(n, o)
}

func TestSQLiteImageInstallsAndUpgrades(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "sqlite", "1.0.0", "1.1.0")
	pushBundlesOf(t, v[1])
	bundles := grpctest.Inline(t, v...).Bundles
	bundles[1].BundlePath = bundleImageOf(t, v[1])
	addCatalog(n, imageSpec(imagetest.Push(t, catalogTag(n, "latest"), imagetest.Image(t, map[string]string{sqlitetest.Label: "/database/index.db"},
		imagetest.Layer(t, map[string][]byte{"database/index.db": sqlitetest.Database(t, bundles)})))))
	n.Subscribe(v[0].Package, rig.Starting(v[0].Name()))
	n.AwaitLatest(v[0].Package, v[1].Name())
	rig.Want(n, "spec.replaces", rig.Get[csv](n, v[1].Name()).Spec.Replaces, v[0].Name())
}

func Test2_AnotherAddressUpgrades(t *testing.T) {
	if sandbox == nil {
		t.Skip("needs a manager that reaches this machine's loopback")
	}
	t.Parallel()
	n := tenant(t)
	v := versions(n, "served", "1.0.0", "1.1.0")
	addCatalog(n, catalogSpec{SourceType: v1alpha1.SourceTypeGrpc, Address: grpctest.Inline(t, v[0]).Serve(t)})
	subscribeAndAwait(n, v[0])

	newer := grpctest.Inline(t, v...)
	pushBundlesOf(t, v[1])
	newer.Bundles[1].BundlePath = bundleImageOf(t, v[1])
	address := newer.Serve(t)
	rig.Edit(n, n.Catalog, func(cs *catalogSource) { cs.Spec.Address = address })
	n.AwaitLatest(v[0].Package, v[1].Name())
	rig.Await(n, n.Catalog, func(cs *catalogSource) bool {
		return catalogIsReady(cs) && cs.Status.GRPCConnectionState.Address == address
	})
}

func Test3_ConfigMapSourceAfterARestart(t *testing.T) {
	if sandbox == nil {
		t.Skip("needs to restart the manager")
	}
	n := tenant(t)
	v := versions(n, "restarted", "1.0.0", "1.1.0")
	addConfigMapCatalog(n, v[0])
	n.Must(sandbox.StopManager())
	// Only a new load can know of this version.
	rig.Edit(n, "content", func(cm *corev1.ConfigMap) { cm.Data = fixture.ConfigMapData(t, v...) })
	sandbox.StartManager()
	subscribeAndAwait(n, v[1])
}

func Test4_5_EditingAndReplacingTheConfigMap(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "mapped", "1.0.0", "1.1.0", "1.2.0")
	addConfigMapCatalog(n, v[0])
	subscribeAndAwait(n, v[0])

	rig.Edit(n, "content", func(cm *corev1.ConfigMap) { cm.Data = fixture.ConfigMapData(t, v[:2]...) })
	awaitConfigMapReference(n)
	n.AwaitLatest(v[0].Package, v[1].Name())

	n.Delete(&corev1.ConfigMap{ObjectMeta: n.Meta("content")})
	n.Create(&corev1.ConfigMap{ObjectMeta: n.Meta("content"), Data: fixture.ConfigMapData(t, v...)})
	awaitConfigMapReference(n)
	n.AwaitLatest(v[0].Package, v[2].Name())
}

func Test6_GlobalUpdateReachesOtherNamespaces(t *testing.T) {
	n := tenant(t)
	v := versions(n, "global", "1.0.0", "1.1.0")
	global := addGlobalCatalog(n, imageSpec(pushCatalogImage(t, n, "old", v[0])))
	n.Catalog, n.CatalogNamespace = global.Catalog, global.Name
	subscribeAndAwait(n, v[0])
	newer := pushCatalogImage(t, n, "new", v...)
	rig.Edit(global, global.Catalog, func(cs *catalogSource) { cs.Spec.Image = newer })
	n.AwaitLatest(v[0].Package, v[1].Name())
}

func Test7_ExtractContent(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	o, files := operator(n, "extracted"), map[string][]byte{"configs/other.json": []byte("{")}
	for name, data := range fixture.FileBased(t, nil, o) {
		files["data/catalog/"+name] = data
	}
	spec := imageSpec(imagetest.Push(t, catalogTag(n, "latest"), imagetest.Image(t, nil, imagetest.Layer(t, files))))
	spec.GrpcPodConfig = &v1alpha1.GrpcPodConfig{ExtractContent: &v1alpha1.ExtractContentConfig{CatalogDir: "/data/catalog", CacheDir: "/tmp/cache"}}
	addCatalog(n, spec)
	rig.Want(n, "the head", awaitPackage(n, o.Package, nil).Status.Channels[0].CurrentCSV, o.Name())
}

func Test8_PollingFindsARepushedTag(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "polled", "1.0.0", "1.1.0")
	addCatalog(n, pollingSpec(pushCatalogImage(t, n, "latest", v[0]), "1s"))
	subscribeAndAwait(n, v[0])
	pushCatalogImage(t, n, "latest", v...)
	n.AwaitLatest(v[0].Package, v[1].Name())
	rig.Await(n, n.Catalog, func(cs *catalogSource) bool { return cs.Status.LatestImageRegistryPoll != nil })
}

func Test9_AnotherImageUpgradesAnOperatorAndItsDependency(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	app, db := versions(n, "app", "1.0.0", "2.0.0"), versions(n, "db", "1.0.0", "2.0.0")
	for i := range app {
		app[i].Requires = map[string]string{db[i].Package: db[i].Version}
	}
	addCatalog(n, imageSpec(pushCatalogImage(t, n, "old", app[0], db[0])))
	subscribeAndAwait(n, app[0])
	newer := pushCatalogImage(t, n, "new", slices.Concat(app, db)...)
	rig.Edit(n, n.Catalog, func(cs *catalogSource) { cs.Spec.Image = newer })
	for _, v := range [][]fixture.Operator{app, db} {
		rig.Want(n, "spec.replaces", n.AwaitSucceeded(v[1].Name()).Spec.Replaces, v[0].Name())
	}
}

func Test10_11_BadPollInterval(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	status := addCatalog(n, pollingSpec(pushCatalogImage(t, n, "latest", operator(n, "interval")), "45mError.code")).Status
	if status.Reason != "InvalidIntervalError" || !strings.Contains(status.Message, `"45mError.code"`) || !strings.Contains(status.Message, "15m") {
		t.Errorf("the reason is %q, and the message %q", status.Reason, status.Message)
	}
	rig.Edit(n, n.Catalog, func(cs *catalogSource) { cs.Spec.UpdateStrategy.RawInterval = "45m" })
	rig.Await(n, n.Catalog, func(cs *catalogSource) bool {
		return catalogIsReady(cs) && cs.Status.Reason == "" && cs.Status.Message == ""
	})
}

func Test12_ImageTemplate(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	kube, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerVersion()
	n.Must(err)
	// Some distributions put a plus after the minor version.
	want := pushCatalogImage(t, n, "v"+kube.Major+"."+strings.TrimSuffix(kube.Minor, "+"), operator(n, "template"))
	cs := &catalogSource{ObjectMeta: n.Meta(n.Catalog), Spec: imageSpec(catalogTag(n, "absent"))}
	cs.Annotations = map[string]string{"olm.catalogImageTemplate": catalogTag(n, "v{kube_major_version}.{kube_minor_version}")}
	n.Create(cs)
	cs = rig.Await(n, n.Catalog, catalogIsReady)
	rig.Want(n, "spec.image", cs.Spec.Image, want)
	for _, name := range []string{"TemplatesHaveResolved", "ResolvedImage"} {
		c := meta.FindStatusCondition(cs.Status.Conditions, name)
		if c == nil || c.Status != metav1.ConditionTrue || c.Reason != "AllTemplatesResolved" || name == "ResolvedImage" && c.Message != want {
			t.Errorf("%s is %+v", name, c)
		}
	}
}

func Test13_ExcludingABrokenGlobalCatalog(t *testing.T) {
	n := tenant(t)
	global := addGlobalCatalog(n, catalogSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "absent", Priority: 10})
	rig.Await(global, global.Catalog, func(cs *catalogSource) bool { return cs.Status.Reason != "" })
	// Only a dependency from another catalog has to wait for the one that ranks above it.
	app, db := operator(n, "app"), operator(n, "db")
	app.Requires = map[string]string{db.Package: db.Version}
	n.Publish(app)
	dir := t.TempDir()
	fixture.WriteTree(t, dir, db)
	n.Upload("second", dir)
	n.Subscribe(app.Package)
	n.AwaitBlocked(app.Package, finding.CatalogUnavailable, global.Catalog)

	rig.Edit(n, "group", func(g *operatorGroup) {
		metav1.SetMetaDataAnnotation(&g.ObjectMeta, "olm.operatorframework.io/exclude-global-namespace-resolution", "true")
	})
	n.AwaitLatest(app.Package, app.Name())
}

func Test14_OperatorOutlivesItsCatalog(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "orphan")
	cs := addCatalog(n, imageSpec(pushCatalogImage(t, n, "latest", o)))
	subscribeAndAwait(n, o)
	n.Delete(cs)
	rig.Await(n, o.Package, func(sub *subscription) bool { return rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy) })

	level := corev1.EnvVar{Name: "LEVEL", Value: "debug"}
	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.Config = &v1alpha1.SubscriptionConfig{Env: []corev1.EnvVar{level}} })
	configured := func(d *appsv1.Deployment) bool { return slices.Contains(d.Spec.Template.Spec.Containers[0].Env, level) }
	first := rig.Await(n, o.Package, configured)
	n.Delete(first)
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.UID != first.UID && configured(d) })
	n.AwaitSucceeded(o.Name())
}

func TestPriorityChoosesAmongCatalogsForADependency(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	app, db := operator(n, "app"), versions(n, "db", "1.0.0", "2.0.0")
	app.Requires = map[string]string{db[0].Package: ">=1.0.0"}
	n.Publish(app)
	// Both the name and the version speak for the other.
	for name, c := range map[string]struct {
		priority int
		db       fixture.Operator
	}{"a": {-1, db[1]}, "b": {5, db[0]}} {
		spec := imageSpec(pushCatalogImage(t, n, name, c.db))
		spec.Priority = c.priority
		n.Create(&catalogSource{ObjectMeta: n.Meta(name), Spec: spec})
		rig.Await(n, name, catalogIsReady)
	}
	subscribeAndAwait(n, app)
	n.WantCSVs(app.Name(), db[0].Name())
}
