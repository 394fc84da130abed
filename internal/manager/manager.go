// Package manager wires davit's controllers and its API server into one process.
package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/catalogsource"
	"github.com/davit/davit/internal/controller/collector"
	"github.com/davit/davit/internal/controller/csv"
	"github.com/davit/davit/internal/controller/installplan"
	"github.com/davit/davit/internal/controller/operatorgroup"
	"github.com/davit/davit/internal/controller/subscription"
	"github.com/davit/davit/internal/fetch"
	"github.com/davit/davit/internal/metrics"
	"github.com/davit/davit/internal/planner"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/version"
)

// Options are the manager's settings. The flags of davit-manager describe them.
type Options struct {
	Namespace       string
	GlobalNamespace string
	// Directories are catalogs of the global namespace, by name.
	Directories        map[string]string
	CacheDir           string
	InsecureRegistries []string
	AllowLoopback      bool
	Listen, Advertise  string
	Log                logr.Logger
}

const (
	// workers is for each controller. They mostly wait for the API server.
	workers = 8
	// reconcileTimeout frees a worker whose request was never answered.
	reconcileTimeout = 5 * time.Minute
)

// Run manages the cluster until ctx ends.
func Run(ctx context.Context, cfg *rest.Config, o Options) error {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1 // The API server's priority and fairness does the limiting.
	cfg.UserAgent = apply.FieldManager + "/" + version.Version
	cfg.Wrap(apply.Impersonate)
	scheme := cluster.NewScheme()
	direct, err := client.New(cfg, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	if err := cluster.Bootstrap(ctx, direct, o.Namespace, o.GlobalNamespace); err != nil {
		return err
	}
	newInformer, err := cluster.TolerantInformers(cfg, scheme)
	if err != nil {
		return err
	}
	mgr, err := manager.New(cfg, manager.Options{
		Scheme: scheme,
		Logger: o.Log,
		Cache:  cacheOptions(newInformer),
		// Without this, a reconcile that follows a write would often repeat it.
		Client:     client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{MaxConcurrentReconciles: workers, ReconciliationTimeout: reconcileTimeout, SkipNameValidation: new(true)},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(addDirectorySources(ctx, direct, o), setup(ctx, mgr, direct, o)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func setup(ctx context.Context, mgr manager.Manager, direct client.Client, o Options) error {
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	var (
		cached    = mgr.GetClient()
		sources   = &source.Set{}
		counters  = metrics.NewCounters()
		events    = mgr.GetEventRecorder(apply.FieldManager)
		writer    = apply.Writer{Cached: cached, Direct: direct}
		stored    = &store.Store{Namespace: o.Namespace, Cached: cached, Direct: direct}
		inspector = &cluster.Inspector{Cached: cached, Direct: direct, Discovery: cluster.Discovery{Client: discoverer.RESTClient()}}
		plans     = &planner.Planner{
			Cached: cached, Sources: sources, Fetcher: fetch.New(ctx), Store: stored, Inspector: inspector, Counters: counters, GlobalNamespace: o.GlobalNamespace,
		}
	)
	directories := map[types.NamespacedName]string{}
	for name, path := range o.Directories {
		directories[types.NamespacedName{Namespace: o.GlobalNamespace, Name: name}] = path
	}
	return errors.Join(
		cluster.IndexSubjects(ctx, mgr.GetFieldIndexer()),
		catalogsource.Setup(mgr, catalogsource.Options{
			Sources: sources, Directories: directories, CacheDir: o.CacheDir, InsecureRegistries: o.InsecureRegistries, AllowLoopback: o.AllowLoopback,
		}),
		(&operatorgroup.Controller{Cached: cached}).Setup(mgr),
		(&operatorgroup.Labeller{Cached: cached}).Setup(ctx, mgr),
		(&subscription.Controller{Cached: cached, Direct: direct, Planner: plans, Events: events}).Setup(mgr),
		(&installplan.Controller{Cached: cached, Writer: writer, Store: stored, Inspector: inspector, Events: events, Counters: counters}).Setup(mgr),
		(&csv.Controller{Cached: cached, Writer: writer, Store: stored, Discovery: inspector.Discovery, Events: events, Counters: counters}).Setup(ctx, mgr),
		(&collector.Controller{Direct: direct, Store: stored}).Setup(mgr),
		apiserver.Setup(mgr, apiserver.Options{
			Namespace: o.Namespace, GlobalNamespace: o.GlobalNamespace, Sources: sources, Listen: o.Listen, Advertise: o.Advertise, Preview: plans.Preview,
		}),
	)
}

// addDirectorySources creates a CatalogSource for each directory that has none.
func addDirectorySources(ctx context.Context, c client.Client, o Options) error {
	for name := range o.Directories {
		src := &v1alpha1.CatalogSource{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.GlobalNamespace, Name: name},
			Spec:       v1alpha1.CatalogSourceSpec{SourceType: davit.SourceTypeDirectory, DisplayName: name},
		}
		err := c.Get(ctx, client.ObjectKeyFromObject(src), &v1alpha1.CatalogSource{})
		if apierrors.IsNotFound(err) {
			err = c.Create(ctx, src)
		}
		if err != nil {
			return fmt.Errorf("creating CatalogSource %s/%s: %w", o.GlobalNamespace, name, err)
		}
	}
	return nil
}
