// Package userroles keeps the ClusterRoles through which people may use the
// APIs that operators provide.
package userroles

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Controller reconciles the roles of one namespace's groups and operators.
type Controller struct {
	Cached client.Client
}

// Reconcile takes the namespace from the request's name.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	desired, err := c.desired(ctx, req.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	var existing rbacv1.ClusterRoleList
	errs := []error{c.Cached.List(ctx, &existing, client.MatchingFields{byGroupNamespace: req.Name})}
	for _, role := range existing.Items {
		if desired[role.Name] == nil {
			errs = append(errs, client.IgnoreNotFound(c.Cached.Delete(ctx, &role, client.Preconditions{UID: &role.UID})))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(desired)) {
		if err := c.keep(ctx, desired[name]); err != nil {
			errs = append(errs, fmt.Errorf("writing ClusterRole %s: %w", name, err))
		}
	}
	return wake.Result(0, errors.Join(errs...))
}

// desired returns the roles by name. Those of an API wait for its CSV to succeed.
func (c *Controller) desired(ctx context.Context, namespace string) (map[string]*rbacv1.ClusterRole, error) {
	var (
		groups operatorsv1.OperatorGroupList
		csvs   v1alpha1.ClusterServiceVersionList
	)
	for _, list := range []client.ObjectList{&groups, &csvs} {
		if err := c.Cached.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	var roles []*rbacv1.ClusterRole
	slices.SortFunc(csvs.Items, func(a, b v1alpha1.ClusterServiceVersion) int { return strings.Compare(a.Name, b.Name) })
	for i := range groups.Items {
		group := tenancy.Published(&groups.Items[i])
		var keys []string
		for j := range csvs.Items {
			csv := &csvs.Items[j]
			apis, err := c.provided(ctx, group, csv)
			if err != nil {
				return nil, err
			}
			for _, a := range apis {
				if keys = append(keys, a.key()); csv.Status.Phase == v1alpha1.CSVPhaseSucceeded && len(groups.Items) == 1 {
					roles = append(roles, a.roles()...)
				}
			}
		}
		if group.Static {
			keys = group.Provided
		}
		roles = append(roles, groupRoles(group, slices.Compact(slices.Sorted(slices.Values(keys))))...)
	}
	byName := map[string]*rbacv1.ClusterRole{}
	for _, role := range roles {
		byName[role.Name] = role
	}
	return byName, nil
}

func (c *Controller) provided(ctx context.Context, group tenancy.Group, csv *v1alpha1.ClusterServiceVersion) ([]api, error) {
	if csv.IsCopied() {
		return nil, nil
	}
	e := &evidence{group: group, crds: map[string]*apiextensionsv1.CustomResourceDefinition{}, services: map[string][]apiregistrationv1.APIService{}}
	for _, name := range claimed(csv) {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Cached.Get(ctx, client.ObjectKey{Name: name}, crd, client.UnsafeDisableDeepCopy); err == nil {
			e.crds[name] = crd
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	for _, apiGroup := range claimedGroups(csv) {
		var services apiregistrationv1.APIServiceList
		if err := c.Cached.List(ctx, &services, client.MatchingFields{byAPIGroup: apiGroup}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		e.services[apiGroup] = services.Items
	}
	for _, name := range render.Accounts(csv) {
		account, err := cluster.ReadAccount(ctx, c.Cached, client.ObjectKey{Namespace: csv.Namespace, Name: name})
		if err != nil {
			return nil, err
		}
		if account != nil {
			e.held = append(e.held, account.InNamespace...)
		}
	}
	return e.provided(csv), nil
}

// keep creates a role or puts it right.
func (c *Controller) keep(ctx context.Context, desired *rbacv1.ClusterRole) error {
	live := &rbacv1.ClusterRole{}
	if err := c.Cached.Get(ctx, client.ObjectKeyFromObject(desired), live, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		return c.Cached.Create(ctx, desired.DeepCopy(), client.FieldOwner(apply.FieldManager))
	} else if err != nil {
		return err
	}
	next := update(live, desired)
	if next == nil {
		return nil
	}
	// Without a lock, so as not to race Kubernetes as it fills in aggregated rules. A stray
	// that has gone meanwhile wakes no namespace, so that error too must bring on another try.
	return c.Cached.Patch(ctx, next, client.MergeFrom(live), client.FieldOwner(apply.FieldManager))
}

// update returns live as it must become, or nil if it is in order or is somebody else's.
func update(live, desired *rbacv1.ClusterRole) *rbacv1.ClusterRole {
	for _, source := range desired.OwnerReferences {
		if !slices.ContainsFunc(live.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == source.UID }) {
			return nil
		}
	}
	next := live.DeepCopy()
	for key, value := range desired.Labels {
		metav1.SetMetaDataLabel(&next.ObjectMeta, key, value)
	}
	if next.AggregationRule = desired.AggregationRule.DeepCopy(); next.AggregationRule == nil {
		next.Rules = desired.DeepCopy().Rules
	}
	if equality.Semantic.DeepEqual(next, live) {
		return nil
	}
	return next
}
