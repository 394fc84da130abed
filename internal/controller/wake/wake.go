// Package wake lets work outside the API server resume a reconciler.
package wake

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Source is a controller's source of requests. The zero value is ready for use.
type Source struct {
	queue atomic.Pointer[queue]
}

// Start is called by the controller.
func (s *Source) Start(_ context.Context, q queue) error {
	s.queue.Store(&q)
	return nil
}

// Add never blocks. It does nothing before the controller starts, which then
// reconciles everything anyway.
func (s *Source) Add(requests ...reconcile.Request) {
	if q := s.queue.Load(); q != nil {
		for _, request := range requests {
			(*q).Add(request)
		}
	}
}
