package csv

import (
	"context"
	"errors"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

type permissions = []v1alpha1.StrategyDeploymentPermissions

// promotable returns the permissions that may be extended to other namespaces:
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
	installs, err := c.Store.Installs(ctx, csv.Namespace)
	revision, found := installs[csv.UID]
	if !found {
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

func rbacKinds() []client.ObjectList {
	return []client.ObjectList{&rbacv1.ClusterRoleBindingList{}, &rbacv1.ClusterRoleList{}, &rbacv1.RoleBindingList{}, &rbacv1.RoleList{}}
}

// promote extends the CSV's permissions to the other targets of its group that exist.
func (c *Controller) promote(ctx context.Context, s *surroundings) error {
	reach, err := cluster.Reach(ctx, c.Cached, s.group)
	if err != nil {
		return err
	}
	var desired []render.Resource
	if slices.ContainsFunc(reach.Targets, func(target string) bool { return target != s.csv.Namespace }) {
		permissions, err := c.promotable(ctx, s.csv)
		if err != nil {
			return err
		}
		desired = render.Promoted(s.csv, reach, permissions)
	}
	inherited, err := c.inheritPromoted(ctx, s.csv, desired)
	if err != nil {
		return err
	}
	if err := c.keep(apply.As(ctx, s.group), without(desired, inherited)...); err != nil {
		return err
	}
	promoted, err := c.promoted(ctx, s.csv)
	if err != nil {
		return err
	}
	return c.remove(ctx, without(promoted, desired))
}

// inheritPromoted renames desired to what OLM promoted, and marks that so that it
// can be withdrawn. This grants nothing, so a scoped account need not be able to do it.
func (c *Controller) inheritPromoted(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, desired []render.Resource) ([]render.Resource, error) {
	existing, err := c.labelled(ctx, client.ObjectKeyFromObject(csv), rbacKinds())
	if err != nil {
		return nil, err
	}
	inherited := render.InheritNames(desired, existing)
	for _, live := range inherited {
		if live.GetLabels()[render.LabelPromoted] != "" {
			continue
		}
		next := live.DeepCopyObject().(client.Object)
		next.GetLabels()[render.LabelPromoted] = "true"
		if err := c.Cached.Update(ctx, next, client.FieldOwner(apply.FieldManager)); err != nil {
			return nil, err
		}
	}
	return inherited, nil
}

// withdraw deletes the CSV's promoted roles and bindings, but for those that stay.
func (c *Controller) withdraw(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, stays func(render.Resource) bool) error {
	promoted, err := c.promoted(ctx, csv)
	if err != nil {
		return err
	}
	return c.remove(ctx, slices.DeleteFunc(promoted, stays))
}

func (c *Controller) promoted(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]render.Resource, error) {
	all, err := c.labelled(ctx, client.ObjectKeyFromObject(csv), rbacKinds())
	return slices.DeleteFunc(all, func(o render.Resource) bool { return o.GetLabels()[render.LabelPromoted] == "" }), err
}
