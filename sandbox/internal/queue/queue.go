// Package queue runs a function for each object that an informer reports.
package queue

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	workers = 4

	// Retries slow down from one to the other. The upper bound is low, because
	// someone is usually waiting on a sandbox.
	firstRetry   = 10 * time.Millisecond
	slowestRetry = 2 * time.Second
)

// Queue hands each changed object to a function, until that succeeds.
type Queue[T any] struct {
	store cache.Store
	keys  workqueue.TypedRateLimitingInterface[string]
	sync  func(context.Context, T) error
}

// New watches an informer of T. The objects that sync gets are the informer's
// own, and must not be changed.
func New[T any](informer cache.SharedInformer, sync func(context.Context, T) error) (*Queue[T], error) {
	q := &Queue[T]{
		store: informer.GetStore(),
		keys:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, slowestRetry)),
		sync:  sync,
	}
	add := func(obj any) {
		if key, err := cache.MetaNamespaceKeyFunc(obj); err == nil {
			q.keys.Add(key)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, obj any) { add(obj) }})
	return q, err
}

// Run works until ctx ends.
func (q *Queue[T]) Run(ctx context.Context) {
	defer q.keys.ShutDown()
	for range workers {
		go func() {
			for key, closed := q.keys.Get(); !closed; key, closed = q.keys.Get() {
				q.handle(ctx, key)
			}
		}()
	}
	<-ctx.Done()
}

func (q *Queue[T]) handle(ctx context.Context, key string) {
	defer q.keys.Done(key)
	stored, _, err := q.store.GetByKey(key)
	if obj, found := stored.(T); found {
		err = q.sync(ctx, obj)
	}
	if err == nil {
		q.keys.Forget(key)
		return
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Info("Trying again", "object", key, "cause", err)
	}
	q.keys.AddRateLimited(key)
}
