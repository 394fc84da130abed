package tree

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/davit/davit/internal/bundle"
)

// within calls read with dir as a file system that no symbolic link leads out of.
func within(dir string, read func(fs.FS) error) error {
	// By way of ".", a named pipe is refused and not waited on.
	root, err := os.OpenRoot(dir + string(filepath.Separator) + ".")
	if err != nil {
		return bundle.Unreadable(dir, err)
	}
	defer func() { _ = root.Close() }()
	return read(rootFS{root})
}

// rootFS is os.Root.FS, except that it never waits for the writer of a named pipe.
type rootFS struct{ *os.Root }

func (r rootFS) Open(name string) (fs.File, error) {
	return r.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (r rootFS) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := r.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
