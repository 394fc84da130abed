package marketplace

import (
	"context"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit/internal/takeover"
)

// Release is for a manager without the marketplace. It removes the finalizers
// that an earlier one added, which would keep their objects and namespaces for ever.
func Release(ctx context.Context, cached client.Reader, direct client.Client) error {
	for _, k := range []kind{operatorSources, configs} {
		err := cached.Get(ctx, client.ObjectKey{Name: strings.ToLower(k.Kind) + "s." + k.Group}, &apiextensionsv1.CustomResourceDefinition{})
		if err == nil {
			err = k.release(ctx, direct)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (k kind) release(ctx context.Context, c client.Client) error {
	var owners metav1.PartialObjectMetadataList
	owners.SetGroupVersionKind(k.GroupVersion().WithKind(k.Kind + "List"))
	if err := c.List(ctx, &owners); err != nil {
		return err
	}
	for _, o := range owners.Items {
		o.SetGroupVersionKind(k.GroupVersionKind)
		patch := client.MergeFromWithOptions(o.DeepCopy(), client.MergeFromWithOptimisticLock{})
		if takeover.Tended(&o) && controllerutil.RemoveFinalizer(&o, k.finalizer) {
			if err := wrap("releasing", k.Kind, &o, client.IgnoreNotFound(c.Patch(ctx, &o, patch))); err != nil {
				return err
			}
		}
	}
	return nil
}
