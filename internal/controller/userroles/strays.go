package userroles

import (
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
)

// aggregator is the field manager with which Kubernetes fills in aggregated rules.
const aggregator = "clusterrole-aggregation-controller"

// Strays deletes the group roles that Kubernetes brings back. It fills in their
// rules by server-side apply, which creates a role that has just been deleted,
// with those rules and no label.
type Strays struct {
	// Direct shows managed fields.
	Direct client.Client
}

// Setup adds the controller to mgr.
func (s *Strays) Setup(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("strayroles").WithOptions(wake.Backoff()).
		For(&rbacv1.ClusterRole{}, builder.WithPredicates(predicate.NewPredicateFuncs(unlabelled))).Complete(s)
}

func unlabelled(role client.Object) bool {
	return strings.HasPrefix(role.GetName(), groupRolePrefix) && len(role.GetLabels()) == 0
}

// Reconcile leaves a role that anyone else has written to.
func (s *Strays) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var role rbacv1.ClusterRole
	err := s.Direct.Get(ctx, req.NamespacedName, &role)
	if err == nil && len(role.ManagedFields) == 1 && role.ManagedFields[0].Manager == aggregator {
		err = s.Direct.Delete(ctx, &role, client.Preconditions{UID: &role.UID, ResourceVersion: &role.ResourceVersion})
	}
	return wake.Result(0, client.IgnoreNotFound(err))
}
