package operatorgroup

import (
	"context"
	"maps"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/tenancy"
)

// byTarget finds groups by the namespaces in their status.
const byTarget = "target"

// Labeller gives each namespace the labels of the groups that target it.
type Labeller struct {
	Cached client.Client
}

// Setup adds the controller to mgr.
func (l *Labeller) Setup(ctx context.Context, mgr manager.Manager) error {
	targets := func(o client.Object) []string { return o.(*operatorsv1.OperatorGroup).Status.Namespaces }
	if err := mgr.GetFieldIndexer().IndexField(ctx, &operatorsv1.OperatorGroup{}, byTarget, targets); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named("targetlabel").WithOptions(wake.Backoff()).
		For(&corev1.Namespace{}).
		// An update maps both the old object and the new.
		Watches(&operatorsv1.OperatorGroup{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) (requests []reconcile.Request) {
			for _, name := range targets(o) {
				requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
			}
			return requests
		})).
		Complete(l)
}

// Reconcile labels one namespace.
func (l *Labeller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var (
		namespace corev1.Namespace
		groups    operatorsv1.OperatorGroupList
	)
	if err := l.Cached.Get(ctx, req.NamespacedName, &namespace); err != nil || namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if err := l.Cached.List(ctx, &groups, client.MatchingFields{byTarget: req.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, err
	}
	next := namespace.DeepCopy()
	maps.DeleteFunc(next.Labels, func(key, _ string) bool { return operatorsv1.IsOperatorGroupLabel(key) })
	for _, group := range groups.Items {
		metav1.SetMetaDataLabel(&next.ObjectMeta, tenancy.Group{UID: group.UID}.Label(), "")
	}
	if maps.Equal(next.Labels, namespace.Labels) {
		return reconcile.Result{}, nil
	}
	return wake.Result(0, client.IgnoreNotFound(l.Cached.Patch(ctx, next, client.MergeFrom(&namespace), client.FieldOwner(apply.FieldManager))))
}
