package manager

import (
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
)

// cacheOptions keep out of memory what the controllers do not read.
func cacheOptions(newInformer cluster.NewInformerFunc, trust Trust) cache.Options {
	managed := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{render.LabelManaged: "true"})}
	kept, _ := labels.NewRequirement(store.LabelStored, selection.In, []string{store.StoredRecord, store.StoredCertificate}) // All are constants.
	return cache.Options{
		NewInformer:      newInformer,
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:                              {Label: labels.NewSelector().Add(*kept)},
			&operatorsv1.OperatorGroup{}:                  {Transform: trust.markGroup},
			&corev1.Service{}:                             managed,
			&appsv1.Deployment{}:                          managed,
			&admissionv1.MutatingWebhookConfiguration{}:   managed,
			&admissionv1.ValidatingWebhookConfiguration{}: managed,
			&apiextensionsv1.CustomResourceDefinition{}:   {Transform: withoutSchemas},
			&v1alpha1.ClusterServiceVersion{}:             {Label: cluster.Originals()},
		},
	}
}

// withoutSchemas leaves a CRD's names, versions and conditions, which is what a
// CSV's requirements look at. Such a CRD must never be written back.
func withoutSchemas(object any) (any, error) {
	if crd, isCRD := object.(*apiextensionsv1.CustomResourceDefinition); isCRD {
		crd.ManagedFields = nil
		delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
		for i := range crd.Spec.Versions {
			crd.Spec.Versions[i].Schema = nil
		}
	}
	return object, nil
}
