package render

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
)

// AnnotationStorage on a CRD reads "1/NAMESPACE/CSV/VERSION": in format 1, that
// version is to become the stored one once that CSV has succeeded.
const AnnotationStorage = davit.Prefix + "next-storage-version"

// MarkCRD marks crd as installed with owners, and as a part of the operators that from is.
func MarkCRD(crd *apiextensionsv1.CustomResourceDefinition, from metav1.Object, owners []types.NamespacedName) {
	crd.Labels = merged(crd.Labels, ComponentLabels(from))
	for _, owner := range owners {
		key, value := AlongsideAnnotation(owner)
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, key, value)
	}
}

// DeferStorage keeps the stored version of live in next until csv has succeeded.
// The API server adds a new one to status.storedVersions at once, and the old
// CRD could then not come back.
func DeferStorage(next, live *apiextensionsv1.CustomResourceDefinition, csv types.NamespacedName) {
	stored := func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage }
	versions := next.Spec.Versions
	was, wanted := slices.IndexFunc(live.Spec.Versions, stored), slices.IndexFunc(versions, stored)
	if was < 0 || wanted < 0 {
		return
	}
	kept := slices.IndexFunc(versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Name == live.Spec.Versions[was].Name
	})
	if kept >= 0 && kept != wanted {
		versions[kept].Storage, versions[wanted].Storage = true, false
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, AnnotationStorage, storagePrefix(csv)+versions[wanted].Name)
	}
}

// DeferredStorage returns the version that DeferStorage put off for csv.
func DeferredStorage(crd metav1.Object, csv types.NamespacedName) (version string, deferred bool) {
	return strings.CutPrefix(crd.GetAnnotations()[AnnotationStorage], storagePrefix(csv))
}

func storagePrefix(csv types.NamespacedName) string { return "1/" + csv.String() + "/" }
