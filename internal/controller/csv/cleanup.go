package csv

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/render"
)

// cleanUp deletes what the garbage collector cannot: an object outside the
// namespace can have no owner in it.
func (c *Controller) cleanUp(ctx context.Context, s *surroundings) error {
	before := s.csv.ObjectMeta.DeepCopy()
	if _, done := c.released.Get(s.csv.UID); done || !controllerutil.RemoveFinalizer(s.csv, render.CleanupFinalizer) {
		return nil
	}
	outside, err := c.labelled(ctx, client.ObjectKeyFromObject(s.csv), append(callerKinds(), rbacKinds()...))
	if err != nil {
		return err
	}
	if err := c.remove(ctx, slices.DeleteFunc(outside, func(o render.Resource) bool { return o.GetNamespace() == s.csv.Namespace })); err != nil {
		return err
	}
	if err := c.endConversion(ctx, s); err != nil {
		return err
	}
	last := len(s.csv.Finalizers) == 0
	if err = c.patchMetadata(ctx, s.csv, before); err == nil && last {
		c.released.Add(s.csv.UID, true)
	}
	return client.IgnoreNotFound(err)
}

// cleanUpAfter covers a CSV that went without its finalizer. Callers with
// nobody to answer them would harm the whole cluster, and promoted roles would
// stay with an account that anyone in the namespace can create again.
func (c *Controller) cleanUpAfter(ctx context.Context, key client.ObjectKey) error {
	orphans, err := c.labelled(ctx, key, callerKinds())
	if err != nil {
		return err
	}
	promoted, err := c.labelled(ctx, key, rbacKinds())
	orphans = append(orphans, slices.DeleteFunc(promoted, func(o render.Resource) bool { return o.GetLabels()[render.LabelPromoted] == "" })...)
	if err != nil || len(orphans) == 0 {
		return err
	}
	if key.Namespace != "" {
		csv := &metav1.PartialObjectMetadata{}
		csv.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
		// A copy may have taken its name.
		if err := c.Writer.Direct.Get(ctx, key, csv); !apierrors.IsNotFound(err) && !cluster.Copies().Matches(labels.Set(csv.Labels)) {
			return err
		}
	}
	return c.remove(ctx, orphans)
}

// stop takes down an operator whose APIs another group holds, since two would
// fight over the same objects.
func (c *Controller) stop(ctx context.Context, s *surroundings) error {
	callers, err := c.labelled(ctx, client.ObjectKeyFromObject(s.csv), callerKinds())
	if err == nil {
		err = c.remove(ctx, callers)
	}
	if err == nil {
		err = c.withdraw(ctx, s.csv, func(render.Resource) bool { return false })
	}
	if err != nil {
		return err
	}
	return c.deleteDeployments(ctx, s.csv, nil)
}
