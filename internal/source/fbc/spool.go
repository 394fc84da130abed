package fbc

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/source"
)

// spool keeps the content of one load out of memory, in a file without a name.
// So nothing can change it, and its space comes back when the Snapshot is
// collected or the process ends, however it ends.
type spool struct {
	file *os.File

	// These are written only during the load.
	mu    sync.Mutex
	size  int64
	slots map[string]slot
}

type slot struct{ display, manifests extent }

type extent struct {
	offset int64
	length int
}

func newSpool(dir string) (*spool, error) {
	file, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, err
	}
	// Another load may have pruned it already.
	if err := os.Remove(file.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, file.Close())
	}
	return &spool{file: file, slots: map[string]slot{}}, nil
}

// put returns a key that depends on the content alone, or "" for no content.
func (s *spool) put(display, manifests []byte) (string, error) {
	if len(display)+len(manifests) == 0 {
		return "", nil
	}
	first, second := sha256.Sum256(display), sha256.Sum256(manifests)
	sum := sha256.Sum256(append(first[:], second[:]...))
	key := hex.EncodeToString(sum[:16])
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.slots[key]; held {
		return key, nil
	}
	var extents [2]extent
	for i, data := range [][]byte{display, manifests} {
		if _, err := s.file.WriteAt(data, s.size); err != nil {
			return "", err
		}
		extents[i] = extent{s.size, len(data)}
		s.size += int64(len(data))
	}
	s.slots[key] = slot{extents[0], extents[1]}
	return key, nil
}

func pack[T *source.Description | string](value T) ([]byte, error) {
	data, err := json.Marshal(value)
	return s2.Encode(nil, data), err
}

// packObjects puts each object after its length, as it was saved.
func packObjects(objects []json.RawMessage) []byte {
	var data []byte
	for _, object := range objects {
		data = append(binary.AppendUvarint(data, uint64(len(object))), object...)
	}
	return s2.Encode(nil, data)
}

func splitObjects(data []byte) ([]json.RawMessage, error) {
	var objects []json.RawMessage
	for len(data) > 0 {
		length, n := binary.Uvarint(data)
		if n <= 0 || length > uint64(len(data[n:])) {
			return nil, s2.ErrCorrupt
		}
		objects, data = append(objects, data[n:][:length]), data[n:][length:]
	}
	return objects, nil
}

func (s *spool) read(at extent) ([]byte, error) {
	packed := make([]byte, at.length)
	if _, err := s.file.ReadAt(packed, at.offset); err != nil {
		return nil, err
	}
	return s2.Decode(nil, packed)
}

// content is the source.Content of a file-based catalog.
type content struct {
	spool *spool
	// descriptions are those of the packages, as keys of the spool.
	descriptions map[string]string
}

// Bundle gives inline manifests. Pulling an image is for the caller.
func (c *content) Bundle(_ context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	if b.Image != "" {
		return nil, fmt.Errorf("the manifests of bundle %s are not in the catalog but in the image %s", b.Name, b.Image)
	}
	at := c.spool.slots[b.Location].manifests
	if at.length == 0 {
		return nil, fmt.Errorf("bundle %s is not of this catalog", b.Name)
	}
	var objects []json.RawMessage
	data, err := c.spool.read(at)
	if err == nil {
		objects, err = splitObjects(data)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the manifests of bundle %s: %w", b.Name, err)
	}
	return bundle.FromDocuments("bundle "+b.Name, objects)
}

// Describe gives the inline CSV, or a stand-in made of olm.csv.metadata.
func (c *content) Describe(b *catalog.Bundle) (*source.Description, error) {
	var d *source.Description
	if err := c.display(b.Location, &d); err != nil || d == nil {
		return nil, err
	}
	if d.CSV.Spec.Description != "" {
		return d, nil
	}
	return d, c.display(c.descriptions[b.Package], &d.CSV.Spec.Description)
}

// display leaves into alone where there is nothing under key.
func (c *content) display(key string, into any) error {
	at := c.spool.slots[key].display
	if at.length == 0 {
		return nil
	}
	data, err := c.spool.read(at)
	if err != nil {
		return fmt.Errorf("reading a description: %w", err)
	}
	return json.Unmarshal(data, into)
}
