package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/operator-framework/api/crds"
	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source"
)

// The tests share one cluster and take turns, since an APIService has one owner.
var (
	sandbox *sandboxtest.Cluster
	admin   client.Client
	scheme  = cluster.NewScheme()
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	served := runtime.NewSchemeBuilder(packagesv1.AddToScheme, catalogsv1alpha1.AddToScheme)
	if err := served.AddToScheme(scheme); err != nil {
		return err
	}
	if sandbox, err = sandboxtest.Run(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Stop()) }()
	if admin, err = client.New(sandbox.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	if err := admin.Create(context.Background(), crds.CatalogSource().DeepCopy()); err != nil {
		return err
	}
	m.Run()
	return nil
}

// journal collects lines from several goroutines.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) take() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines := j.lines
	j.lines = nil
	return lines
}

func (j *journal) has(text string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.ContainsFunc(j.lines, func(line string) bool { return strings.Contains(line, text) }) {
		return fmt.Errorf("no %q in %q", text, j.lines)
	}
	return nil
}

func (j *journal) HandleWarningHeader(_ int, _, text string) { j.add(text) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// rig is a manager in a namespace of its own, which is also the global one.
type rig struct {
	Options
	t      testing.TB
	timing timing
	// elect makes it one of several replicas.
	elect bool
	// writes are the manager's requests other than GET.
	writes, logs journal
	stop         func()
}

func newRig(t testing.TB) *rig {
	t.Helper()
	sandboxtest.Eventually(t, "CatalogSources are served", func() error { return admin.List(t.Context(), &operators.CatalogSourceList{}) })
	namespace := newNamespace(t)
	t.Cleanup(func() {
		for _, gv := range groupVersions {
			must(t, client.IgnoreNotFound(admin.Delete(context.Background(), apiService(apiServiceName(gv)))))
		}
	})
	return &rig{t: t, timing: defaultTiming, Options: Options{
		Namespace: namespace, GlobalNamespace: namespace, Sources: &source.Set{}, Listen: "127.0.0.1:0", Advertise: "localhost",
		Preview: func(context.Context, *catalogsv1alpha1.Preview) (catalogsv1alpha1.PreviewStatus, error) {
			return catalogsv1alpha1.PreviewStatus{}, nil
		},
	}}
}

// launch starts the manager.
func (r *rig) launch() {
	r.t.Helper()
	config := rest.CopyConfig(sandbox.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodGet {
				r.writes.add(request.Method + " " + request.URL.Path)
			}
			return next.RoundTrip(request)
		})
	})
	mgr, err := manager.New(config, manager.Options{
		Scheme:  cluster.NewScheme(),
		Metrics: metricsserver.Options{BindAddress: "0"},
		Logger:  funcr.New(func(_, line string) { r.logs.add(line) }, funcr.Options{}),

		LeaderElection: r.elect, LeaderElectionNamespace: r.Namespace, LeaderElectionID: "test", LeaderElectionReleaseOnCancel: true, RetryPeriod: new(100 * time.Millisecond),
	})
	must(r.t, err)
	must(r.t, setup(mgr, r.Options, r.timing))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- mgr.Start(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		must(r.t, <-done)
	})
	r.t.Cleanup(r.stop)
}

// start starts the manager, and returns once both APIs answer through the cluster.
func (r *rig) start() *rig {
	r.t.Helper()
	r.launch()
	r.awaitAPIs()
	return r
}

func (r *rig) awaitAPIs() {
	r.t.Helper()
	sandboxtest.Eventually(r.t, "both APIs answer", func() error {
		_, listed, err := api(sandbox.Config).ServerGroupsAndResources()
		for _, gv := range groupVersions {
			if !slices.ContainsFunc(listed, func(l *metav1.APIResourceList) bool { return l.GroupVersion == gv.String() }) {
				return errors.Join(err, fmt.Errorf("discovery lacks %s", gv))
			}
			if _, err := api(sandbox.Config).ServerResourcesForGroupVersion(gv.String()); err != nil {
				return err
			}
		}
		return err
	})
}

// addCatalog creates a CatalogSource. It is best called before start, whose
// cache then has it from the beginning.
func (r *rig) addCatalog(namespace, name string, state source.State) *operators.CatalogSource {
	r.t.Helper()
	object := &operators.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       operators.CatalogSourceSpec{SourceType: operators.SourceTypeGrpc},
	}
	must(r.t, admin.Create(r.t.Context(), object))
	r.t.Cleanup(func() { must(r.t, client.IgnoreNotFound(admin.Delete(context.Background(), object))) })
	r.Sources.Put(client.ObjectKeyFromObject(object), state)
	return object
}

func loaded(c source.Content, packages ...string) source.State {
	return source.State{Snapshot: &source.Snapshot{Catalog: index(packages...), Content: c}}
}

func newNamespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	must(t, admin.Create(t.Context(), namespace))
	return namespace.Name
}

func apiService(name string) *apiregistrationv1.APIService {
	return &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func api(config *rest.Config) *discovery.DiscoveryClient {
	return discovery.NewDiscoveryClientForConfigOrDie(config)
}

// connect returns a client that acts as user, or as the administrator, and the
// warnings that it gets.
func connect(t testing.TB, user string) (client.Client, *journal) {
	t.Helper()
	warnings := &journal{}
	config := rest.CopyConfig(sandbox.Config)
	config.Impersonate.UserName = user
	config.WarningHandler, config.WarningHandlerWithContext = warnings, nil
	c, err := client.New(config, client.Options{Scheme: scheme})
	must(t, err)
	return c, warnings
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t testing.TB, err error, is func(error) bool, parts ...string) {
	t.Helper()
	if !is(err) {
		t.Fatalf("wrong outcome: %v", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("no %q in: %v", part, err)
		}
	}
}
