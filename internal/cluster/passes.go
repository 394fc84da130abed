package cluster

import (
	"crypto/sha256"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// passLife is how long a dry run that went well need not be repeated for a
	// batch that is refused anyway, and so is looked at every few seconds.
	passLife = time.Minute
	// passFresh is how long it stands for a batch that is written as soon as it
	// is checked. No check can rule out a change between itself and the write.
	passFresh = 5 * time.Second
	// costlySize is the size from which it is not repeated even before a write.
	// Such an object is a CRD or a CSV, and validating it is most of an install.
	costlySize = 32 << 10
	keptPasses = 1 << 14
)

type digest [sha256.Size]byte

func sumOf(encoded []byte) digest { return sha256.Sum256(encoded) }

// pass is all that the answer to a dry run depends on, but for admission.
type pass struct {
	object            digest
	account, revision string
	elsewhere         bool
}

// passes remembers them. The zero value is ready for use.
type passes struct {
	once  sync.Once
	cache *cache.LRUExpireCache
}

func (p *passes) all() *cache.LRUExpireCache {
	p.once.Do(func() { p.cache = cache.NewLRUExpireCache(keptPasses) })
	return p.cache
}

func (s *survey) pass(t *trial) pass {
	p := pass{object: t.sum, account: s.Group.Namespace + "/" + s.Group.Account}
	if ns := s.Namespaces[t.GetNamespace()]; ns != nil {
		p.elsewhere = ns.Absent
	}
	if t.Live != nil {
		p.revision = t.Live.GetResourceVersion()
	}
	return p
}

func (s *survey) remember(t *trial) {
	if t.Verdict.Passed() && t.KeptAddress == "" {
		s.passed.all().Add(s.pass(t), time.Now(), passLife)
	} else {
		s.passed.all().Remove(s.pass(t))
	}
}

// recall reports whether an earlier dry run stands for this one, and notes
// whether it does so only as long as nothing is to be written.
func (s *survey) recall(t *trial) bool {
	when, passed := s.passed.all().Get(s.pass(t))
	if t.settled || !passed || t.Contested() || s.merges(t) {
		return false
	}
	t.stale = isStale(t.size, s.Now.Sub(when.(time.Time)), s.Immediate)
	return true
}

func isStale(size int, age time.Duration, immediate bool) bool {
	return size < costlySize && (!immediate || age > passFresh)
}
