package cluster

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// relistPoll is how long a read may wait for a write that a list has passed over.
const relistPoll = 2 * time.Second

// FollowRelists keeps a client that reads its own writes from waiting for ever.
// It learns from events alone how far the cache has come. There is none for a
// write whose object is deleted while its watch is broken, and every list of
// that kind would wait until someone else changed one. Nor is there one for a
// deletion if the object gets a namesake meanwhile.
func FollowRelists(next NewInformerFunc) NewInformerFunc {
	return func(lw cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
		return &followed{SharedIndexInformer: next(lw, example, resync, indexers), registered: make(chan struct{})}
	}
}

// writeTracker is the handler with which controller-runtime's client follows a cache.
type writeTracker interface {
	cache.ResourceEventHandler
	SetMinimumRV(types.NamespacedName, int64)
}

type followed struct {
	cache.SharedIndexInformer
	once sync.Once
	// registered is closed once tracker is set.
	registered chan struct{}
	tracker    writeTracker
}

func (f *followed) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	if tracker, is := handler.(writeTracker); is {
		f.once.Do(func() {
			f.tracker = tracker
			close(f.registered)
		})
		handler = namesakes{tracker}
	}
	return f.SharedIndexInformer.AddEventHandler(handler)
}

// namesakes tells of the deletion behind an update that changes the UID.
type namesakes struct{ cache.ResourceEventHandler }

func (n namesakes) OnUpdate(before, after any) {
	old, isObject := before.(metav1.Object)
	if now, isToo := after.(metav1.Object); isObject && isToo && old.GetUID() != now.GetUID() {
		n.OnDelete(before)
	}
	n.ResourceEventHandler.OnUpdate(before, after)
}

func (f *followed) RunWithContext(ctx context.Context) {
	go f.follow(ctx)
	f.SharedIndexInformer.RunWithContext(ctx)
}

// follow polls, since a list that changes nothing calls no handler.
func (f *followed) follow(ctx context.Context) {
	select {
	case <-f.registered:
	case <-ctx.Done():
		return
	}
	told := ""
	wait.UntilWithContext(ctx, func(context.Context) {
		if stored := f.GetStore().LastStoreSyncResourceVersion(); stored != "" && stored != told {
			told = stored
			f.tracker.OnUpdate(nil, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: stored}})
		}
	}, relistPoll)
}
