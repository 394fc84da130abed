package cluster

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/davit/davit/internal/check"
)

const (
	// imageWait is how long after its start preflight waits for a lookup, which then goes on alone.
	imageWait    = 2 * time.Second
	imageTimeout = 20 * time.Second
	// imageLife is how long an answer holds.
	imageLife = 5 * time.Minute
	// maxImages is for one plan, and maxLookups for all at once.
	maxImages  = 64
	maxLookups = 16
	keptImages = 4096
)

// Images asks registries whether they have images, and remembers the answers.
type Images struct {
	ctx   context.Context
	has   func(ctx context.Context, image string) (bool, error)
	slots chan struct{}

	mu      sync.Mutex
	lookups *cache.LRUExpireCache
}

type lookup struct {
	began time.Time
	// answer is set once done is closed.
	done   chan struct{}
	answer check.Image
}

// NewImages returns one whose lookups end with ctx. The errors of has are shown to users.
func NewImages(ctx context.Context, has func(ctx context.Context, image string) (bool, error)) *Images {
	return &Images{ctx: ctx, has: has, slots: make(chan struct{}, maxLookups), lookups: cache.NewLRUExpireCache(keptImages)}
}

// ask starts the lookups, and returns what waits for them. m may be nil.
func (m *Images) ask(images []string) func(context.Context) map[string]check.Image {
	if m == nil {
		return func(context.Context) map[string]check.Image { return nil }
	}
	answers, started := map[string]check.Image{}, map[string]*lookup{}
	for _, image := range images {
		if started[image] != nil || len(started) < maxImages {
			started[image] = m.start(image)
		} else {
			answers[image] = check.Image{Unknown: "the plan has too many images"}
		}
	}
	return func(ctx context.Context) map[string]check.Image {
		for image, l := range started {
			answers[image] = l.wait(ctx)
		}
		return answers
	}
}

func (m *Images) start(image string) *lookup {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known, found := m.lookups.Get(image); found {
		return known.(*lookup)
	}
	l := &lookup{began: time.Now(), done: make(chan struct{}), answer: late}
	m.lookups.Add(image, l, imageLife)
	go func() {
		defer close(l.done)
		ctx, cancel := context.WithTimeout(m.ctx, imageTimeout)
		defer cancel()
		select {
		case m.slots <- struct{}{}:
			defer func() { <-m.slots }()
		case <-ctx.Done():
			return
		}
		if has, err := m.has(ctx, image); err == nil {
			l.answer = check.Image{Absent: !has}
		} else {
			l.answer = check.Image{Unknown: err.Error()}
		}
	}()
	return l
}

var late = check.Image{Unknown: "the registry did not answer in time"}

func (l *lookup) wait(ctx context.Context) check.Image {
	ctx, cancel := context.WithDeadline(ctx, l.began.Add(imageWait))
	defer cancel()
	select {
	case <-l.done:
	case <-ctx.Done():
	}
	select {
	case <-l.done:
		return l.answer
	default:
		return late
	}
}
