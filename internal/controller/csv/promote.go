package csv

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

type permissions = []v1alpha1.StrategyDeploymentPermissions

// promotable returns the permissions that may be extended to all namespaces:
// those of the recorded bundle, so that editing a CSV gains nothing. Without a
// record they are the CSV's own, which its accounts are by now known to hold.
func (c *Controller) promotable(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (permissions, error) {
	recorded, found, err := c.recordedPermissions(ctx, csv)
	if _, lost := errors.AsType[*finding.Finding](err); lost || err == nil && !found {
		return csv.Spec.InstallStrategy.StrategySpec.Permissions, nil
	}
	return recorded, err
}

func (c *Controller) recordedPermissions(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (_ permissions, found bool, _ error) {
	revision, err := c.Store.Installed(ctx, client.ObjectKeyFromObject(csv))
	if revision == nil {
		return nil, false, err
	}
	if known, found := c.recorded.Get(revision.Digest); found {
		return known.(permissions), true, nil
	}
	content, err := c.Store.Get(ctx, revision.Digest)
	if err != nil {
		return nil, false, err
	}
	recorded := content.Bundle.CSV.Spec.InstallStrategy.StrategySpec.Permissions
	c.recorded.Add(revision.Digest, recorded)
	return recorded, true, nil
}

// promote makes desired the CSV's only promoted roles and bindings. Their
// names hash their content, so one that exists is up to date.
func (c *Controller) promote(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, desired []render.Object) error {
	existing, err := c.clusterRBAC(ctx, csv)
	if err != nil {
		return err
	}
	same := func(a, b client.Object) bool {
		return a.GetName() == b.GetName() && reflect.TypeOf(a) == reflect.TypeOf(b)
	}
	for _, want := range desired {
		if !slices.ContainsFunc(existing, func(have client.Object) bool { return same(have, want.Resource) }) {
			if err := c.Writer.Apply(ctx, want.Resource); err != nil {
				return fmt.Errorf("extending the role %s to all namespaces: %w", want.GetName(), err)
			}
		}
	}
	for _, have := range existing {
		wanted := slices.ContainsFunc(desired, func(want render.Object) bool { return same(have, want.Resource) })
		if have.GetLabels()[render.LabelPromoted] != "" && !wanted {
			if err := c.Cached.Delete(ctx, have); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("withdrawing the role %s from other namespaces: %w", have.GetName(), err)
			}
		}
	}
	return nil
}

// clusterRBAC returns the ClusterRoleBindings and ClusterRoles that have the CSV's owner labels.
func (c *Controller) clusterRBAC(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]client.Object, error) {
	var (
		bindings rbacv1.ClusterRoleBindingList
		roles    rbacv1.ClusterRoleList
		out      []client.Object
	)
	owner := client.MatchingFields{byOwner: client.ObjectKeyFromObject(csv).String()}
	if err := errors.Join(c.Cached.List(ctx, &bindings, owner), c.Cached.List(ctx, &roles, owner)); err != nil {
		return nil, err
	}
	for i := range bindings.Items {
		out = append(out, &bindings.Items[i])
	}
	for i := range roles.Items {
		out = append(out, &roles.Items[i])
	}
	return out, nil
}
