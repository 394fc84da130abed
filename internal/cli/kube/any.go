package kube

import (
	"context"
	"encoding/json"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
)

const (
	onlyMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	onlyMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	pageSize         = "500"
)

// Holding returns the resource of an operator's object. All the kinds that a
// bundle may ship have regular plurals.
func Holding[T any](c *Client, o catalogs.Object) Resource[T] {
	kind := schema.GroupVersionKind{Group: o.Group, Version: o.Version, Kind: o.Kind}
	plural, _ := meta.UnsafeGuessKindToResource(kind)
	return Of[T](c, kind, plural.Resource)
}

// Type is what the resource's objects have as apiVersion and kind.
func (e endpoint) Type() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: e.kind.GroupVersion().String(), Kind: e.kind.Kind}
}

// Find is Get, but returns nil if the object or its whole kind is missing. Of
// a Secret it fetches only the metadata.
func (r Resource[T]) Find(ctx context.Context, namespace, name string) (*T, error) {
	request := r.request(http.MethodGet, namespace).Name(name)
	if r.kind.GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		request.SetHeader("Accept", onlyMetadata)
	}
	result := request.Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, r.explain(ctx, err)
	}
	body, _ := result.Raw() // Its error is the one just checked.
	out := new(T)
	return out, json.Unmarshal(body, out)
}

// ListMetadata lists, page by page, the metadata of what q selects.
func (e endpoint) ListMetadata(ctx context.Context, q Query) ([]*metav1.PartialObjectMetadata, error) {
	var all []*metav1.PartialObjectMetadata
	for next := ""; ; {
		var page metav1.PartialObjectMetadataList
		if err := e.do(ctx, e.query(q).SetHeader("Accept", onlyMetadataList).Param("limit", pageSize).Param("continue", next), &page); err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			item.ManagedFields, item.Annotations = nil, nil
			all = append(all, &item)
		}
		if next = page.Continue; next == "" {
			return all, nil
		}
	}
}
