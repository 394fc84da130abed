package directory

import (
	"hash/maphash"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/davit/davit/internal/source/tree"
)

// restFactor keeps polling to a fifth of a core, however large the tree.
const restFactor = 4

// poller finds changes by listing the whole tree.
type poller struct {
	root string
	seed maphash.Seed
	sum  uint64
	next time.Time
}

func newPoller(root string) *poller {
	p := &poller{root: root, seed: maphash.MakeSeed()}
	p.changed()
	return p
}

// changed reports whether the tree differs from the last time that it was listed.
func (p *poller) changed() bool {
	start := time.Now()
	if start.Before(p.next) {
		return false
	}
	before := p.sum
	p.sum = p.list()
	p.next = time.Now().Add(restFactor * time.Since(start))
	return p.sum != before
}

func (p *poller) list() uint64 {
	var sum maphash.Hash
	sum.SetSeed(p.seed)
	// The walk cannot fail: what is out of reach is missing from the sum.
	_ = filepath.WalkDir(p.root, func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		if entry.Name() == gitDir && entry.IsDir() {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil {
			maphash.WriteComparable(&sum, path)
			maphash.WriteComparable(&sum, tree.StateOf(info))
		}
		return nil
	})
	return sum.Sum64()
}
