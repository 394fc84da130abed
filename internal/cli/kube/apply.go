package kube

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Apply writes obj, which must have its type set, by forced server-side apply.
// With dryRun, the server only checks it.
func (e endpoint) Apply(ctx context.Context, obj Object, dryRun bool) error {
	request := e.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()).Param("force", "true")
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	return e.write(ctx, request, string(types.ApplyPatchType), obj, &struct{}{})
}
