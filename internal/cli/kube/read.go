package kube

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ListByField returns the objects of a namespace whose field has that value.
func (r Resource[T]) ListByField(ctx context.Context, namespace, field, value string) ([]T, error) {
	var list struct {
		Items []T `json:"items"`
	}
	request := r.request(http.MethodGet, namespace).Param("fieldSelector", fields.OneTermEqualSelector(field, value).String())
	err := r.do(ctx, request, &list)
	return list.Items, err
}

// Discover asks for the resources of an API, which every user may do. It
// returns the API server's own error: NotFound if the API is not registered,
// and ServiceUnavailable if its server does not answer.
func (c *Client) Discover(ctx context.Context, api schema.GroupVersion) error {
	return c.Namespaces.rest.Get().AbsPath("/apis", api.Group, api.Version).MaxRetries(0).Do(ctx).Error()
}
