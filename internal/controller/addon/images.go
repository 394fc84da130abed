package addon

import (
	"context"
	"os"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/unpack"
)

// A pull that did not give what the Addon wants is repeated after a pause that doubles.
const firstRepull, lastRepull = time.Second, 5 * time.Minute

// Images pulls the manifests of add-ons in the background, so that a slow
// registry holds no worker. It is a source of the controller.
type Images struct {
	Puller *image.Puller
	// Dir holds files only while they are being read.
	Dir string
	// Namespace has the pull secrets.
	Namespace string
	// Forbidden is set where only nodes may pull images.
	Forbidden bool

	swept sync.Once
	mu    sync.Mutex
	ctx   context.Context
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	pulls map[string]*pull
}

// pull is the last result for one generation of an Addon.
type pull struct {
	generation int64
	stop       context.CancelFunc
	content    *addon.Content
	err        error
}

// Start is called by the controller, before its first reconcile.
func (i *Images) Start(ctx context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.ctx, i.queue, i.pulls = ctx, q, map[string]*pull{}
	return nil
}

// get returns neither content nor an error until the first pull has ended. Each that ends wakes the Addon.
func (i *Images) get(name string, generation int64, source davit.AddonImage) (*addon.Content, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if last := i.pulls[name]; last != nil && last.generation == generation {
		return last.content, last.err
	} else if last != nil {
		last.stop()
	}
	ctx, stop := context.WithCancel(i.ctx)
	next := &pull{generation: generation, stop: stop}
	i.pulls[name] = next
	go func() {
		for pause := firstRepull; ctx.Err() == nil; pause = min(2*pause, lastRepull) {
			content, err := i.pull(ctx, name, source)
			i.mu.Lock()
			next.content, next.err = content, err
			i.mu.Unlock()
			i.queue.Add(request(name))
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}()
	return nil, nil
}

// forget ends the pulls for an Addon.
func (i *Images) forget(name string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if last := i.pulls[name]; last != nil {
		last.stop()
		delete(i.pulls, name)
	}
}

// pull's errors are findings.
func (i *Images) pull(ctx context.Context, name string, source davit.AddonImage) (*addon.Content, error) {
	ref := finding.Ref("image", "", source.Reference)
	if i.Forbidden {
		return nil, finding.New(finding.RegistryNotAllowed, ref, "the manager has --fetch-through-pods, which add-ons cannot use").
			WithRemedy("apply the manifests from a directory or a ConfigMap")
	}
	i.swept.Do(func() { _ = os.RemoveAll(i.Dir) }) // What a crash left only takes room.
	dir, err := "", os.MkdirAll(i.Dir, 0o700)
	if err == nil {
		dir, err = os.MkdirTemp(i.Dir, "")
	}
	if err != nil {
		return nil, finding.New(finding.CacheFull, ref, "the manager cannot make a directory for it in its cache").WithRemedy("make room there, or let the manager write")
	}
	defer func() { _ = os.RemoveAll(dir) }()
	access := image.Access{Namespace: i.Namespace, Source: addon.Ref(name)}
	if source.PullSecret != "" {
		access.Secrets = []string{source.PullSecret}
	}
	entry, err := i.Puller.For(access).Manifests(ctx, source.Reference, source.Path, unpack.Store{Dir: dir})
	if err != nil {
		return nil, err
	}
	return addon.ReadDir(os.DirFS(entry.Files()), ref)
}
