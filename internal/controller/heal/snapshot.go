package heal

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// The functions here are pure. They turn what runs back into a bundle.

// unheld returns the accounts that lack something of what the CSV asks for them.
func unheld(csv *v1alpha1.ClusterServiceVersion, accounts map[string]*cluster.Account) []string {
	var names []string
	add := func(entries []v1alpha1.StrategyDeploymentPermissions, clusterWide bool) {
		for _, entry := range entries {
			g := grant{entry.ServiceAccountName, entry.Rules, clusterWide}
			if a := accounts[g.account]; a == nil || !g.heldBy(a) {
				names = append(names, g.account)
			}
		}
	}
	add(csv.Spec.InstallStrategy.StrategySpec.Permissions, false)
	add(csv.Spec.InstallStrategy.StrategySpec.ClusterPermissions, true)
	slices.Sort(names)
	return slices.Compact(names)
}

// asShipped returns the metadata of a live object without what its cluster added.
func asShipped(live metav1.ObjectMeta) metav1.ObjectMeta {
	shipped := metav1.ObjectMeta{Name: live.Name, Labels: maps.Clone(live.Labels), Annotations: maps.Clone(live.Annotations)}
	maps.DeleteFunc(shipped.Labels, func(key, _ string) bool { return strings.HasPrefix(key, render.ComponentPrefix) })
	added := slices.Collect(maps.Keys(tenancy.Group{}.Annotations()))
	added = slices.AppendSeq(added, maps.Keys(render.Alongside(&live)))
	for _, key := range append(added, render.AnnotationProperties, corev1.LastAppliedConfigAnnotation) {
		delete(shipped.Annotations, key)
	}
	return shipped
}

func shippedCSV(live *v1alpha1.ClusterServiceVersion) *v1alpha1.ClusterServiceVersion {
	return &v1alpha1.ClusterServiceVersion{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind},
		ObjectMeta: asShipped(live.ObjectMeta),
		Spec:       *live.Spec.DeepCopy(),
	}
}

func shippedCRD(live *apiextensionsv1.CustomResourceDefinition) (bundle.Manifest, error) {
	gvk := apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
	crd := apiextensionsv1.CustomResourceDefinition{ObjectMeta: asShipped(live.ObjectMeta), Spec: live.Spec}
	crd.SetGroupVersionKind(gvk)
	data, err := json.Marshal(crd)
	return bundle.Manifest{GVK: gvk, Name: crd.Name, JSON: data}, err
}
