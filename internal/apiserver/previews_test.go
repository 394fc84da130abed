package apiserver

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
)

func newPreview(namespace, catalogNamespace string) *catalogsv1alpha1.Preview {
	return &catalogsv1alpha1.Preview{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "radio"},
		Spec:       catalogsv1alpha1.PreviewSpec{Package: "radio", Catalog: "main", CatalogNamespace: catalogNamespace},
	}
}

func TestPreviews(t *testing.T) {
	r := newRig(t)
	findings := []catalogsv1alpha1.Finding{{Code: "Outer", Causes: []catalogsv1alpha1.Finding{{Code: "Inner"}}}}
	r.Preview = func(_ context.Context, p *catalogsv1alpha1.Preview) (catalogsv1alpha1.PreviewStatus, error) {
		if p.Spec.Package == "failing" {
			return catalogsv1alpha1.PreviewStatus{}, apierrors.NewNotFound(schema.GroupResource{Resource: "things"}, "lost")
		}
		changes := []catalogsv1alpha1.Change{{Package: p.Namespace + "/" + p.Spec.Package}}
		return catalogsv1alpha1.PreviewStatus{Changes: changes, Approval: p.Spec.Approval, Findings: findings}, nil
	}
	r.start()
	c, _ := connect(t, "")

	t.Run("is answered for a namespace that does not exist, and not stored", func(t *testing.T) {
		for range 2 {
			p := newPreview("absent", r.GlobalNamespace)
			must(t, c.Create(t.Context(), p))
			equal(t, "status", p.Status, catalogsv1alpha1.PreviewStatus{
				Changes: []catalogsv1alpha1.Change{{Package: "absent/radio"}}, Approval: "Automatic", Findings: findings,
			})
			equal(t, "managed fields", p.ManagedFields, nil)
		}
	})
	t.Run("names every fault", func(t *testing.T) {
		p := newPreview("team", "")
		p.Name, p.Spec = "Not Valid", catalogsv1alpha1.PreviewSpec{Approval: "manual", Scope: "Some"}
		wantError(t, c.Create(t.Context(), p), apierrors.IsInvalid, "metadata.name", "spec.package: Required",
			"spec.catalog: Required", "spec.catalogNamespace: Required", `"Automatic", "Manual"`, `"AllNamespaces", "OwnNamespace"`)
	})
	t.Run("cannot use another namespace's catalog", func(t *testing.T) {
		must(t, c.Create(t.Context(), newPreview("team", "team")))
		wantError(t, c.Create(t.Context(), newPreview("team", "other")), apierrors.IsInvalid, "spec.catalogNamespace", r.GlobalNamespace)
	})
	t.Run("is refused past the size limit", func(t *testing.T) {
		p := newPreview("team", "team")
		p.Spec.Channel = string(make([]byte, maxBody))
		wantError(t, c.Create(t.Context(), p), apierrors.IsRequestEntityTooLargeError)
	})
	t.Run("a failure is the manager's own", func(t *testing.T) {
		p := newPreview("team", "team")
		p.Spec.Package = "failing"
		wantError(t, c.Create(t.Context(), p), apierrors.IsInternalError, "lost")
	})
}
