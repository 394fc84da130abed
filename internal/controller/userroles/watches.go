package userroles

import (
	"context"
	"errors"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
)

const (
	// byAPIGroup finds APIServices by their group, and CSVs by those that they claim a part of.
	byAPIGroup = "userroles.apiGroup"
	// byGroupNamespace finds the ClusterRoles of a namespace's OperatorGroups.
	byGroupNamespace = "userroles.groupNamespace"
)

// Setup adds the controller to mgr.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	indexer := mgr.GetFieldIndexer()
	itsNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		return []reconcile.Request{request(o.GetNamespace())}
	})
	// The names of CRDs and of APIServices both end in their group.
	claimants := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return c.claimants(ctx, apiGroupOf(o.GetName()))
	})
	return errors.Join(
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byAPIGroup, func(o client.Object) []string {
			return claimedGroups(o.(*v1alpha1.ClusterServiceVersion))
		}),
		indexer.IndexField(ctx, &apiregistrationv1.APIService{}, byAPIGroup, func(o client.Object) []string {
			return []string{o.(*apiregistrationv1.APIService).Spec.Group}
		}),
		indexer.IndexField(ctx, &rbacv1.ClusterRole{}, byGroupNamespace, func(o client.Object) []string { return []string{groupNamespace(o)} }),
		builder.ControllerManagedBy(mgr).Named("userroles").WithOptions(wake.Backoff()).
			Watches(&operatorsv1.OperatorGroup{}, itsNamespace).
			Watches(&v1alpha1.ClusterServiceVersion{}, itsNamespace).
			Watches(&apiextensionsv1.CustomResourceDefinition{}, claimants).
			Watches(&apiregistrationv1.APIService{}, claimants).
			Watches(&rbacv1.ClusterRole{}, handler.EnqueueRequestsFromMapFunc(c.keepers)).
			Complete(c),
	)
}

func request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: namespace}}
}

// keepers maps a role to the namespaces that may want it.
func (c *Controller) keepers(ctx context.Context, role client.Object) (requests []reconcile.Request) {
	if namespace := groupNamespace(role); namespace != "" {
		return []reconcile.Request{request(namespace)}
	}
	for _, owner := range role.GetOwnerReferences() {
		requests = append(requests, c.claimants(ctx, apiGroupOf(owner.Name))...)
	}
	return requests
}

func (c *Controller) claimants(ctx context.Context, apiGroup string) (requests []reconcile.Request) {
	var csvs v1alpha1.ClusterServiceVersionList
	if c.Cached.List(ctx, &csvs, client.MatchingFields{byAPIGroup: apiGroup}, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency) != nil {
		return nil // The cache has not started, and will bring every CSV when it does.
	}
	for i := range csvs.Items {
		requests = append(requests, request(csvs.Items[i].Namespace))
	}
	return requests
}

func apiGroupOf(name string) string {
	_, group, _ := strings.Cut(name, ".")
	return group
}

// claimed returns the resources that csv says it owns, named as their CRDs are or would be.
func claimed(csv *v1alpha1.ClusterServiceVersion) (names []string) {
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		names = append(names, owned.Name)
	}
	for _, owned := range csv.Spec.APIServiceDefinitions.Owned {
		names = append(names, owned.Name+"."+owned.Group)
	}
	return names
}

func claimedGroups(csv *v1alpha1.ClusterServiceVersion) (groups []string) {
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		groups = append(groups, apiGroupOf(owned.Name))
	}
	for _, owned := range csv.Spec.APIServiceDefinitions.Owned {
		groups = append(groups, owned.Group)
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
