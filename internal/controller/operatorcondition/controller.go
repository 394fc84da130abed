// Package operatorcondition gives each CSV the OperatorCondition through which
// its operator can hold back an upgrade, and the right to write that one object.
package operatorcondition

import (
	"context"
	"errors"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
)

// Controller takes requests for a CSV, whose OperatorCondition has the same name.
type Controller struct {
	Cached client.Client
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(mgr manager.Manager) error {
	original := predicate.NewPredicateFuncs(func(o client.Object) bool { return !v1alpha1.IsCopied(o) })
	return builder.ControllerManagedBy(mgr).Named("operatorcondition").WithOptions(wake.Backoff()).
		For(&v1alpha1.ClusterServiceVersion{}, builder.WithPredicates(original)).
		Watches(&operatorsv2.OperatorCondition{}, &handler.EnqueueRequestForObject{}).
		Watches(&rbacv1.Role{}, handler.EnqueueRequestsFromMapFunc(namesakes)).
		Watches(&rbacv1.RoleBinding{}, handler.EnqueueRequestsFromMapFunc(namesakes)).
		Complete(c)
}

// Reconcile keeps the objects of one CSV. The garbage collector removes them.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	csv := &v1alpha1.ClusterServiceVersion{}
	if err := c.Cached.Get(ctx, req.NamespacedName, csv, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if csv.IsCopied() || csv.DeletionTimestamp != nil || cluster.Malformed(csv) != nil {
		return reconcile.Result{}, nil
	}
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: req.Namespace}, &namespace); err != nil || namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, err
	}
	condition, err := c.keepCondition(ctx, csv)
	if condition != nil && err == nil {
		err = errors.Join(c.keepAccess(ctx, csv, condition), c.keepStatus(ctx, condition))
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, nil
	}
	return wake.Result(0, client.IgnoreNotFound(err))
}

// keepCondition returns nil while an earlier one is on its way out.
func (c *Controller) keepCondition(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (*operatorsv2.OperatorCondition, error) {
	live := &operatorsv2.OperatorCondition{ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: csv.Name}}
	switch err := c.Cached.Get(ctx, client.ObjectKeyFromObject(csv), live); {
	case apierrors.IsNotFound(err):
		describe(live, csv)
		return live, c.Cached.Create(ctx, live)
	case err != nil || live.DeletionTimestamp != nil:
		return nil, err
	case cluster.Malformed(live) != nil:
		return live, nil // Its operator keeps the right to correct it.
	case controlledBy(live, csvKind, csv.Name) && !metav1.IsControlledBy(live, csv):
		// What an earlier install of this version said does not hold for this one.
		return nil, c.remove(ctx, live)
	}
	next := live.DeepCopy()
	if describe(next, csv); equality.Semantic.DeepEqual(next, live) {
		return live, nil
	}
	// An update would also write the conditions of others back, as Go reads them.
	return next, c.Cached.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}))
}

func (c *Controller) keepStatus(ctx context.Context, condition *operatorsv2.OperatorCondition) error {
	status := mirror(condition)
	if equality.Semantic.DeepEqual(status, condition.Status.Conditions) {
		return nil
	}
	condition.Status.Conditions = status
	return c.Cached.Status().Update(ctx, condition)
}

// remove deletes object, unless it has changed since it was read.
func (c *Controller) remove(ctx context.Context, object client.Object) error {
	return client.IgnoreNotFound(c.Cached.Delete(ctx, object, client.Preconditions{ResourceVersion: new(object.GetResourceVersion())}))
}
