package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Inspector gathers the facts that preflight needs.
type Inspector struct {
	// Cached has CSVs, and CRDs without their schemas.
	Cached    client.Reader
	Direct    client.Client
	Discovery Discovery
	// Images looks up operator images. Nil turns that check off.
	Images *Images

	passed passes
}

// Gather fills in in.Facts.
func (i *Inspector) Gather(ctx context.Context, in *check.Input) error {
	version, err := i.Discovery.Version(ctx)
	if err != nil {
		return err
	}
	in.Facts = check.Facts{KubeVersion: version, CRDs: map[string]*check.LiveCRD{}, APIServices: map[string]metav1.Object{}}
	var kinds []schema.GroupVersionKind
	var apis []string
	for _, op := range in.Operators {
		kinds, apis = append(kinds, check.Kinds(op)...), append(apis, tenancy.APIs(op.CSV)...)
		for _, described := range op.CSV.GetAllCRDDescriptions() {
			if err := i.describedCRD(ctx, in, described.Name); err != nil {
				return err
			}
		}
		for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
			live := &apiregistrationv1.APIService{}
			if err := i.Cached.Get(ctx, client.ObjectKey{Name: api.GetName()}, live); err == nil {
				in.Facts.APIServices[live.Name] = live
			} else if !apierrors.IsNotFound(err) {
				return err
			}
		}
		for _, crd := range op.CRDs {
			if err := i.shippedCRD(ctx, in, op, crd); err != nil {
				return err
			}
		}
	}
	if in.Facts.Providers, err = Holders(ctx, i.Cached, apis); err != nil {
		return err
	}
	in.Facts.Kinds = i.Discovery.Serves(ctx, kinds)
	if in.Group.Account != "" {
		if err := i.gatherScope(ctx, in); err != nil {
			return err
		}
	}
	return i.gatherFit(ctx, in)
}

func (i *Inspector) describedCRD(ctx context.Context, in *check.Input, name string) error {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	err := i.Cached.Get(ctx, client.ObjectKey{Name: name}, crd)
	if err == nil && in.Facts.CRDs[name] == nil {
		in.Facts.CRDs[name] = &check.LiveCRD{CRD: crd}
	}
	return client.IgnoreNotFound(err)
}

// LiveOwners returns, sorted, the CSVs that crd was installed with and that still exist.
func LiveOwners(ctx context.Context, cached client.Reader, crd metav1.Object) ([]types.NamespacedName, error) {
	var owners []types.NamespacedName
	for _, key := range render.Alongside(crd) {
		var csv v1alpha1.ClusterServiceVersion
		switch err := cached.Get(ctx, key, &csv, client.UnsafeDisableDeepCopy); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, err
		case csv.DeletionTimestamp == nil:
			owners = append(owners, key)
		}
	}
	slices.SortFunc(owners, func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(owners), nil
}
