package planner

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/inventory"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// HeldOver reports whether the next version needs approval because OLM was holding it back.
func (v *Verdict) HeldOver() bool {
	at := davit.NothingInstalled
	if v.Operator != nil {
		at = v.Operator.CSV.Name
	}
	return v.policy.HeldAt == at
}

func (v *Verdict) manual() bool {
	return v.Subscription.GetInstallPlanApproval() == v1alpha1.ApprovalManual || v.HeldOver()
}

// HoldSpent reports whether the Subscription has davit.AnnotationHeldAt and no
// use for it: the operator has moved on, or turns out to have nowhere to go.
func (s *State) HoldSpent(v *Verdict) bool {
	if v.policy.HeldAt == "" || v.Operator == nil || v.Plan != nil || v.Blocked != nil {
		return false
	}
	return !v.HeldOver() || v.Offer == nil && v.Held == nil && v.Awaits == nil && s.AtRest(v.Operator) &&
		!slices.ContainsFunc(s.Catalogs, func(c Catalog) bool { return c.Loading() })
}

// Inherited reports whether the status of sub refers to a plan that OLM completed.
func (s *State) Inherited(sub *v1alpha1.Subscription) bool {
	return sub.Status.InstallPlanRef != nil && slices.Contains(s.inherited, sub.Status.InstallPlanRef.UID)
}

// liveInventory is inventoryOf, with the names that OLM chose where it installed csv.
func (p *Planner) liveInventory(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, group tenancy.Group, config *v1alpha1.SubscriptionConfig) (inventory.Inventory, error) {
	items, err := p.inventoryOf(ctx, csv, group, config)
	if err != nil {
		return nil, err
	}
	var desired, live []render.Resource
	for _, item := range items {
		desired = append(desired, item.Resource)
	}
	for _, list := range []client.ObjectList{
		&rbacv1.RoleList{}, &rbacv1.RoleBindingList{}, &rbacv1.ClusterRoleList{}, &rbacv1.ClusterRoleBindingList{},
		&admissionv1.ValidatingWebhookConfigurationList{}, &admissionv1.MutatingWebhookConfigurationList{},
	} {
		if err := p.Cached.List(ctx, list, client.MatchingLabels{render.LabelOwner: csv.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		// It fails only on what is no list.
		_ = meta.EachListItem(list, func(o runtime.Object) error {
			if origin, labelled := render.Origin(o.(render.Resource)); labelled && origin == client.ObjectKeyFromObject(csv) {
				live = append(live, o.(render.Resource))
			}
			return nil
		})
	}
	render.InheritNames(desired, live)
	return items, nil
}
