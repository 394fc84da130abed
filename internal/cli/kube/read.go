package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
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

// Kinds asks which kinds an API serves, which every user may do. It returns the
// API server's own error: NotFound if the API is not registered, and
// ServiceUnavailable if its server does not answer.
func (c *Client) Kinds(ctx context.Context, api schema.GroupVersion) ([]string, error) {
	prefix := "/apis"
	if api.Group == "" {
		prefix = "/api"
	}
	for _, segment := range []string{api.Group, api.Version} {
		if faults := rest.IsValidPathSegmentName(segment); len(faults) > 0 {
			return nil, fmt.Errorf("%q %s", segment, faults[0])
		}
	}
	result := c.Namespaces.rest.Get().AbsPath(prefix, api.Group, api.Version).MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // Its error is the one just checked.
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, err
	}
	var kinds []string
	for _, resource := range list.APIResources {
		kinds = append(kinds, resource.Kind)
	}
	return kinds, nil
}
