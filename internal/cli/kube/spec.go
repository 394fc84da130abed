package kube

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
)

// ReplaceSpec gives obj a whole new spec, and returns the result. It fails if the
// spec has changed since obj was read, but not if only the status has.
func (r Resource[T]) ReplaceSpec(ctx context.Context, obj Object, spec any) (*T, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch := []operation{{"test", "/metadata/uid", obj.GetUID()}, {"test", "/metadata/generation", obj.GetGeneration()}, {"replace", "/spec", spec}}
	out := new(T)
	return out, r.write(ctx, r.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()), string(types.JSONPatchType), patch, out)
}
