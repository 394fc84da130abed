package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
)

const pageSize = 250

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
