package subscription

import (
	"context"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
)

// byTrouble finds the Subscriptions that a change elsewhere may help.
const byTrouble, isBlocked, isRefused = "subscription.trouble", "blocked", "refused"

func troubles(o client.Object) (keys []string) {
	status := o.(*v1alpha1.Subscription).Status
	if isTrue(status, davit.ConditionBlocked) {
		keys = append(keys, isBlocked)
	}
	if status.GetCondition(v1alpha1.SubscriptionInstallPlanFailed).Reason == string(v1alpha1.InstallPlanReasonInstallCheckFailed) {
		keys = append(keys, isRefused)
	}
	return keys
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) (err error) {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.Subscription{}, byTrouble, troubles); err != nil {
		return err
	}
	if c.lookout, err = wake.NewLookout(mgr); err != nil {
		return err
	}
	c.Notices.OnChange(func(namespace string) { c.wake.Add(request(namespace)) })
	c.Planner.Sources.OnChange(func(key types.NamespacedName) {
		go func() { c.wake.Add(c.seeing(context.Background(), key.Namespace)...) }()
	})
	inNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		return []reconcile.Request{request(o.GetNamespace())}
	})
	refused := c.lookout.Stirring(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return c.namespacesWith(ctx, client.MatchingFields{byTrouble: isRefused})
	})
	b := builder.ControllerManagedBy(mgr).Named("subscription").WithOptions(wake.Backoff()).
		Watches(&v1alpha1.Subscription{}, inNamespace).
		Watches(&v1alpha1.InstallPlan{}, inNamespace).
		Watches(&v1alpha1.ClusterServiceVersion{}, inNamespace).
		Watches(&operatorsv1.OperatorGroup{}, inNamespace).
		Watches(&operatorsv1.OperatorGroup{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
			// Another namespace's group may claim an API, or provide a required one.
			return c.namespacesWith(ctx, client.MatchingFields{byTrouble: isBlocked})
		})).
		Watches(&operatorsv2.OperatorCondition{}, inNamespace, builder.WithPredicates(gateMoved)).
		Watches(&v1alpha1.CatalogSource{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
			return c.seeing(ctx, o.GetNamespace())
		}), builder.WithPredicates(moreThanAPoll)).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, refused).
		Watches(&apiregistrationv1.APIService{}, refused).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(c.onRecord)).
		WatchesRawSource(c.lookout).
		WatchesRawSource(&c.wake)
	return wake.OnRights(b, c.Cached, func(ctx context.Context, namespace string) []reconcile.Request {
		return c.namespacesWith(ctx, client.MatchingFields{byTrouble: isRefused}, client.InNamespace(namespace))
	}).Complete(c)
}

// gateMoved ignores whatever else operators write into their OperatorConditions.
var gateMoved = predicate.Funcs{
	CreateFunc: func(e event.CreateEvent) bool { return gate(e.Object) != nil },
	DeleteFunc: func(e event.DeleteEvent) bool { return gate(e.Object) != nil },
	UpdateFunc: func(e event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(gate(e.ObjectOld), gate(e.ObjectNew))
	},
}

func gate(condition client.Object) *finding.Finding {
	return installed.Upgradeable(condition.(*operatorsv2.OperatorCondition))
}

func request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Name: namespace}}
}

// onRecord maps a record to its namespace.
func (c *Controller) onRecord(_ context.Context, o client.Object) []reconcile.Request {
	if namespace, isRecord := c.Planner.Store.Concerns(o); isRecord {
		return []reconcile.Request{request(namespace)}
	}
	return nil
}

// seeing returns the namespaces that see the catalogs of a namespace.
func (c *Controller) seeing(ctx context.Context, namespace string) []reconcile.Request {
	if namespace != c.Planner.GlobalNamespace {
		return []reconcile.Request{request(namespace)}
	}
	return c.namespacesWith(ctx)
}

// namespacesWith returns those that have a Subscription in scope.
func (c *Controller) namespacesWith(ctx context.Context, scope ...client.ListOption) []reconcile.Request {
	var subs v1alpha1.SubscriptionList
	if err := c.Cached.List(ctx, &subs, append(scope, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency)...); err != nil {
		return nil // The cache has not started, and will bring every Subscription when it does.
	}
	var requests []reconcile.Request
	for i := range subs.Items {
		requests = append(requests, request(subs.Items[i].Namespace))
	}
	return requests
}
