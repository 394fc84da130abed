package unpack

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	stagingPrefix = "staging-"
	// abandonedAfter is longer than any archive may take to unpack.
	abandonedAfter = time.Hour
)

// Store is a directory of unpacked archives. It is safe for concurrent use.
type Store struct {
	Dir string
	// Disk, unless it is nil, charges the entries to Namespace.
	Disk      *Disk
	Namespace string
	// Spare entries are read only just after Find or Ensure, and may go to make room.
	Spare bool
}

// Entry is the place of one archive in a Store.
type Entry struct{ Dir string }

// Files is the directory that holds the archive's files.
func (e Entry) Files() string { return filepath.Join(e.Dir, "files") }

// Index is a directory for what is derived from the files, and goes with them.
func (e Entry) Index() string { return filepath.Join(e.Dir, "index") }

// Entry returns the place for the content that id pins, whether it exists or not.
func (s Store) Entry(id string) Entry {
	return Entry{Dir: filepath.Join(s.Dir, fmt.Sprintf("%x", sha256.Sum256([]byte(id))))}
}

// Find reports whether the store has an entry, and marks it as used.
func (s Store) Find(id string) (Entry, bool) {
	entry, now := s.Entry(id), time.Now()
	s.Disk.touch(entry.Dir)
	if _, err := os.Stat(entry.Files()); err != nil {
		return entry, false
	}
	return entry, os.Chtimes(entry.Dir, now, now) == nil
}

// Ensure returns an entry, and calls fill to make it if it is missing. The
// entry appears only if fill succeeds.
func (s Store) Ensure(id string, limits Limits, fill func(*Folder) error) (Entry, error) {
	entry, found := s.Find(id)
	if found {
		return entry, nil
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return Entry{}, plain(".", err)
	}
	staged, err := os.MkdirTemp(s.Dir, stagingPrefix)
	if err != nil {
		return Entry{}, plain(".", err)
	}
	defer s.Disk.release(staged)
	defer func() { _ = os.RemoveAll(staged) }() // Keep and Trim take what stays.
	if err := s.Disk.begin(s, entry, staged); err != nil {
		return Entry{}, err
	}
	root, err := os.OpenRoot(staged)
	if err != nil {
		return Entry{}, plain(".", err)
	}
	var taken, need int64
	reserve := func(bytes int64) (err error) {
		taken += bytes
		if err = s.Disk.grow(s, staged, bytes); err != nil {
			need = taken
		}
		return err
	}
	err = fill(&Folder{root: root, budget: Budget{Limits: limits}, reserve: reserve, dirs: map[string]bool{".": true}})
	if err := errors.Join(err, root.Close()); err != nil {
		s.Disk.failed(entry, need, err)
		return Entry{}, err
	}
	if err := os.MkdirAll(entry.Dir, 0o700); err != nil {
		return Entry{}, plain(".", err)
	}
	// Another caller may have been quicker, with the same content.
	if err := os.Rename(staged, entry.Files()); err != nil && !errors.Is(err, fs.ErrExist) {
		return Entry{}, plain(".", &fs.PathError{Err: errors.Unwrap(err)})
	}
	s.Disk.set(s, entry.Dir, taken, time.Now())
	return entry, nil
}

// Remember lets Recall find an entry by a name that does not pin its content.
func (e Entry) Remember(name string) error {
	return os.WriteFile(e.mark(name), []byte(name), 0o600)
}

func (e Entry) mark(name string) string {
	return filepath.Join(e.Dir, fmt.Sprintf("name-%x", sha256.Sum256([]byte(name))))
}

// Recall returns the entry that was last remembered by a name.
func (s Store) Recall(name string) (last Entry, found bool) {
	all, _ := s.list() // What cannot be listed is not found.
	var when time.Time
	for _, info := range all {
		entry := Entry{Dir: filepath.Join(s.Dir, info.Name())}
		mark, err := os.Stat(entry.mark(name))
		if err == nil && mark.ModTime().After(when) && !strings.HasPrefix(info.Name(), stagingPrefix) {
			last, when, found = entry, mark.ModTime(), true
		}
	}
	return last, found
}

// Keep removes all but the given entries. No Ensure may be under way.
func (s Store) Keep(entries ...Entry) error {
	all, err := s.list()
	for _, info := range all {
		if entry := (Entry{Dir: filepath.Join(s.Dir, info.Name())}); !slices.Contains(entries, entry) {
			err = errors.Join(err, s.remove(info.Name()))
		}
	}
	return err
}

// Trim removes all but the n entries that were used last, and what a process
// that was killed left half unpacked.
func (s Store) Trim(n int) error {
	all, err := s.list()
	slices.SortFunc(all, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range all {
		unused := time.Since(info.ModTime()) > abandonedAfter
		if !strings.HasPrefix(info.Name(), stagingPrefix) {
			n--
			unused = n < 0
		}
		if unused {
			err = errors.Join(err, s.remove(info.Name()))
		}
	}
	return err
}

func (s Store) remove(name string) error {
	dir := filepath.Join(s.Dir, name)
	err := discard(dir)
	if err == nil {
		s.Disk.release(dir)
	}
	return err
}

// discard renames first, so that a removal which is cut short does not leave
// what looks like a whole entry.
func discard(dir string) error {
	doomed := filepath.Join(filepath.Dir(dir), fmt.Sprintf("%sremoved-%d", stagingPrefix, time.Now().UnixNano()))
	if err := os.Rename(dir, doomed); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(doomed)
}

func (s Store) list() ([]fs.FileInfo, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []fs.FileInfo
	for _, entry := range entries {
		// One that is gone already needs no removal.
		if info, err := entry.Info(); err == nil {
			all = append(all, info)
		}
	}
	return all, err
}
