package csv

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// live returns the object that has the type and name of desired, or nil.
func (c *Controller) live(ctx context.Context, desired render.Resource) (render.Resource, error) {
	live := reflect.New(reflect.TypeOf(desired).Elem()).Interface().(render.Resource)
	if err := c.Cached.Get(ctx, client.ObjectKeyFromObject(desired), live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// uncached is live for kinds of which the cache has only those that davit has labelled.
func (c *Controller) uncached(ctx context.Context, desired render.Resource) (render.Resource, error) {
	live, err := c.live(ctx, desired)
	if live != nil || err != nil {
		return live, err
	}
	live = reflect.New(reflect.TypeOf(desired).Elem()).Interface().(render.Resource)
	if err := c.Writer.Direct.Get(ctx, client.ObjectKeyFromObject(desired), live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// keep creates or updates each object where it differs.
func (c *Controller) keep(ctx context.Context, desired ...render.Resource) error {
	for _, d := range desired {
		live, err := c.uncached(ctx, d)
		if err == nil {
			_, _, err = c.write(ctx, live, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write returns the object as it now is. live may be nil.
func (c *Controller) write(ctx context.Context, live, desired render.Resource) (_ render.Resource, written bool, err error) {
	ref := finding.Ref(desired.GetObjectKind().GroupVersionKind().Kind, desired.GetNamespace(), desired.GetName())
	next := desired
	if live == nil {
		err = c.Cached.Create(ctx, next, client.FieldOwner(apply.FieldManager))
	} else {
		if next = render.Update(live, desired); next == nil {
			return live, false, nil
		}
		if err := controlledElsewhere(live, ref); err != nil {
			return nil, false, err
		}
		err = c.Cached.Update(ctx, next, client.FieldOwner(apply.FieldManager))
	}
	if err != nil {
		return nil, false, fmt.Errorf("writing %s: %w", ref, err)
	}
	return next, true, nil
}

func controlledElsewhere(live metav1.Object, ref string) error {
	if owner := metav1.GetControllerOf(live); owner != nil && owner.Kind != v1alpha1.ClusterServiceVersionKind && live.GetLabels()[render.LabelOwner] == "" {
		return finding.New(finding.OwnerConflict, ref, "is controlled by %s %s", owner.Kind, owner.Name).WithRemedy("remove one of the two")
	}
	return nil
}

// labelled returns the objects of those kinds whose labels name the CSV or a
// copy of it. They share memory with the cache.
func (c *Controller) labelled(ctx context.Context, csv client.ObjectKey, kinds []client.ObjectList) ([]render.Resource, error) {
	var out []render.Resource
	for _, list := range kinds {
		err := c.Cached.List(ctx, list, client.MatchingFields{byOwner: csv.String()}, client.UnsafeDisableDeepCopy)
		if err == nil {
			err = meta.EachListItem(list, func(o runtime.Object) error {
				out = append(out, o.(render.Resource))
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

// remove deletes objects, unless they have changed hands since they were read.
// They must come from the cache: later reads wait until it has seen them go.
func (c *Controller) remove(ctx context.Context, objects []render.Resource) error {
	return removeWith(ctx, c.Cached, objects)
}

func removeWith(ctx context.Context, writer client.Writer, objects []render.Resource) error {
	for _, o := range objects {
		if o.GetDeletionTimestamp() != nil {
			continue
		}
		err := writer.Delete(ctx, o.DeepCopyObject().(client.Object), client.Preconditions{ResourceVersion: new(o.GetResourceVersion())})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting %s: %w", finding.Ref(reflect.TypeOf(o).Elem().Name(), o.GetNamespace(), o.GetName()), err)
		}
	}
	return nil
}

// without returns the objects that have no namesake among wanted.
func without(objects, wanted []render.Resource) []render.Resource {
	type identity struct {
		kind reflect.Type
		key  client.ObjectKey
	}
	known := map[identity]bool{}
	for _, o := range wanted {
		known[identity{reflect.TypeOf(o), client.ObjectKeyFromObject(o)}] = true
	}
	return slices.DeleteFunc(slices.Clone(objects), func(o render.Resource) bool {
		return known[identity{reflect.TypeOf(o), client.ObjectKeyFromObject(o)}]
	})
}
