package csv

import (
	"context"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
)

// keepMetadata gives the CSV its finalizer and its group's annotations. One
// that a plan made has both from the start.
func (c *Controller) keepMetadata(ctx context.Context, s *surroundings) error {
	before := s.csv.ObjectMeta.DeepCopy()
	controllerutil.AddFinalizer(s.csv, render.CleanupFinalizer)
	if s.noGroup == nil && s.group.Settled {
		for key, value := range s.group.Annotations() {
			metav1.SetMetaDataAnnotation(&s.csv.ObjectMeta, key, value)
		}
	}
	if slices.Equal(before.Finalizers, s.csv.Finalizers) && maps.Equal(before.Annotations, s.csv.Annotations) {
		return nil
	}
	return c.patchMetadata(ctx, s.csv, before)
}

func (c *Controller) patchMetadata(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, before *metav1.ObjectMeta) error {
	base := csv.DeepCopy()
	base.ObjectMeta = *before
	patch := client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{})
	if cluster.Malformed(csv) != nil {
		return cluster.PatchMalformed(ctx, c.Writer.Direct, csv, "", patch)
	}
	return c.Cached.Patch(ctx, csv, patch, client.FieldOwner(apply.FieldManager))
}
