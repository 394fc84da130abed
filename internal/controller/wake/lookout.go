package wake

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// A change wakes a request at once, and again at each beat until the echo has
	// passed: admission and discovery learn of it later than a watch does. However
	// many changes follow, that is one reconcile for each beat.
	beat, echo = time.Second, 1500 * time.Millisecond
	// gathering lets watches that start together share one reconcile.
	gathering = 200 * time.Millisecond
)

// Scope is what one watch covers. Empty fields do not narrow it.
type Scope struct {
	Kind            schema.GroupVersionKind
	Namespace, Name string
	// Labels is a selector.
	Labels string
}

// Interest is any change within a Scope or, if Gone is set, only that object's leaving it.
type Interest struct {
	Scope
	Gone client.ObjectKey
}

// Lookout watches kinds that are too many to cache, for as long as a request
// has an interest in them, and holds only names. It is a controller's source.
type Lookout struct {
	client metadata.Interface
	mapper meta.RESTMapper

	mu    sync.Mutex
	ctx   context.Context
	queue queue
	posts map[Scope]*post
	held  map[reconcile.Request]sets.Set[Interest]
	// stirred has, for each request that is being woken, when its echo passes.
	stirred map[reconcile.Request]time.Time
}

// post is one running watch.
type post struct {
	informer cache.SharedIndexInformer
	stop     context.CancelFunc
	// waiting is by Interest.Gone.
	waiting map[client.ObjectKey]sets.Set[reconcile.Request]
}

// NewLookout returns one that watches nothing yet.
func NewLookout(mgr manager.Manager) (*Lookout, error) {
	c, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	return newLookout(c, mgr.GetRESTMapper()), err
}

func newLookout(c metadata.Interface, mapper meta.RESTMapper) *Lookout {
	return &Lookout{
		client: c, mapper: mapper,
		posts: map[Scope]*post{}, held: map[reconcile.Request]sets.Set[Interest]{}, stirred: map[reconcile.Request]time.Time{},
	}
}

// Start is called by the controller, before its first reconcile.
func (l *Lookout) Start(ctx context.Context, q queue) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ctx, l.queue = ctx, q
	return nil
}

// Keep replaces the interests of a request. A new one wakes it once its watch
// runs, for whatever happened before. Kinds that are not served are left out.
func (l *Lookout) Keep(req reconcile.Request, interests ...Interest) {
	wanted, resources := sets.New[Interest](), map[Scope]schema.GroupVersionResource{}
	for _, interest := range interests {
		if mapping, err := l.mapper.RESTMapping(interest.Kind.GroupKind(), interest.Kind.Version); err == nil {
			wanted.Insert(interest)
			resources[interest.Scope] = mapping.Resource
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for interest := range wanted.Difference(l.held[req]) {
		p := l.posts[interest.Scope]
		if p == nil {
			p = l.open(interest.Scope, resources[interest.Scope])
		} else if p.informer.HasSynced() {
			l.queue.AddAfter(req, gathering)
		}
		if p.waiting[interest.Gone] == nil {
			p.waiting[interest.Gone] = sets.New[reconcile.Request]()
		}
		p.waiting[interest.Gone].Insert(req)
	}
	for interest := range l.held[req].Difference(wanted) {
		p := l.posts[interest.Scope]
		if p.waiting[interest.Gone].Delete(req).Len() == 0 {
			delete(p.waiting, interest.Gone)
		}
		if len(p.waiting) == 0 {
			p.stop()
			delete(l.posts, interest.Scope)
		}
	}
	if l.held[req] = wanted; len(wanted) == 0 {
		delete(l.held, req)
	}
}

// Sees reports whether a running watch has the object.
func (l *Lookout) Sees(scope Scope, key client.ObjectKey) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.posts[scope]
	if p == nil {
		return false
	}
	_, found, _ := p.informer.GetStore().GetByKey(cache.NewObjectName(key.Namespace, key.Name).String()) // It is in memory.
	return found
}

func (l *Lookout) open(scope Scope, resource schema.GroupVersionResource) *post {
	informer := metadatainformer.NewFilteredMetadataInformer(l.client, resource, scope.Namespace, 0, nil, func(o *metav1.ListOptions) {
		o.LabelSelector = scope.Labels
		if scope.Name != "" {
			o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, scope.Name).String()
		}
	}).Informer()
	ctx, stop := context.WithCancel(l.ctx)
	p := &post{informer: informer, stop: stop, waiting: map[client.ObjectKey]sets.Set[reconcile.Request]{}}
	l.posts[scope] = p

	// These fail only on an informer that has been started.
	_ = informer.SetTransform(nameOnly)
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if !apierrors.IsNotFound(err) && ctx.Err() == nil { // A CRD may go, and come back.
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(_ any, initial bool) {
			if !initial {
				l.changed(p, client.ObjectKey{})
			}
		},
		UpdateFunc: func(_, _ any) { l.changed(p, client.ObjectKey{}) },
		DeleteFunc: func(object any) {
			name, _ := cache.DeletionHandlingObjectToName(object) // It has metadata.
			l.changed(p, client.ObjectKey{}, name.AsNamespacedName())
		},
	})
	go informer.RunWithContext(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			l.opened(p)
		}
	}()
	return p
}

func nameOnly(object any) (any, error) {
	if o, is := object.(*metav1.PartialObjectMetadata); is {
		o.ObjectMeta = metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion}
	}
	return object, nil
}

func (l *Lookout) opened(p *post) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, requests := range p.waiting {
		for req := range requests {
			l.queue.AddAfter(req, gathering)
		}
	}
}

func (l *Lookout) changed(p *post, keys ...client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		for req := range p.waiting[key] {
			l.stir(req)
		}
	}
}

// Stirring is a handler for kinds that are cached, which wakes requests as a Lookout's own watches do.
func (l *Lookout) Stirring(concerned handler.MapFunc) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		requests := concerned(ctx, o)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.queue == nil {
			return requests
		}
		for _, req := range requests {
			l.stir(req)
		}
		return nil
	})
}

// stir needs l.mu.
func (l *Lookout) stir(req reconcile.Request) {
	_, beating := l.stirred[req]
	if l.stirred[req] = time.Now().Add(echo); !beating {
		l.pulse(req)
	}
}

func (l *Lookout) pulse(req reconcile.Request) {
	l.queue.Add(req)
	if time.Now().After(l.stirred[req]) {
		delete(l.stirred, req)
		return
	}
	time.AfterFunc(beat, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pulse(req)
	})
}
