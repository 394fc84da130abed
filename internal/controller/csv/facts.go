package csv

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
)

// facts is what a CSV's requirements are judged by. What does not exist has no entry.
type facts struct {
	kubeVersion string
	kinds       map[schema.GroupVersionKind]check.Served
	crds        map[string]*apiextensionsv1.CustomResourceDefinition
	accounts    map[string]*cluster.Account
}

func (c *Controller) gather(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (*facts, error) {
	f := &facts{
		kinds:    c.Discovery.Serves(ctx, check.RequiredKinds(csv)),
		crds:     map[string]*apiextensionsv1.CustomResourceDefinition{},
		accounts: map[string]*cluster.Account{},
	}
	for _, answer := range f.kinds {
		// That status is how the API server says that an APIService is down.
		if answer.Err != nil && !apierrors.IsServiceUnavailable(answer.Err) {
			return nil, answer.Err
		}
	}
	var err error
	if csv.Spec.MinKubeVersion != "" {
		if f.kubeVersion, err = c.Discovery.Version(ctx); err != nil {
			return nil, err
		}
	}
	for _, described := range csv.GetAllCRDDescriptions() {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Cached.Get(ctx, client.ObjectKey{Name: described.Name}, crd); err == nil {
			f.crds[crd.Name] = crd
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	for _, name := range render.Accounts(csv) {
		if f.accounts[name], err = cluster.ReadAccount(ctx, c.Cached, client.ObjectKey{Namespace: csv.Namespace, Name: name}); err != nil {
			return nil, err
		}
	}
	return f, nil
}
