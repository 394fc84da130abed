package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
)

const pageSize = 250

// Inspector gathers the facts that preflight needs.
type Inspector struct {
	// Cached has CSVs, and CRDs without their schemas.
	Cached    client.Reader
	Direct    client.Client
	Discovery Discovery
}

// Gather fills in in.Facts.
func (i *Inspector) Gather(ctx context.Context, in *check.Input) error {
	version, err := i.Discovery.Version(ctx)
	if err != nil {
		return err
	}
	in.Facts = check.Facts{KubeVersion: version, CRDs: map[string]*check.LiveCRD{}, APIServices: map[string]metav1.Object{}}
	if in.Facts.Providers, err = Providers(ctx, i.Cached); err != nil {
		return err
	}
	var kinds []schema.GroupVersionKind
	for _, op := range in.Operators {
		kinds = append(kinds, check.Kinds(op)...)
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
	in.Facts.Kinds = i.Discovery.Serves(ctx, kinds)
	if in.Group.Account == "" {
		return nil
	}
	return i.gatherScope(ctx, in)
}

func (i *Inspector) describedCRD(ctx context.Context, in *check.Input, name string) error {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	err := i.Cached.Get(ctx, client.ObjectKey{Name: name}, crd)
	if err == nil && in.Facts.CRDs[name] == nil {
		in.Facts.CRDs[name] = &check.LiveCRD{CRD: crd}
	}
	return client.IgnoreNotFound(err)
}

func (i *Inspector) shippedCRD(ctx context.Context, in *check.Input, op *render.Operator, next *apiextensionsv1.CustomResourceDefinition) error {
	live := &check.LiveCRD{CRD: &apiextensionsv1.CustomResourceDefinition{}}
	if err := i.Direct.Get(ctx, client.ObjectKey{Name: next.Name}, live.CRD); err != nil {
		delete(in.Facts.CRDs, next.Name)
		return client.IgnoreNotFound(err)
	}
	owners, err := LiveOwners(ctx, i.Cached, live.CRD)
	if err != nil {
		return err
	}
	live.Owners = slices.DeleteFunc(owners, func(owner types.NamespacedName) bool {
		return owner.Namespace == in.Group.Namespace &&
			!slices.ContainsFunc(in.Neighbours, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == owner.Name })
	})
	if in.Group.Account != "" {
		if live.Foreign, err = ForeignCRD(ctx, i.Cached, live.CRD, in.Group.Namespace); err != nil {
			return err
		}
	}
	if !live.Keep(next, op.CSV.Name) {
		live.Stored = check.StoredObjects(live.CRD, next, in.Group, i.pages(ctx, live.CRD))
	}
	in.Facts.CRDs[next.Name] = live
	return ctx.Err()
}

func (i *Inspector) pages(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) check.Pages {
	return func(version string, visit func([]unstructured.Unstructured)) error {
		for token := ""; ; {
			page := &unstructured.UnstructuredList{}
			page.SetGroupVersionKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind})
			if err := i.Direct.List(ctx, page, client.Limit(pageSize), client.Continue(token)); err != nil {
				// The text may quote a stored object or a converter's reply.
				return errors.New("listing them fails: " + reasonOf(err))
			}
			visit(page.Items)
			if token = page.GetContinue(); token == "" {
				return nil
			}
		}
	}
}

func reasonOf(err error) string {
	if reason := apierrors.ReasonForError(err); reason != "" {
		return string(reason)
	}
	return "the API server gives no list"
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
