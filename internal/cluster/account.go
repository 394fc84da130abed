package cluster

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Account is a ServiceAccount and the rules that RBAC grants it.
type Account struct {
	corev1.ServiceAccount
	InNamespace, Everywhere []rbacv1.PolicyRule
}

// ReadAccount returns nil if there is none.
func ReadAccount(ctx context.Context, cached client.Reader, key client.ObjectKey) (*Account, error) {
	a := &Account{}
	if err := cached.Get(ctx, key, &a.ServiceAccount); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	for _, subject := range a.subjects() {
		var bindings rbacv1.ClusterRoleBindingList
		if err := cached.List(ctx, &bindings, client.MatchingFields{bySubject: subject}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		for _, binding := range bindings.Items {
			rules, err := roleRules(ctx, cached, binding.RoleRef, "")
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			a.Everywhere = append(a.Everywhere, rules...)
		}
	}
	var err error
	if a.InNamespace, err = a.rulesIn(ctx, cached, key.Namespace); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Account) groups() []string {
	return append(serviceaccount.MakeGroupNames(a.Namespace), user.AllAuthenticated)
}

func (a *Account) subjects() []string {
	subjects := []string{subjectKey(rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: a.Name}, a.Namespace)}
	for _, group := range a.groups() {
		subjects = append(subjects, subjectKey(rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group}, ""))
	}
	return subjects
}

// rulesIn returns what the account holds in any one namespace.
func (a *Account) rulesIn(ctx context.Context, cached client.Reader, namespace string) ([]rbacv1.PolicyRule, error) {
	var bindings rbacv1.RoleBindingList
	if err := cached.List(ctx, &bindings, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	held, subjects := slices.Clone(a.Everywhere), a.subjects()
	for _, binding := range bindings.Items {
		if slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return slices.Contains(subjects, subjectKey(s, namespace)) }) {
			rules, err := roleRules(ctx, cached, binding.RoleRef, namespace)
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			held = append(held, rules...)
		}
	}
	return held, nil
}

func roleRules(ctx context.Context, cached client.Reader, ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	if ref.Kind == "Role" {
		var role rbacv1.Role
		err := cached.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, &role, client.UnsafeDisableDeepCopy)
		return role.Rules, err
	}
	var role rbacv1.ClusterRole
	err := cached.Get(ctx, client.ObjectKey{Name: ref.Name}, &role, client.UnsafeDisableDeepCopy)
	return role.Rules, err
}

// subjectKey names a subject as the API server knows it, where an account is a user.
func subjectKey(s rbacv1.Subject, bindingNamespace string) string {
	if s.Kind == rbacv1.ServiceAccountKind {
		return rbacv1.UserKind + " " + serviceaccount.MakeUsername(cmp.Or(s.Namespace, bindingNamespace), s.Name)
	}
	return s.Kind + " " + s.Name
}
