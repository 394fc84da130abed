// Package manager wires davit's controllers and its API server into one process.
package manager

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/controller/succession"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/metrics"
	"github.com/davit/davit/internal/registry"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/version"
)

// Options are the manager's settings. The flags of davit-manager describe them.
type Options struct {
	Trust
	Namespace       string
	GlobalNamespace string
	// Directories are catalogs of the global namespace, by name.
	Directories        map[string]string
	CacheDir           string
	InsecureRegistries []string
	AllowLoopback      bool
	Listen, Advertise  string

	// InCluster takes the place of Advertise in a pod of the chart.
	InCluster    bool
	OwnerBinding string
	LeaderElect  bool
	// Each of these is empty for no such defaults.
	DefaultOperatorsNamespace, DefaultCatalog string

	Marketplace Marketplace

	// ProtectedNamespaces keep their copied CSVs while OLMConfig turns those off.
	ProtectedNamespaces []string
	// CheckImages has preflight ask registries for the images of operators.
	CheckImages bool
	// KeepHistory is how long a record outlasts its operator. Zero is for ever.
	KeepHistory time.Duration
	// Profiling serves Go's profiles beside the metrics.
	Profiling bool
	// MetricsAddress and ProbeAddress are off when empty, and share a socket when equal.
	MetricsAddress, ProbeAddress string
	MetricsURLFile               string
	MetricsTLS                   bool
	Log                          logr.Logger
}

const (
	// workers is for each controller. They mostly wait for the API server.
	workers = 8
	// reconcileTimeout frees a worker whose request was never answered.
	reconcileTimeout = 5 * time.Minute

	// A leader outlasts an API server that is away for renewDeadline. One that
	// stops hands over within retryPeriod, and one that dies within leaseDuration.
	leaseDuration = 30 * time.Second
	renewDeadline = 20 * time.Second
	retryPeriod   = 2 * time.Second
	// stopTimeout ends before the kubelet's 30 seconds, so that the lease is released.
	stopTimeout = 20 * time.Second
)

// Run manages the cluster until ctx ends, or it loses an election that it had
// won. The process must then end, since another may be leading.
func Run(ctx context.Context, cfg *rest.Config, o Options) error {
	open, err := listen(ctx, o)
	if err != nil {
		return err
	}
	defer open.close()
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1 // The API server's priority and fairness does the limiting.
	cfg.UserAgent = apply.FieldManager + "/" + version.Version
	cfg.Wrap(apply.Impersonate)
	scheme := cluster.NewScheme()
	direct, err := client.New(cfg, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	guard := &succession.Guard{Direct: direct, Namespace: o.Namespace, GlobalNamespace: o.GlobalNamespace, Service: chart.Service, Log: o.Log}
	if err := guard.Admit(ctx); err != nil {
		return err
	}
	if err := cluster.Bootstrap(ctx, direct, o.Namespace, o.GlobalNamespace); err != nil {
		return err
	}
	newInformer, err := cluster.TolerantInformers(cfg, scheme)
	if err == nil {
		newInformer, err = cluster.TolerateConditions(cfg, scheme, newInformer)
	}
	if err != nil {
		return err
	}
	mgr, err := manager.New(cfg, manager.Options{
		Scheme: scheme,
		Logger: o.Log,
		Cache:  cacheOptions(cluster.FollowRelists(newInformer), o.Trust),
		// Without this, a reconcile that follows a write would often repeat it.
		Client:     client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{MaxConcurrentReconciles: workers, ReconciliationTimeout: reconcileTimeout, SkipNameValidation: new(true)},

		LeaderElection: o.LeaderElect, LeaderElectionNamespace: o.Namespace, LeaderElectionID: chart.Manager, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: new(leaseDuration), RenewDeadline: new(renewDeadline), RetryPeriod: new(retryPeriod), GracefulShutdownTimeout: new(stopTimeout),
	})
	if err != nil {
		return err
	}
	if err := errors.Join(addDirectorySources(ctx, direct, o), setup(ctx, mgr, guard, open, o)); err != nil {
		return err
	}
	return guard.Yield(ctx, mgr.Start(ctx))
}

// parts are what the controllers share.
type parts struct {
	Options
	mgr            manager.Manager
	cached, direct client.Client
	events         events.EventRecorder
	counters       *metrics.Counters
	sources        *source.Set
	registries     *registry.Loader
	writer         apply.Writer
	store          *store.Store
	inspector      *cluster.Inspector
	api            apiserver.State
	notices        heal.Notices
}

func setup(ctx context.Context, mgr manager.Manager, guard *succession.Guard, open endpoints, o Options) error {
	direct, sources := guard.Direct, &source.Set{}
	mgr, err := guard.Setup(mgr, sources)
	if err != nil {
		return err
	}
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	cached := mgr.GetClient()
	p := &parts{
		Options: o, mgr: mgr, cached: cached, direct: direct,
		events:     mgr.GetEventRecorder(apply.FieldManager),
		counters:   metrics.NewCounters(),
		sources:    sources,
		registries: registries(o.Registries, discoverer.RESTClient()),
		writer:     apply.Writer{Cached: cached, Direct: direct},
		store:      &store.Store{Namespace: o.Namespace, Cached: cached, Direct: direct},
		inspector:  &cluster.Inspector{Cached: cached, Direct: direct, Discovery: cluster.Discovery{Client: discoverer.RESTClient()}},
	}
	if o.CheckImages {
		puller := image.NewPuller(image.Options{InsecureRegistries: o.InsecureRegistries, AllowLoopback: o.AllowLoopback, Network: o.Network, Registries: p.registries})
		p.inspector.Images = cluster.NewImages(ctx, puller.Has)
	}
	return errors.Join(
		cluster.Index(ctx, mgr.GetFieldIndexer()),
		wake.IndexGroups(ctx, mgr.GetFieldIndexer()),
		p.setupCatalogs(),
		p.setupMarketplace(ctx),
		p.setupTenancy(ctx),
		p.setupPlans(ctx),
		p.setupOperators(ctx),
		p.setupComponents(ctx),
		p.setupDefaults(),
		p.setupMonitoring(ctx, open),
	)
}
