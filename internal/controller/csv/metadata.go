package csv

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// keepMetadata gives the CSV its finalizer and its group's annotations. One
// that a plan made has both from the start.
func (c *Controller) keepMetadata(ctx context.Context, s *surroundings) error {
	before := s.csv.ObjectMeta.DeepCopy()
	controllerutil.AddFinalizer(s.csv, render.CleanupFinalizer)
	if group, noGroup := tenancy.Of(s.csv.Namespace, s.groups); noGroup == nil {
		for key, value := range group.Annotations() {
			metav1.SetMetaDataAnnotation(&s.csv.ObjectMeta, key, value)
		}
	}
	if slices.Equal(before.Finalizers, s.csv.Finalizers) && maps.Equal(before.Annotations, s.csv.Annotations) {
		return nil
	}
	return c.patchMetadata(ctx, s.csv, before)
}

// cleanUp deletes what the garbage collector cannot: a cluster-scoped object
// can have no namespaced owner.
func (c *Controller) cleanUp(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) error {
	before := csv.ObjectMeta.DeepCopy()
	if !controllerutil.RemoveFinalizer(csv, render.CleanupFinalizer) {
		return nil
	}
	owned, err := c.clusterRBAC(ctx, csv)
	if err != nil {
		return err
	}
	for _, object := range owned {
		if err := c.Cached.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting %s: %w", object.GetName(), err)
		}
	}
	return client.IgnoreNotFound(c.patchMetadata(ctx, csv, before))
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
