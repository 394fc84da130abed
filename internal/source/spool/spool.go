// Package spool keeps the manifests, descriptions and icons of one load of a
// catalog out of memory.
package spool

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/s2"
)

// Spool is a file without a name. So nothing can change it, and its space comes
// back when the Snapshot is collected or the process ends, however it ends.
type Spool struct {
	file *os.File

	// These are written only during the load.
	mu    sync.Mutex
	size  int64
	slots map[string]slot
}

type slot struct{ display, icon, manifests extent }

type extent struct {
	offset int64
	length int
}

// New starts a spool in dir, or if that is empty, among the temporary files.
func New(dir string) (*Spool, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	file, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, err
	}
	// Another load may have pruned it already.
	if err := os.Remove(file.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, file.Close())
	}
	return &Spool{file: file, slots: map[string]slot{}}, nil
}

// Discard frees the spool of a load that failed.
func (s *Spool) Discard() { _ = s.file.Close() } // Nothing in it is wanted.

// Put keeps p under key, unless the key is empty or taken. A bundle's key is
// its Location. Put is safe for concurrent use.
func (s *Spool) Put(key string, p Packed) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.slots[key]; held || key == "" {
		return nil
	}
	var extents [3]extent
	for i, data := range [][]byte{p.Display, p.Icon, p.Manifests} {
		if _, err := s.file.WriteAt(data, s.size); err != nil {
			return err
		}
		extents[i] = extent{s.size, len(data)}
		s.size += int64(len(data))
	}
	s.slots[key] = slot{extents[0], extents[1], extents[2]}
	return nil
}

func (s *Spool) read(at extent) ([]byte, error) {
	packed := make([]byte, at.length)
	if _, err := s.file.ReadAt(packed, at.offset); err != nil {
		return nil, err
	}
	return s2.Decode(nil, packed)
}
