package kube

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// operation is one of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// SetStatus writes value at a JSON pointer below the status of obj, or as the
// whole status if that is empty. It fails if another object has taken the name.
func (e endpoint) SetStatus(ctx context.Context, obj metav1.Object, pointer string, value any) error {
	patch := []operation{{"test", "/metadata/uid", obj.GetUID()}, {"add", "/status" + pointer, value}}
	return e.write(ctx, e.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()).SubResource("status"), string(types.JSONPatchType), patch, &struct{}{})
}

// RemoveFinalizer does nothing if obj lacks it. It fails if its place in the list has changed since obj was read.
func (e endpoint) RemoveFinalizer(ctx context.Context, obj metav1.Object, finalizer string) error {
	at := slices.Index(obj.GetFinalizers(), finalizer)
	if at < 0 {
		return nil
	}
	path := fmt.Sprint("/metadata/finalizers/", at)
	patch := []operation{{"test", "/metadata/uid", obj.GetUID()}, {"test", path, finalizer}, {Op: "remove", Path: path}}
	return e.write(ctx, e.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()), string(types.JSONPatchType), patch, &struct{}{})
}
