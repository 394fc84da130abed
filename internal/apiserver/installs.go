package apiserver

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	catalogsv1alpha1 "github.com/davit/davit/api/catalogs/v1alpha1"
)

var installResource = catalogsv1alpha1.GroupVersion.WithResource("installs").GroupResource()

// installs shows the users of a namespace what only the manager may read: its records.
type installs struct {
	describe func(ctx context.Context, namespace, pkg string) (*catalogsv1alpha1.InstallStatus, error)
}

var _ rest.Getter = (*installs)(nil)

func (*installs) New() runtime.Object     { return &catalogsv1alpha1.Install{} }
func (*installs) Destroy()                {}
func (*installs) NamespaceScoped() bool   { return true }
func (*installs) GetSingularName() string { return "install" }

func (s *installs) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	namespace := request.NamespaceValue(ctx)
	status, err := s.describe(ctx, namespace, name)
	switch {
	case err != nil:
		// A NotFound or Forbidden that the manager met must not pass for the caller's.
		return nil, apierrors.NewInternalError(err)
	case status == nil:
		return nil, apierrors.NewNotFound(installResource, name)
	}
	return &catalogsv1alpha1.Install{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Status: *status}, nil
}
