package copies

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/render"
)

// Every write here but a creation names the version that was judged to be a
// copy, so that none can hit a real CSV which has taken its place.

var csvKind = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)

func metadata(key client.ObjectKey) *metav1.PartialObjectMetadata {
	m := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	m.SetGroupVersionKind(csvKind)
	return m
}

func keyOf(m *metav1.ObjectMeta) client.ObjectKey {
	return client.ObjectKey{Namespace: m.Namespace, Name: m.Name}
}

func (c *Controller) create(ctx context.Context, namespace string, t *template) error {
	body := t.body(namespace, 1)
	if err := c.Direct.Create(ctx, body, client.FieldOwner(apply.FieldManager)); err != nil {
		return err
	}
	return c.writeStatus(ctx, &body.ObjectMeta, t)
}

// repair writes the parts of a copy that differ, and reads it only if its fingerprint leaves a doubt.
func (c *Controller) repair(ctx context.Context, cached *metav1.ObjectMeta, t *template) error {
	switch f := cachedFingerprint(cached); {
	case f == t.intact:
		return nil
	case f.body == t.intact.body && f.status != "":
		return c.writeStatus(ctx, cached, t)
	}
	live, err := c.read(ctx, keyOf(cached))
	if err != nil || live.ResourceVersion != cached.ResourceVersion {
		return err // A watch is about to bring the newer version.
	}
	statusDiffers := digest(&live.Status) != t.statusDigest
	if specDiffers := digest(&live.Spec) != t.specDigest; specDiffers || fingerprintOf(&live.ObjectMeta).body != t.intact.body {
		generation := live.Generation
		if specDiffers {
			generation++
		}
		live = t.body(live.Namespace, generation)
		live.ResourceVersion = cached.ResourceVersion
		if err := c.Direct.Update(ctx, live, client.FieldOwner(apply.FieldManager)); err != nil {
			return err
		}
	}
	if !statusDiffers {
		return nil
	}
	return c.writeStatus(ctx, &live.ObjectMeta, t)
}

// read leaves out a spec that has been edited into something that its Go type cannot hold.
func (c *Controller) read(ctx context.Context, key client.ObjectKey) (*csv, error) {
	fields := &unstructured.Unstructured{}
	fields.SetGroupVersionKind(csvKind)
	if err := c.Direct.Get(ctx, key, fields); err != nil {
		return nil, err
	}
	if live := (&csv{}); runtime.DefaultUnstructuredConverter.FromUnstructured(fields.Object, live) == nil {
		return live, nil
	}
	delete(fields.Object, "spec")
	live := &csv{}
	return live, runtime.DefaultUnstructuredConverter.FromUnstructured(fields.Object, live)
}

// writeStatus goes through the cache's client, so that the next reconcile sees its result.
func (c *Controller) writeStatus(ctx context.Context, live *metav1.ObjectMeta, t *template) error {
	patch := client.RawPatch(types.JSONPatchType, t.statusPatch(live.ResourceVersion))
	return c.copies.Status().Patch(ctx, metadata(keyOf(live)), patch, client.FieldOwner(statusManager+t.statusDigest))
}

// release lets go of a CSV that became a copy while it had the finalizer of an original.
func (c *Controller) release(ctx context.Context, live *metav1.ObjectMeta) error {
	if !slices.Contains(live.Finalizers, render.CleanupFinalizer) {
		return nil
	}
	before := metadata(keyOf(live))
	before.ResourceVersion, before.Finalizers = live.ResourceVersion, live.Finalizers
	next := before.DeepCopy()
	controllerutil.RemoveFinalizer(next, render.CleanupFinalizer)
	return c.Direct.Patch(ctx, next, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), client.FieldOwner(apply.FieldManager))
}
