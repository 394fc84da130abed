package unpack

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/utils/lru"

	"github.com/davit/davit/internal/finding"
)

const (
	// block is the unit in which file systems spend room.
	block = 4 << 10
	// inUse is how long after its last use an entry may still be being read.
	inUse = time.Minute
	// rememberedNeeds bounds Disk.needs.
	rememberedNeeds = 1024
)

// Disk shares out the room of a cache among its Stores. A nil Disk sets no bounds.
type Disk struct {
	total, perNamespace int64
	exempt              string
	// needs has, for each Entry that did not fit, the least that it takes, so
	// that a retry downloads nothing until there is that much.
	needs *lru.Cache

	mu sync.Mutex
	// charges are by the directory of an entry, whole or being made.
	charges map[string]*charge
	used    int64
	usedBy  map[string]int64
}

type charge struct {
	store Store
	bytes int64
	// lastUse is zero while the entry is being made.
	lastUse time.Time
}

// NewDisk takes bounds in bytes, of which 0 is none. Only total applies to the
// exempt namespace, and the others together leave it half of that.
func NewDisk(total, perNamespace int64, exempt string) *Disk {
	return &Disk{
		total: total, perNamespace: perNamespace, exempt: exempt,
		needs: lru.New(rememberedNeeds), charges: map[string]*charge{}, usedBy: map[string]int64{},
	}
}

// Survey counts what a store holds from before a restart.
func (s Store) Survey() {
	all, _ := s.list() // What cannot be listed cannot be counted.
	for _, info := range all {
		dir := filepath.Join(s.Dir, info.Name())
		s.Disk.set(s, dir, measure(dir), info.ModTime())
	}
}

// Settle counts an entry again, now with its index and with the bytes that its
// reader has spooled. If that passes a bound, the index is removed, so that no
// other entry lacks room for it, and the reader must be dropped. Errors are findings.
func (s Store) Settle(e Entry, spooled int64) error {
	if s.Disk == nil || e.Dir == "" {
		return nil
	}
	var err error
	bytes := measure(e.Dir) + spooled
	if more := bytes - s.Disk.charged(e.Dir); more > 0 {
		if err = s.Disk.grow(s, e.Dir, more); err != nil {
			_ = os.RemoveAll(e.Index()) // What stays is counted.
			bytes = measure(e.Dir)
		}
	}
	s.Disk.set(s, e.Dir, bytes, time.Now())
	return err
}

func (d *Disk) charged(dir string) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c := d.charges[dir]; c != nil {
		return c.bytes
	}
	return 0
}

// Meter charges the store with what is written to a temporary file, until release.
func (s Store) Meter(file *os.File) (_ io.Writer, release func()) {
	return meter{s, file}, func() { s.Disk.release(file.Name()) }
}

type meter struct {
	store Store
	file  *os.File
}

func (m meter) Write(p []byte) (int, error) {
	if err := m.store.Disk.grow(m.store, m.file.Name(), int64(len(p))); err != nil {
		return 0, err
	}
	return m.file.Write(p)
}

func measure(dir string) (bytes int64) {
	// What vanishes meanwhile takes no room.
	_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil {
			if info, err := d.Info(); err == nil {
				bytes += blocks(info.Size())
			}
		}
		return nil
	})
	return bytes
}

func blocks(size int64) int64 { return max(size+block-1, block) / block * block }

func (d *Disk) set(s Store, dir string, bytes int64, lastUse time.Time) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drop(dir)
	d.charges[dir] = &charge{store: s, lastUse: lastUse}
	d.add(d.charges[dir], bytes)
}

func (d *Disk) add(c *charge, bytes int64) {
	c.bytes += bytes
	d.used += bytes
	if d.usedBy[c.store.Namespace] += bytes; d.usedBy[c.store.Namespace] == 0 {
		delete(d.usedBy, c.store.Namespace)
	}
}

