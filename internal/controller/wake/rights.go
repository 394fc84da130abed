package wake

import (
	"context"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// OnRights has b watch accounts and RBAC. On a change it asks waiting for the
// requests of each namespace whose OperatorGroup names an account.
func OnRights(b *builder.Builder, cached client.Reader, waiting func(ctx context.Context, namespace string) []reconcile.Request) *builder.Builder {
	scoped := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		var groups operatorsv1.OperatorGroupList
		if cached.List(ctx, &groups, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency) != nil {
			return nil // The cache has not started, and will bring everything when it does.
		}
		for i := range groups.Items {
			if group := &groups.Items[i]; group.Spec.ServiceAccountName != "" {
				requests = append(requests, waiting(ctx, group.Namespace)...)
			}
		}
		return requests
	})
	for _, kind := range []client.Object{&corev1.ServiceAccount{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}, &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{}} {
		b = b.Watches(kind, scoped)
	}
	return b
}
