package rig

import (
	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/upload"
)

// Publish makes operators the whole content of the namespace's own Catalog.
func (n *Namespace) Publish(operators ...fixture.Operator) {
	n.Helper()
	dir := n.TempDir()
	fixture.WriteTree(n.TB, dir, operators...)
	n.Upload(n.Catalog, dir)
}

// Upload makes dir the content of a catalog in the namespace, and returns that once it has loaded.
func (n *Namespace) Upload(name, dir string) *v1alpha1.CatalogSource {
	n.Helper()
	source, chunks, err := upload.Pack(dir, n.Name, name)
	n.Must(err)
	for _, chunk := range chunks {
		n.Must(client.IgnoreAlreadyExists(n.Client.Create(n.Context(), chunk)))
	}
	if err := n.Client.Create(n.Context(), source.DeepCopy()); apierrors.IsAlreadyExists(err) {
		Edit(n, name, func(live *v1alpha1.CatalogSource) { live.Spec.ConfigMap = source.Spec.ConfigMap })
	} else {
		n.Must(err)
	}
	return Await(n, name, func(live *v1alpha1.CatalogSource) bool {
		loaded := meta.FindStatusCondition(live.Status.Conditions, davit.ConditionLoaded)
		return loaded != nil && loaded.Status == metav1.ConditionTrue && loaded.ObservedGeneration == live.Generation
	})
}

// ByHand does what a person does who has no catalog: it creates the operator's
// CRD, account and role where they are missing, and then its CSV.
func (n *Namespace) ByHand(o fixture.Operator) *v1alpha1.ClusterServiceVersion {
	n.Helper()
	csv := o.CSV()
	csv.Namespace = n.Name
	objects := []client.Object{o.CRD(), &corev1.ServiceAccount{ObjectMeta: n.Meta(o.Package)}}
	for _, p := range csv.Spec.InstallStrategy.StrategySpec.Permissions {
		name := "by-hand-" + o.Name() + "-" + p.ServiceAccountName
		objects = append(objects, &rbacv1.Role{ObjectMeta: n.Meta(name), Rules: p.Rules}, &rbacv1.RoleBinding{
			ObjectMeta: n.Meta(name), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: p.ServiceAccountName}},
		})
	}
	for _, object := range objects {
		n.Must(client.IgnoreAlreadyExists(n.Client.Create(n.Context(), object)))
	}
	n.Create(csv)
	return csv
}

// Want fails the test, and goes on, unless got equals want.
func Want[T any](n *Namespace, what string, got, want T) {
	n.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		n.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
