package csv

import (
	"cmp"
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
)

// facts is what a CSV's requirements are judged by. What does not exist has no entry.
type facts struct {
	kubeVersion string
	kinds       map[schema.GroupVersionKind]check.Served
	crds        map[string]*apiextensionsv1.CustomResourceDefinition
	accounts    map[string]*account
}

// account is a ServiceAccount and the rules that RBAC grants it.
type account struct {
	corev1.ServiceAccount
	inNamespace, everywhere []rbacv1.PolicyRule
}

func (c *Controller) gather(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (*facts, error) {
	f := &facts{
		kinds:    c.Discovery.Serves(ctx, check.RequiredKinds(csv)),
		crds:     map[string]*apiextensionsv1.CustomResourceDefinition{},
		accounts: map[string]*account{},
	}
	for _, answer := range f.kinds {
		// That status is how the API server says that an APIService is down.
		if answer.Err != nil && !apierrors.IsServiceUnavailable(answer.Err) {
			return nil, answer.Err
		}
	}
	var err error
	if csv.Spec.MinKubeVersion != "" {
		if f.kubeVersion, err = c.Discovery.Version(ctx); err != nil {
			return nil, err
		}
	}
	for _, described := range csv.GetAllCRDDescriptions() {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Cached.Get(ctx, client.ObjectKey{Name: described.Name}, crd); err == nil {
			f.crds[crd.Name] = crd
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	for _, name := range render.Accounts(csv) {
		if f.accounts[name], err = c.account(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: name}); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// account returns nil if there is none.
func (c *Controller) account(ctx context.Context, key client.ObjectKey) (*account, error) {
	a := &account{}
	if err := c.Cached.Get(ctx, key, &a.ServiceAccount); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	subjects := []string{subjectKey(rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: key.Name}, key.Namespace)}
	for _, group := range append(serviceaccount.MakeGroupNames(key.Namespace), user.AllAuthenticated) {
		subjects = append(subjects, subjectKey(rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group}, ""))
	}
	for _, subject := range subjects {
		var bindings rbacv1.ClusterRoleBindingList
		if err := c.Cached.List(ctx, &bindings, client.MatchingFields{bySubject: subject}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		for _, binding := range bindings.Items {
			if err := c.addRules(ctx, &a.everywhere, binding.RoleRef, ""); err != nil {
				return nil, err
			}
		}
	}
	a.inNamespace = slices.Clone(a.everywhere)
	var bindings rbacv1.RoleBindingList
	if err := c.Cached.List(ctx, &bindings, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for _, binding := range bindings.Items {
		if slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return slices.Contains(subjects, subjectKey(s, key.Namespace)) }) {
			if err := c.addRules(ctx, &a.inNamespace, binding.RoleRef, key.Namespace); err != nil {
				return nil, err
			}
		}
	}
	return a, nil
}

func (c *Controller) addRules(ctx context.Context, rules *[]rbacv1.PolicyRule, ref rbacv1.RoleRef, namespace string) error {
	if ref.Kind == "Role" {
		var role rbacv1.Role
		err := c.Cached.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, &role, client.UnsafeDisableDeepCopy)
		*rules = append(*rules, role.Rules...)
		return client.IgnoreNotFound(err)
	}
	var role rbacv1.ClusterRole
	err := c.Cached.Get(ctx, client.ObjectKey{Name: ref.Name}, &role, client.UnsafeDisableDeepCopy)
	*rules = append(*rules, role.Rules...)
	return client.IgnoreNotFound(err)
}

// subjectKey names a subject as the API server knows it, where an account is a user.
func subjectKey(s rbacv1.Subject, bindingNamespace string) string {
	if s.Kind == rbacv1.ServiceAccountKind {
		return rbacv1.UserKind + " " + serviceaccount.MakeUsername(cmp.Or(s.Namespace, bindingNamespace), s.Name)
	}
	return s.Kind + " " + s.Name
}
