package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// The API server labels the APIServices of its own groups so. Those of CRDs have another value.
const (
	labelAutoManaged = "kube-aggregator.kubernetes.io/automanaged"
	builtIn          = "onstart"
)

// gatherScope fills in in.Facts.Scope, once the other facts are there.
func (i *Inspector) gatherScope(ctx context.Context, in *check.Input) (err error) {
	scope := &in.Facts.Scope
	if scope.Reserved, err = i.reservedGroups(ctx, in.Group.Namespace); err != nil {
		return err
	}
	key := client.ObjectKey{Namespace: in.Group.Namespace, Name: in.Group.Account}
	account, err := ReadAccount(ctx, i.Cached, key)
	if scope.NoAccount = account == nil; account == nil {
		return err
	}
	reach, err := Reach(ctx, i.Cached, in.Group)
	if err != nil {
		return err
	}
	answers := newAuthority(ctx, i, account)
	scope.Lacks = check.Lacking(in.Writes(reach), answers)
	return cmp.Or(answers.err, ctx.Err())
}

// Reach returns the group with only those targets that take new objects.
func Reach(ctx context.Context, cached client.Reader, group tenancy.Group) (tenancy.Group, error) {
	if group.Global() {
		return group, nil
	}
	targets := group.Targets
	group.Targets = nil
	for _, target := range targets {
		var namespace corev1.Namespace
		if err := cached.Get(ctx, client.ObjectKey{Name: target}, &namespace, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return group, err
		} else if err == nil && namespace.DeletionTimestamp == nil {
			group.Targets = append(group.Targets, target)
		}
	}
	return group, nil
}

func (i *Inspector) reservedGroups(ctx context.Context, namespace string) ([]string, error) {
	var services apiregistrationv1.APIServiceList
	err := i.Cached.List(ctx, &services, client.UnsafeDisableDeepCopy)
	var groups []string
	for _, s := range services.Items {
		if s.Labels[labelAutoManaged] == builtIn || s.Spec.Service != nil && s.Spec.Service.Namespace != namespace {
			groups = append(groups, s.Spec.Group)
		}
	}
	return groups, err
}

// ForeignCRD reports whether a CRD is anything but installed for that namespace
// alone. The marks of CSVs that are gone count, since their objects may remain.
func ForeignCRD(ctx context.Context, cached client.Reader, crd *apiextensionsv1.CustomResourceDefinition, namespace string) (bool, error) {
	marks := render.Alongside(crd)
	for _, owner := range marks {
		if owner.Namespace != namespace {
			return true, nil
		}
	}
	var csvs v1alpha1.ClusterServiceVersionList
	err := cached.List(ctx, &csvs, client.UnsafeDisableDeepCopy)
	return len(marks) == 0 || slices.ContainsFunc(csvs.Items, func(csv v1alpha1.ClusterServiceVersion) bool {
		return csv.Namespace != namespace && !csv.IsCopied() && csv.OwnsCRD(crd.Name)
	}), err
}
