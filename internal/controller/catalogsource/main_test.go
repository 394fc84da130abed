package catalogsource

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/test/rig"
)

var (
	sandbox *sandboxtest.Cluster
	direct  client.Client
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	// Fuzzing needs no sandbox, and each of its workers would start one.
	if flag.Parse(); flag.Lookup("test.fuzz").Value.String() != "" {
		m.Run()
		return nil
	}
	if sandbox, err = sandboxtest.Run(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Stop()) }()
	if direct, err = rig.NewClient(sandbox.Config); err != nil {
		return err
	}
	if err := cluster.Bootstrap(context.Background(), direct, rig.Global); err != nil {
		return err
	}
	m.Run()
	return nil
}

// world is a namespace with a manager of its own, whose flag names the source "directory".
type world struct {
	*rig.Namespace
	options Options
	dir     string
	stop    func()
	// newInformer is the default one if nil.
	newInformer cluster.NewInformerFunc
	// writes counts the manager's write requests, but for those to sources named marker-*.
	writes atomic.Int64
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{Namespace: rig.NewNamespace(t, direct, ""), dir: t.TempDir()}
	w.options = Options{CacheDir: t.TempDir(), AllowLoopback: true, Directories: map[types.NamespacedName]string{w.key("directory"): w.dir}}
	w.start()
	return w
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (w *world) start() {
	cfg := rest.CopyConfig(sandbox.Config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet && !strings.Contains(req.URL.Path, "/marker-") {
				w.writes.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	mgr, err := manager.New(cfg, manager.Options{
		Scheme:     cluster.NewScheme(),
		Cache:      ctrlcache.Options{NewInformer: w.newInformer, DefaultNamespaces: map[string]ctrlcache.Config{w.Name: {}}},
		Client:     client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	w.Must(err)
	w.options.Sources = &source.Set{}
	quick := defaultTiming
	quick.firstRetry, quick.lastRetry, quick.linger = 20*time.Millisecond, 200*time.Millisecond, 50*time.Millisecond
	w.Must(setup(mgr, w.options, quick))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()
	w.stop = sync.OnceFunc(func() {
		cancel()
		w.Must(<-done)
	})
	w.Cleanup(w.stop)
}

func (w *world) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: w.Name, Name: name}
}

func (w *world) add(name string, spec v1alpha1.CatalogSourceSpec) {
	w.Helper()
	w.Create(&v1alpha1.CatalogSource{ObjectMeta: w.Meta(name), Spec: spec})
}

// await returns a source once a condition of its present spec, written as
// "STATUS REASON: MESSAGE" or "absent", has all the parts.
func (w *world) await(name, conditionType string, parts ...string) *v1alpha1.CatalogSource {
	w.Helper()
	var cs *v1alpha1.CatalogSource
	sandboxtest.Eventually(w.TB, fmt.Sprintf("%s of %s to have %q", conditionType, name, parts), func() error {
		cs = rig.Get[v1alpha1.CatalogSource](w.Namespace, name)
		text := "absent"
		if c := meta.FindStatusCondition(cs.Status.Conditions, conditionType); c != nil {
			text = fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
		}
		for _, part := range parts {
			if !describesSpec(cs) || !strings.Contains(text, part) {
				return fmt.Errorf("the conditions are %+v", cs.Status.Conditions)
			}
		}
		return nil
	})
	return cs
}

// served lists the bundles that the other controllers get from a source.
func (w *world) served(name string) string {
	var names []string
	if snapshot := w.options.Sources.Get(w.key(name)).Snapshot; snapshot != nil {
		for _, p := range snapshot.Catalog.Packages {
			for _, b := range p.Bundles {
				names = append(names, b.Name)
			}
		}
	}
	return strings.Join(names, " ")
}

func (w *world) awaitServed(name, want string) {
	w.Helper()
	sandboxtest.Eventually(w.TB, fmt.Sprintf("%s to serve %q", name, want), func() error {
		if got := w.served(name); got != want {
			return fmt.Errorf("it serves %q, with the problem %w", got, w.options.Sources.Get(w.key(name)).Problem)
		}
		return nil
	})
}

// ready waits until a source is well and serves these bundles, and reads each.
func (w *world) ready(name, bundles string) *v1alpha1.CatalogSource {
	w.Helper()
	w.awaitServed(name, bundles)
	cs := w.await(name, davit.ConditionLoaded, "True Loaded", counted(len(strings.Fields(bundles)), "bundle"))
	if s := cs.Status; s.GRPCConnectionState.LastObservedState != "READY" || s.Reason != "" || s.Message != "" {
		w.Errorf("%s has the status %+v", name, s)
	}
	snapshot := w.options.Sources.Get(w.key(name)).Snapshot
	for _, p := range snapshot.Catalog.Packages {
		for _, b := range p.Bundles {
			if got, err := snapshot.Content.Bundle(w.Context(), b); err != nil || got.CSV.Name != b.Name {
				w.Errorf("%s of %s cannot be read: %v", b.Name, name, err)
			}
		}
	}
	return cs
}

// failed waits until a source has failed, with OLM's reason, and checks what it still serves.
func (w *world) failed(name string, reason v1alpha1.ConditionReason, cause, bundles string) {
	w.Helper()
	s := w.await(name, davit.ConditionLoaded, "False", cause, "Next: ").Status
	if s.GRPCConnectionState.LastObservedState != "TRANSIENT_FAILURE" || s.Reason != reason || !strings.Contains(s.Message, cause) {
		w.Errorf("%s has the status %+v", name, s)
	}
	if got := w.served(name); got != bundles {
		w.Errorf("%s serves %q, want %q", name, got, bundles)
	}
}
