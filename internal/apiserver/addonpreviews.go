package apiserver

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
)

const (
	addonPreviewResource = "addonpreviews"
	// maxAddonBody has room for the largest upload, in base64.
	maxAddonBody = 3 << 19
)

// addonPreviews is like previews, for add-ons.
type addonPreviews struct {
	compute func(context.Context, *catalogsv1alpha1.AddonPreview) (catalogsv1alpha1.AddonPreviewStatus, error)
}

func (*addonPreviews) New() runtime.Object     { return &catalogsv1alpha1.AddonPreview{} }
func (*addonPreviews) Destroy()                {}
func (*addonPreviews) NamespaceScoped() bool   { return false }
func (*addonPreviews) GetSingularName() string { return "addonpreview" }

func (p *addonPreviews) Create(ctx context.Context, object runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	preview, ok := object.(*catalogsv1alpha1.AddonPreview)
	if !ok {
		return nil, apierrors.NewBadRequest("the request body is not an AddonPreview")
	}
	preview.ManagedFields = nil
	if errs := validation.ValidateObjectMeta(&preview.ObjectMeta, false, validation.NameIsDNSSubdomain, field.NewPath("metadata")); len(errs) > 0 {
		return nil, apierrors.NewInvalid(catalogsv1alpha1.GroupVersion.WithKind("AddonPreview").GroupKind(), preview.Name, errs)
	}
	status, err := p.compute(ctx, preview)
	if err != nil {
		// A NotFound or Forbidden that the manager met must not pass for the caller's.
		return nil, apierrors.NewInternalError(err)
	}
	preview.Spec.Upload, preview.Status = "", status
	return preview, nil
}

// bounded holds all requests but AddonPreviews to maxBody. The library has one limit for all.
func bounded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/"+addonPreviewResource) {
			r.Body = &boundedBody{ReadCloser: r.Body}
		}
		next.ServeHTTP(w, r)
	})
}

// boundedBody fails with a status, which the library passes on as it is.
type boundedBody struct {
	io.ReadCloser
	read int
}

func (b *boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read += n; b.read > maxBody {
		return n, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
	}
	return n, err
}
