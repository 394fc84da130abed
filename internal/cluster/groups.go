package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

// Group reads the group of a namespace, as tenancy.Of gives it.
func Group(ctx context.Context, cached client.Reader, namespace string) (_ tenancy.Group, unusable *finding.Finding, _ error) {
	var groups operatorsv1.OperatorGroupList
	if err := cached.List(ctx, &groups, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return tenancy.Group{}, nil, err
	}
	namespaces, err := Selectable(ctx, cached, groups.Items)
	if err != nil {
		return tenancy.Group{}, nil, err
	}
	group, unusable := tenancy.Of(namespace, groups.Items, namespaces)
	return group, unusable, nil
}

// Selectable returns the cluster's namespaces if one of groups has a selector.
// They share memory with the cache.
func Selectable(ctx context.Context, cached client.Reader, groups []operatorsv1.OperatorGroup) ([]corev1.Namespace, error) {
	if !slices.ContainsFunc(groups, func(g operatorsv1.OperatorGroup) bool { return tenancy.Selects(&g) }) {
		return nil, nil
	}
	var namespaces corev1.NamespaceList
	err := cached.List(ctx, &namespaces, client.UnsafeDisableDeepCopy)
	return namespaces.Items, err
}

// Holders returns, sorted, the groups that hold one of apis.
func Holders(ctx context.Context, cached client.Reader, apis []string) ([]tenancy.Group, error) {
	return indexedGroups(ctx, cached, byHeldAPI, apis)
}

// Serving returns, sorted, the groups that hold some API and target the namespace.
func Serving(ctx context.Context, cached client.Reader, namespace string) ([]tenancy.Group, error) {
	return indexedGroups(ctx, cached, byServed, []string{namespace, corev1.NamespaceAll})
}

func indexedGroups(ctx context.Context, cached client.Reader, index string, keys []string) ([]tenancy.Group, error) {
	found := map[types.UID]tenancy.Group{}
	for _, key := range keys {
		var groups operatorsv1.OperatorGroupList
		if err := cached.List(ctx, &groups, client.MatchingFields{index: key}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		for i := range groups.Items {
			if _, seen := found[groups.Items[i].UID]; !seen {
				found[groups.Items[i].UID] = tenancy.Published(&groups.Items[i])
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b tenancy.Group) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	}), nil
}
