package apiserver

import (
	"context"
	"fmt"
	"slices"

	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
)

// previews is the storage of a resource that stores nothing.
type previews struct {
	global  string
	compute func(context.Context, *catalogsv1alpha1.Preview) (catalogsv1alpha1.PreviewStatus, error)
}

var _ rest.Creater = (*previews)(nil) //nolint:misspell // The library spells it so.

func (*previews) New() runtime.Object     { return &catalogsv1alpha1.Preview{} }
func (*previews) Destroy()                {}
func (*previews) NamespaceScoped() bool   { return true }
func (*previews) GetSingularName() string { return "preview" }

func (p *previews) Create(ctx context.Context, object runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	preview, ok := object.(*catalogsv1alpha1.Preview)
	if !ok {
		return nil, apierrors.NewBadRequest("the request body is not a Preview")
	}
	preview.ManagedFields, preview.Status = nil, catalogsv1alpha1.PreviewStatus{}
	if errs := validatePreview(preview, p.global); len(errs) > 0 {
		return nil, apierrors.NewInvalid(catalogsv1alpha1.GroupVersion.WithKind("Preview").GroupKind(), preview.Name, errs)
	}
	if preview.Spec.Approval == "" {
		preview.Spec.Approval = operators.ApprovalAutomatic
	}
	status, err := p.compute(ctx, preview)
	switch {
	case apierrors.IsServiceUnavailable(err):
		return nil, err
	case err != nil:
		// A NotFound or Forbidden that the manager met must not pass for the caller's.
		return nil, apierrors.NewInternalError(err)
	}
	preview.Status = status
	return preview, nil
}

func validatePreview(p *catalogsv1alpha1.Preview, global string) field.ErrorList {
	errs := validation.ValidateObjectMeta(&p.ObjectMeta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata"))
	spec := field.NewPath("spec")
	if p.Spec.Package == "" {
		errs = append(errs, field.Required(spec.Child("package"), "the name of a package"))
	}
	if p.Spec.Catalog == "" {
		errs = append(errs, field.Required(spec.Child("catalog"), "the name of a CatalogSource"))
	}
	// The caller's rights were checked for the Preview's namespace alone.
	switch path := spec.Child("catalogNamespace"); p.Spec.CatalogNamespace {
	case "":
		errs = append(errs, field.Required(path, "the namespace of the CatalogSource"))
	case p.Namespace, global:
	default:
		errs = append(errs, field.Invalid(path, p.Spec.CatalogNamespace,
			fmt.Sprintf("namespace %q sees only its own catalogs and those of %q", p.Namespace, global)))
	}
	errs = append(errs, oneOf(spec.Child("approval"), p.Spec.Approval, operators.ApprovalAutomatic, operators.ApprovalManual)...)
	return append(errs, oneOf(spec.Child("scope"), p.Spec.Scope, catalogsv1alpha1.ScopeAllNamespaces, catalogsv1alpha1.ScopeOwnNamespace)...)
}

// oneOf checks an optional field.
func oneOf[T ~string](path *field.Path, value T, valid ...T) field.ErrorList {
	if value == "" || slices.Contains(valid, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, valid)}
}
