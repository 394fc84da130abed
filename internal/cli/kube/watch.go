package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// rewatchDelay keeps a server that drops every watch from being flooded.
const rewatchDelay = 500 * time.Millisecond

// Update is everything that a query selects, or why that is not known now.
type Update[T any] struct {
	Objects map[types.UID]*T
	Err     error
}

// Lasting tells whether trying again after err is of no use.
func Lasting(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
}

// Watch sends what q selects, at once and after each change, until ctx ends.
// It starts afresh whenever the watch drops, so no deletion is missed. Unlike
// an informer, it reports each failure rather than logging it.
func (r Resource[T]) Watch(ctx context.Context, q Query) <-chan Update[T] {
	updates := make(chan Update[T])
	send := func(u Update[T]) {
		select {
		case updates <- u:
		case <-ctx.Done():
		}
	}
	go func() {
		for ctx.Err() == nil {
			err := r.listAndWatch(ctx, q, func(objects map[types.UID]*T) { send(Update[T]{Objects: maps.Clone(objects)}) })
			if err != nil && ctx.Err() == nil {
				send(Update[T]{Err: err})
			}
			select {
			case <-time.After(rewatchDelay):
			case <-ctx.Done():
			}
		}
	}()
	return updates
}

func (r Resource[T]) listAndWatch(ctx context.Context, q Query, changed func(map[types.UID]*T)) error {
	items, resourceVersion, err := r.list(ctx, q)
	if err != nil {
		return err
	}
	objects := make(map[types.UID]*T, len(items))
	for _, item := range items {
		objects[any(item).(metav1.Object).GetUID()] = item
	}
	changed(objects)

	w, err := r.query(q).Param("watch", "true").Param("resourceVersion", resourceVersion).Watch(ctx)
	if err != nil {
		return r.explain(ctx, err)
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		u, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			return nil // Mostly an expired resourceVersion. The next list cures or reports it.
		}
		var item tolerant[T]
		data, err := u.MarshalJSON()
		if err := errors.Join(err, item.UnmarshalJSON(data)); err != nil {
			return fmt.Errorf("decoding %s %s: %w", r.kind.Kind, u.GetName(), err)
		}
		objects[u.GetUID()] = item.object
		if event.Type == watch.Deleted {
			delete(objects, u.GetUID())
		}
		changed(objects)
	}
	return nil
}
