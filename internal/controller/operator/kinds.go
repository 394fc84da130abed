// Package operator keeps the Operator index: Adopter labels the parts of each
// install, and Indexer lists what has such a label.
package operator

import (
	"context"
	"errors"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit/davit/internal/render"
)

// Kinds are those that an Operator can have as components.
type Kinds []kind

type kind struct {
	gvk    schema.GroupVersionKind
	object client.Object
	list   client.ObjectList
	cache  cache.Cache
}

// component is an object that shares memory with a cache.
type component struct {
	client.Object
	gvk schema.GroupVersionKind
}

// NewKinds reads each kind in the form in which other controllers have it
// cached anyway. It adds one watch, for the metadata of managed Secrets.
func NewKinds(mgr manager.Manager) (Kinds, error) {
	managed, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(),
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{render.LabelManaged: "true"}),
		DefaultTransform:     withoutAnnotations,
	})
	if err != nil {
		return nil, err
	}
	kinds := Kinds{metadataOf("Secret", managed), metadataOf("ConfigMap", mgr.GetCache())}
	for _, k := range []kind{
		{object: &appsv1.Deployment{}, list: &appsv1.DeploymentList{}},
		{object: &corev1.Service{}, list: &corev1.ServiceList{}},
		{object: &corev1.Namespace{}, list: &corev1.NamespaceList{}},
		{object: &corev1.ServiceAccount{}, list: &corev1.ServiceAccountList{}},
		{object: &rbacv1.Role{}, list: &rbacv1.RoleList{}},
		{object: &rbacv1.RoleBinding{}, list: &rbacv1.RoleBindingList{}},
		{object: &rbacv1.ClusterRole{}, list: &rbacv1.ClusterRoleList{}},
		{object: &rbacv1.ClusterRoleBinding{}, list: &rbacv1.ClusterRoleBindingList{}},
		{object: &apiregistrationv1.APIService{}, list: &apiregistrationv1.APIServiceList{}},
		{object: &apiextensionsv1.CustomResourceDefinition{}, list: &apiextensionsv1.CustomResourceDefinitionList{}},
		{object: &v1alpha1.Subscription{}, list: &v1alpha1.SubscriptionList{}},
		{object: &v1alpha1.InstallPlan{}, list: &v1alpha1.InstallPlanList{}},
		{object: &v1alpha1.ClusterServiceVersion{}, list: &v1alpha1.ClusterServiceVersionList{}},
		{object: &operatorsv2.OperatorCondition{}, list: &operatorsv2.OperatorConditionList{}},
	} {
		if k.gvk, err = apiutil.GVKForObject(k.object, mgr.GetScheme()); err != nil {
			return nil, err
		}
		k.cache = mgr.GetCache()
		kinds = append(kinds, k)
	}
	return kinds, mgr.Add(managed)
}

// withoutAnnotations matters for Secrets, whose data kubectl repeats in one.
func withoutAnnotations(object any) (any, error) {
	if o, is := object.(*metav1.PartialObjectMetadata); is {
		o.Annotations, o.ManagedFields = nil, nil
	}
	return object, nil
}

func metadataOf(name string, c cache.Cache) kind {
	object, list := &metav1.PartialObjectMetadata{}, &metav1.PartialObjectMetadataList{}
	object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(name))
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(name + "List"))
	return kind{gvk: object.GroupVersionKind(), object: object, list: list, cache: c}
}

// watch indexes every kind as field, and has b tell h of its changes.
func (kinds Kinds) watch(ctx context.Context, b *builder.Builder, field string, keys client.IndexerFunc, h handler.EventHandler) error {
	var errs []error
	for _, k := range kinds {
		errs = append(errs, k.cache.IndexField(ctx, k.object, field, keys))
		b.WatchesRawSource(source.Kind(k.cache, k.object, h))
	}
	return errors.Join(errs...)
}

// find returns the objects of every kind that have key in an index.
func (kinds Kinds) find(ctx context.Context, field, key string) ([]component, error) {
	var found []component
	for _, k := range kinds {
		list := k.list.DeepCopyObject().(client.ObjectList)
		err := k.cache.List(ctx, list, client.MatchingFields{field: key}, client.UnsafeDisableDeepCopy)
		if err == nil {
			err = meta.EachListItem(list, func(o runtime.Object) error {
				found = append(found, component{o.(client.Object), k.gvk})
				return nil
			})
		}
		if err != nil {
			return nil, fmt.Errorf("listing kind %s: %w", k.gvk.Kind, err)
		}
	}
	return found, nil
}

// copied reports whether o is a copy of a CSV, or belongs to one.
func copied(o client.Object) bool {
	if csv, is := o.(*v1alpha1.ClusterServiceVersion); is {
		return csv.IsCopied()
	}
	_, labelled := o.GetLabels()[v1alpha1.CopiedLabelKey]
	return labelled
}
