package apiserver

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit/davit/internal/controller/wake"
)

func (r *registration) setup(mgr manager.Manager) error {
	only := func(name string) cache.ByObject {
		return cache.ByObject{
			Namespaces: map[string]cache.Config{r.Namespace: {}},
			Field:      fields.OneTermEqualSelector("metadata.name", name),
		}
	}
	own, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(),
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject:         map[client.Object]cache.ByObject{&corev1.Secret{}: only(secretName), &corev1.Service{}: only(serviceName)},
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(everyReplica{own, r.server}); err != nil {
		return err
	}
	options := wake.Backoff()
	options.SkipNameValidation = new(true)
	var apiServices []string
	for _, gv := range groupVersions {
		apiServices = append(apiServices, apiServiceName(gv))
	}
	return builder.ControllerManagedBy(mgr).
		Named("apiserver-registration").
		WithOptions(options).
		WatchesRawSource(source.Func(r.onceServing)).
		WatchesRawSource(watch(mgr.GetCache(), &corev1.Namespace{}, r.Namespace)).
		WatchesRawSource(watch(own, &corev1.Secret{}, secretName)).
		WatchesRawSource(watch(own, &corev1.Service{}, serviceName)).
		WatchesRawSource(watch(own, &apiregistrationv1.APIService{}, apiServices...)).
		Complete(r)
}

// watch asks for a reconcile when an object with one of these names changes.
func watch(c cache.Cache, kind client.Object, names ...string) source.Source {
	return source.Kind(c, kind, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		if !slices.Contains(names, o.GetName()) {
			return nil
		}
		return []reconcile.Request{{}}
	}))
}

func (r *registration) onceServing(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	go func() {
		select {
		case <-r.server.serving:
			queue.Add(reconcile.Request{})
		case <-ctx.Done():
		}
	}()
	return nil
}

// everyReplica runs the registration's cache, and serves with the certificate that the leader keeps there.
type everyReplica struct {
	cache  cache.Cache
	server *server
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (everyReplica) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (e everyReplica) Start(ctx context.Context) error {
	secrets, err := e.cache.GetInformer(ctx, &corev1.Secret{})
	if err != nil {
		return err
	}
	// The last good one stays in use until the leader has replaced a damaged one.
	use := func(object any) { _ = e.server.useSecret(object.(*corev1.Secret)) }
	if _, err := secrets.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: use, UpdateFunc: func(_, now any) { use(now) }}); err != nil {
		return err
	}
	return e.cache.Start(ctx)
}