func (d *Disk) drop(dir string) {
	if c := d.charges[dir]; c != nil {
		d.add(c, -c.bytes)
		delete(d.charges, dir)
	}
}

func (d *Disk) release(dir string) {
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.drop(dir)
	}
}

func (d *Disk) touch(dir string) {
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if c := d.charges[dir]; c != nil {
			c.lastUse = time.Now()
		}
	}
}

// grow charges more to dir, once it has made room if need be.
func (d *Disk) grow(s Store, dir string, bytes int64) error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		f, evictable := d.lack(s.Namespace, bytes)
		if f == nil {
			break
		}
		if !d.evict(evictable) {
			return f
		}
	}
	if d.charges[dir] == nil {
		d.charges[dir] = &charge{store: s}
	}
	d.add(d.charges[dir], bytes)
	return nil
}

// lack says which bound more bytes would pass, and whose entries count towards it.
func (d *Disk) lack(namespace string, bytes int64) (*finding.Finding, func(namespace string) bool) {
	const remedy = "delete catalogs that are not needed, or raise the manager's %s; this is tried again"
	tenant := namespace != d.exempt
	switch {
	case tenant && d.perNamespace > 0 && d.usedBy[namespace]+bytes > d.perNamespace:
		return finding.New(finding.BudgetExceeded, "", "the catalogs of namespace %s would take more than their %s of the manager's disk", namespace, Size(d.perNamespace)).
			WithRemedy(remedy, "--namespace-disk"), func(other string) bool { return other == namespace }
	case tenant && d.total > 0 && d.used-d.usedBy[d.exempt]+bytes > d.total/2:
		return finding.New(finding.CacheFull, "", "the catalogs outside namespace %s fill their half of the manager's cache of %s", d.exempt, Size(d.total)).
			WithRemedy(remedy, "--cache-size"), func(other string) bool { return other != d.exempt }
	case d.total > 0 && d.used+bytes > d.total:
		return finding.New(finding.CacheFull, "", "the manager's cache of %s is full", Size(d.total)).WithRemedy(remedy, "--cache-size"), anyNamespace
	}
	return nil, nil
}

func anyNamespace(string) bool { return true }

// evict removes the spare entry that has gone unused the longest, if there is one.
func (d *Disk) evict(of func(namespace string) bool) bool {
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(d.charges)), func(dir string) bool {
		c := d.charges[dir]
		return !c.store.Spare || !of(c.store.Namespace) || c.lastUse.IsZero() || time.Since(c.lastUse) < inUse
	})
	if len(idle) == 0 {
		return false
	}
	oldest := slices.MinFunc(idle, func(a, b string) int { return d.charges[a].lastUse.Compare(d.charges[b].lastUse) })
	if discard(oldest) != nil {
		return false
	}
	d.drop(oldest)
	return true
}

// begin refuses an entry that is known not to fit.
func (d *Disk) begin(s Store, e Entry, staged string) error {
	if d == nil {
		return nil
	}
	if need, known := d.needs.Get(e); known {
		if err := d.grow(s, staged, need.(int64)); err != nil {
			return err
		}
		d.release(staged)
		d.needs.Remove(e)
	}
	return nil
}

// failed learns from an entry that could not be made.
func (d *Disk) failed(e Entry, need int64, err error) {
	switch {
	case d == nil:
	case need > 0:
		d.needs.Add(e, need)
	case finding.From(err, "", "").Code == finding.CacheFull:
		// The disk is smaller than the bound, so only its own word tells.
		d.mu.Lock()
		defer d.mu.Unlock()
		for more := true; more; {
			more = d.evict(anyNamespace)
		}
	}
}

// Full returns a finding if err says that a disk has no room, and else nil.
func Full(err error) *finding.Finding {
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	return finding.New(finding.CacheFull, "", "the disk under the manager's cache is full").
		WithRemedy("give the manager's --cache-dir more room, or delete catalogs that are not needed; this is tried again")
}
