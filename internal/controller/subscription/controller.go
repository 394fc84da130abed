// Package subscription reconciles the Subscriptions of one namespace at a
// time: it offers their plans, and is the one writer of their status.
package subscription

import (
	"context"
	"errors"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
)

// Controller takes requests whose Name is a namespace.
type Controller struct {
	Cached  client.Client
	Direct  client.Client
	Planner *planner.Planner
	Events  events.EventRecorder

	wake wake.Source
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(mgr manager.Manager) error {
	c.Planner.Sources.OnChange(func(key types.NamespacedName) {
		go func() { c.wake.Add(c.seeing(context.Background(), key.Namespace)...) }()
	})
	inNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		return []reconcile.Request{request(o.GetNamespace())}
	})
	refused := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return c.namespacesWith(ctx, refusedByPreflight)
	})
	return builder.ControllerManagedBy(mgr).Named("subscription").WithOptions(wake.Backoff()).
		Watches(&v1alpha1.Subscription{}, inNamespace).
		Watches(&v1alpha1.InstallPlan{}, inNamespace).
		Watches(&v1alpha1.ClusterServiceVersion{}, inNamespace).
		Watches(&operatorsv1.OperatorGroup{}, inNamespace).
		Watches(&operatorsv1.OperatorGroup{}, refused).
		Watches(&v1alpha1.CatalogSource{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
			return c.seeing(ctx, o.GetNamespace())
		})).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, refused).
		WatchesRawSource(&c.wake).
		Complete(c)
}

func request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Name: namespace}}
}

// seeing returns the namespaces that see the catalogs of a namespace.
func (c *Controller) seeing(ctx context.Context, namespace string) []reconcile.Request {
	if namespace != c.Planner.GlobalNamespace {
		return []reconcile.Request{request(namespace)}
	}
	return c.namespacesWith(ctx, func(*v1alpha1.Subscription) bool { return true })
}

func (c *Controller) namespacesWith(ctx context.Context, match func(*v1alpha1.Subscription) bool) []reconcile.Request {
	var subs v1alpha1.SubscriptionList
	if err := c.Cached.List(ctx, &subs, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency); err != nil {
		return nil // The cache has not started, and will bring every Subscription when it does.
	}
	var requests []reconcile.Request
	for i := range subs.Items {
		if sub := &subs.Items[i]; match(sub) {
			requests = append(requests, request(sub.Namespace))
		}
	}
	return requests
}

// Reconcile moves one namespace on by a hop.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, req.NamespacedName, &namespace); apierrors.IsNotFound(err) {
		return c.awaitNamespace(ctx, req.Name)
	} else if err != nil || namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, err
	}
	state, err := c.Planner.Observe(ctx, req.Name)
	if err != nil || len(state.Subscriptions) == 0 {
		return reconcile.Result{}, err
	}
	decision, err := c.Planner.Decide(ctx, state, func() { c.wake.Add(req) })
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := c.tidy(ctx, state, decision); err != nil {
		return wake.Result(0, err)
	}
	errs := []error{c.offer(ctx, state, decision)}
	for i := range state.Subscriptions {
		errs = append(errs, c.reportMalformed(ctx, &state.Subscriptions[i]))
	}
	var again time.Duration
	for _, verdict := range decision.Verdicts {
		after, err := c.report(ctx, state, verdict)
		errs, again = append(errs, err), wake.Sooner(again, after)
	}
	return wake.Result(again, errors.Join(errs...))
}

// awaitNamespace covers the moment in which the cache has a Subscription but
// not yet its namespace.
func (c *Controller) awaitNamespace(ctx context.Context, namespace string) (reconcile.Result, error) {
	var subs v1alpha1.SubscriptionList
	if err := c.Cached.List(ctx, &subs, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil || len(subs.Items) == 0 {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: patience}, nil
}

// report writes one Subscription's status if it has changed, and returns when
// to look again.
func (c *Controller) report(ctx context.Context, state *planner.State, v *planner.Verdict) (time.Duration, error) {
	now := time.Now()
	if quiet := quietFor(state, v, now); quiet > 0 {
		return quiet, nil
	}
	r := report{state: state, Verdict: v, now: metav1.NewTime(now)}
	r.starting, r.trouble = health(state, v)
	var err error
	sub := v.Subscription.DeepCopy()
	if sub.Status = r.status(); !equality.Semantic.DeepEqual(sub.Status, v.Subscription.Status) {
		sub.Status.LastUpdated = r.now
		err = client.IgnoreNotFound(c.Cached.Status().Update(ctx, sub))
	}
	return r.lookAgain(), err
}

// reportMalformed tells a Subscription whose spec cannot be read. It has no verdict.
func (c *Controller) reportMalformed(ctx context.Context, cached *v1alpha1.Subscription) error {
	problem := cluster.Malformed(cached)
	if problem == nil || cached.Status.GetCondition(davit.ConditionBlocked).Message == finding.StatusText(problem.Error()) {
		return nil
	}
	r := report{Verdict: &planner.Verdict{Subscription: cached}, now: metav1.Now()}
	sub := cached.DeepCopy()
	sub.Status.LastUpdated = r.now
	sub.Status.Conditions = r.stamp(append(blockedConditions(problem, planner.StageCheck), r.ready(problem)))
	return client.IgnoreNotFound(cluster.PatchMalformed(ctx, c.Direct, sub, "status", client.MergeFrom(cached)))
}
