// Package installplan runs approved InstallPlans, and is the one writer of
// their status.
package installplan

import (
	"context"
	"errors"
	"strconv"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/metrics"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
)

// retry is how often a plan that waits tries again regardless.
const retry = 10 * time.Second

// byUnfinished finds the plans that are approved and not complete.
const byUnfinished = "installplan.unfinished"

// Controller runs InstallPlans.
type Controller struct {
	Cached    client.Client
	Writer    apply.Writer
	Store     *store.Store
	Inspector *cluster.Inspector
	Events    events.EventRecorder
	Counters  *metrics.Counters

	locks   locks
	wake    wake.Source
	lookout *wake.Lookout
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) (err error) {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.InstallPlan{}, byUnfinished, func(o client.Object) []string {
		state := plan.StateOf(o.(*v1alpha1.InstallPlan))
		return []string{strconv.FormatBool(state == plan.Running || state == plan.Refused)}
	}); err != nil {
		return err
	}
	if c.lookout, err = wake.NewLookout(mgr); err != nil {
		return err
	}
	refused := c.lookout.Stirring(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return c.matching(ctx, corev1.NamespaceAll, func(ip *v1alpha1.InstallPlan) bool { return plan.StateOf(ip) == plan.Refused })
	})
	// A CRD has no namespace, and so wakes the plans of all.
	unfinished := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return c.unfinished(ctx, o.GetNamespace())
	})
	// An error whose text differs each time would retry itself without pause, if any change of status counted.
	stepsWritten := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*v1alpha1.InstallPlan).Status, e.ObjectNew.(*v1alpha1.InstallPlan).Status
		return plan.HandWritten(e.ObjectNew) && (before.Phase != after.Phase || !equality.Semantic.DeepEqual(before.Plan, after.Plan))
	}}
	handWritten := handler.Funcs{CreateFunc: func(ctx context.Context, e event.CreateEvent, q workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		for _, request := range c.matching(ctx, e.Object.GetNamespace(), func(ip *v1alpha1.InstallPlan) bool { return plan.HandWritten(ip) }) {
			q.Add(request)
		}
	}}
	b := builder.ControllerManagedBy(mgr).Named("installplan").WithOptions(wake.Backoff()).
		For(&v1alpha1.InstallPlan{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, stepsWritten))).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, unfinished).
		Watches(&operatorsv1.OperatorGroup{}, unfinished).
		Watches(&operatorsv2.OperatorCondition{}, unfinished).
		Watches(&v1alpha1.ClusterServiceVersion{}, handWritten).
		Watches(&corev1.Secret{}, unfinished).
		Watches(&corev1.Service{}, unfinished).
		Watches(&apiregistrationv1.APIService{}, refused).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, refused).
		WatchesRawSource(c.lookout).
		WatchesRawSource(&c.wake)
	return wake.OnRights(b, c.Cached, c.unfinished).Complete(c)
}

func (c *Controller) unfinished(ctx context.Context, namespace string) []reconcile.Request {
	return c.matching(ctx, namespace, func(*v1alpha1.InstallPlan) bool { return true })
}

// matching returns the approved and unfinished plans that pass match.
func (c *Controller) matching(ctx context.Context, namespace string, match func(*v1alpha1.InstallPlan) bool) []reconcile.Request {
	var plans v1alpha1.InstallPlanList
	if c.Cached.List(ctx, &plans, client.InNamespace(namespace), client.MatchingFields{byUnfinished: "true"}, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency) != nil {
		return nil // The cache has not started, and will bring every plan when it does.
	}
	var requests []reconcile.Request
	for i := range plans.Items {
		if ip := &plans.Items[i]; match(ip) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(ip)})
		}
	}
	return requests
}

// Reconcile takes one plan as far as it goes without waiting.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	ip := &v1alpha1.InstallPlan{}
	if err := c.Cached.Get(ctx, req.NamespacedName, ip); err != nil || ip.DeletionTimestamp != nil || plan.StateOf(ip) == plan.Complete {
		c.lookout.Keep(req)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	r := &run{Controller: c, ip: ip, saved: *ip.Status.DeepCopy(), resume: func() { c.wake.Add(req) }}
	after, err := r.pass(ctx)
	c.lookout.Keep(req, r.interests()...)
	if saveErr := client.IgnoreNotFound(r.save(ctx)); saveErr != nil {
		err = saveErr
	}
	if _, outdated := errors.AsType[outdatedError](err); outdated || err == nil {
		return wake.Result(after, err)
	}
	return reconcile.Result{}, err // Conflicts too are retried with back-off: they may last.
}

// interests are in what may lift the plan's refusal.
func (r *run) interests() []wake.Interest {
	if r.problem == nil {
		return nil
	}
	return wake.Refusal(r.ip.Namespace, r.problem, r.checked.Operators)
}
