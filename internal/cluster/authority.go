package cluster

import (
	"cmp"
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/rbac"
	"github.com/davit/davit/internal/render"
)

// authority is a check.Authority for one preflight. Its answers mean nothing once err is set.
type authority struct {
	*Inspector
	ctx     context.Context
	account *Account
	held    map[string][]rbacv1.PolicyRule
	allowed map[check.Access]bool
	err     error
}

func newAuthority(ctx context.Context, i *Inspector, account *Account) *authority {
	return &authority{
		Inspector: i, ctx: ctx, account: account, allowed: map[check.Access]bool{},
		held: map[string][]rbacv1.PolicyRule{"": account.Everywhere, account.Namespace: account.InNamespace},
	}
}

func (a *authority) Holds(namespace string) []rbacv1.PolicyRule {
	rules, known := a.held[namespace]
	if !known {
		var err error
		rules, err = a.account.rulesIn(a.ctx, a.Cached, namespace)
		a.held[namespace], a.err = rules, cmp.Or(a.err, err)
	}
	return rules
}

// Allows asks the API server only for what RBAC does not grant: another authorizer may.
func (a *authority) Allows(access check.Access) bool {
	if allowed, known := a.allowed[access]; known || a.err != nil {
		return allowed
	}
	allowed := rbac.Covers(a.Holds(access.Namespace), access.Rule())
	if !allowed {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: serviceaccount.MakeUsername(a.account.Namespace, a.account.Name), Groups: a.account.groups(),
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: access.Verb, Group: access.Group, Resource: access.Resource, Namespace: access.Namespace, Name: access.Name,
			},
		}}
		if err := a.Direct.Create(a.ctx, review); err != nil {
			a.err = fmt.Errorf("reviewing the rights of %s: %w", review.Spec.User, err)
		}
		allowed = review.Status.Allowed
	}
	a.allowed[access] = allowed
	return allowed
}

func (a *authority) Role(ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, bool) {
	rules, err := roleRules(a.ctx, a.Cached, ref, namespace)
	a.err = cmp.Or(a.err, client.IgnoreNotFound(err))
	return rules, err == nil
}

func (a *authority) Exists(object render.Resource) bool {
	if object.GetName() == "" || len(rest.IsValidPathSegmentName(object.GetName())) > 0 {
		return false
	}
	gvk, key := object.GetObjectKind().GroupVersionKind(), client.ObjectKeyFromObject(object)
	var err error
	if gvk.Group == rbacv1.GroupName { // There may be two for each target, and all are cached.
		err = a.Cached.Get(a.ctx, key, object.DeepCopyObject().(client.Object), client.UnsafeDisableDeepCopy)
	} else {
		live := &metav1.PartialObjectMetadata{}
		live.SetGroupVersionKind(gvk)
		err = a.Direct.Get(a.ctx, key, live)
	}
	if !meta.IsNoMatchError(err) {
		a.err = cmp.Or(a.err, client.IgnoreNotFound(err))
	}
	return err == nil
}
