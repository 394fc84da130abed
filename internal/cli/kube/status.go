package kube

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SetStatus writes value at a JSON pointer below the status of obj, or as the
// whole status if that is empty. It fails if another object has taken the name.
func (e endpoint) SetStatus(ctx context.Context, obj metav1.Object, pointer string, value any) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch := []operation{{"test", "/metadata/uid", obj.GetUID()}, {"add", "/status" + pointer, value}}
	return e.write(ctx, e.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()).SubResource("status"), string(types.JSONPatchType), patch, &struct{}{})
}
