package marketplace

import (
	"context"
	"errors"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	eventsource "sigs.k8s.io/controller-runtime/pkg/source"

	api "github.com/davit/davit/api/marketplace"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds a controller for each kind to mgr.
func (c *Controller) Setup(mgr manager.Manager) error {
	// The manager's own cache has only the Deployments and Secrets that carry its labels.
	namespaces := map[string]cache.Config{}
	for _, name := range c.Namespaces {
		namespaces[name] = cache.Config{}
	}
	local, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(), DefaultNamespaces: namespaces, DefaultTransform: slim,
	})
	if err != nil {
		return err
	}
	c.local = local
	return errors.Join(
		mgr.Add(manager.RunnableFunc(local.Start)),
		c.setupKind(mgr, local, operatorSources, &api.OperatorSourceList{}),
		c.setupKind(mgr, local, configs, &api.CatalogSourceConfigList{}),
	)
}

// slim also drops kubectl's annotation, which holds a Secret's data.
func slim(object any) (any, error) {
	if o, is := object.(client.Object); is {
		o.SetManagedFields(nil)
		delete(o.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	return object, nil
}

func (c *Controller) setupKind(mgr manager.Manager, local cache.Cache, k kind, list client.ObjectList) error {
	byName := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, child client.Object) []reconcile.Request { return c.named(child.GetName()) })
	// There are few owners, and a pass that changes nothing reads only caches.
	all := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request { return c.all(ctx, list) })
	b := builder.ControllerManagedBy(mgr).Named(strings.ToLower(k.Kind)).
		For(k.empty().object()).
		Watches(&v1alpha1.CatalogSource{}, byName).
		WatchesRawSource(eventsource.Kind[client.Object](local, &appsv1.Deployment{}, byName)).
		WatchesRawSource(eventsource.Kind[client.Object](local, secretMetadata(), all)).
		WatchesRawSource(eventsource.Func(func(_ context.Context, q queue) error {
			c.Sources.OnChange(func(key types.NamespacedName) {
				for _, req := range c.named(key.Name) {
					q.Add(req)
				}
			})
			return nil
		}))
	if k.GroupVersionKind == api.CatalogSourceConfigKind {
		b = b.Watches(&api.OperatorSource{}, all).Watches(&corev1.Namespace{}, all)
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, c.reconcile(ctx, k, req)
	}))
}

// named returns the owners that a child of that name could have, or be in the way of.
func (c *Controller) named(name string) (requests []reconcile.Request) {
	for _, namespace := range c.Namespaces {
		requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}})
	}
	return requests
}

func (c *Controller) all(ctx context.Context, example client.ObjectList) (requests []reconcile.Request) {
	for _, namespace := range c.Namespaces {
		list := example.DeepCopyObject().(client.ObjectList)
		err := c.Cached.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
		if err == nil {
			err = meta.EachListItem(list, func(item runtime.Object) error {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
				return nil
			})
		}
		if err != nil {
			log.FromContext(ctx).Error(err, "Cannot list the marketplace's objects")
		}
	}
	return requests
}
