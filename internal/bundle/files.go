package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// The two directories of a registry+v1 bundle.
const (
	ManifestsDir = "manifests"
	MetadataDir  = "metadata"
)

// Limits of one bundle. The largest public ones have 7 MB.
const (
	MaxSize  = 64 << 20
	MaxFiles = 4096
)

// Files is a registry+v1 bundle as it is saved.
type Files struct {
	dir                 string
	manifests, metadata []file
	// nested are directories in manifests/, which no OLM tool reads.
	nested []string
	size   int
}

type file struct {
	name string
	data []byte
}

// Read reads the manifests of the registry+v1 bundle at the root of fsys. It
// leaves metadata/ alone, for which a catalog stands in at install time. The
// error is a finding.
func Read(fsys fs.FS) (*Bundle, error) {
	files := &Files{dir: "."}
	var err error
	if files.manifests, err = files.readDir(fsys, ManifestsDir); err != nil {
		return nil, err
	}
	return files.Bundle()
}

// ReadFiles reads the bundle in a directory of fsys without parsing it.
func ReadFiles(fsys fs.FS, dir string) (_ *Files, err error) {
	files := &Files{dir: dir}
	if files.manifests, err = files.readDir(fsys, ManifestsDir); err != nil {
		return nil, err
	}
	if files.metadata, err = files.readDir(fsys, MetadataDir); err != nil {
		return nil, err
	}
	return files, nil
}

// Digest identifies the names and bytes of the files.
func (f *Files) Digest() string {
	var list []byte
	for _, files := range [][]file{f.manifests, f.metadata} {
		for _, file := range files {
			list = fmt.Appendf(list, "%q %x\n", file.name, sha256.Sum256(file.data))
		}
	}
	sum := sha256.Sum256(fmt.Appendf(list, "%q", f.nested))
	return hex.EncodeToString(sum[:])
}

// Ignored reports whether a name is that of a hidden file, an editor's backup
// or documentation. Any other file of a bundle must parse.
func Ignored(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") ||
		strings.HasSuffix(name, "~") || strings.EqualFold(path.Ext(name), ".md")
}

// readDir returns nothing for a missing directory: what the bundle then lacks
// makes the better message.
func (f *Files) readDir(fsys fs.FS, sub string) ([]file, error) {
	dir := path.Join(f.dir, sub)
	entries, err := ReadDir(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, Unreadable(dir, err)
	}
	if len(entries) > MaxFiles {
		return nil, finding.New(finding.BundleUnreadable, dir, "has %d files, and the limit is %d", len(entries), MaxFiles)
	}
	var files []file
	for _, entry := range entries {
		if Ignored(entry.Name()) {
			continue
		}
		name := path.Join(dir, entry.Name())
		data, err := ReadFile(fsys, name)
		if errors.Is(err, errDirectory) {
			f.nested = append(f.nested, name)
			continue
		}
		if err != nil {
			return nil, Unreadable(name, err)
		}
		if f.size += len(data); f.size > MaxSize {
			return nil, tooLarge(dir)
		}
		files = append(files, file{name, data})
	}
	return files, nil
}

var errDirectory = errors.New("is a directory")

// ReadDir is fs.ReadDir that does not open a named pipe, which would wait for a writer.
func ReadDir(fsys fs.FS, dir string) ([]fs.DirEntry, error) {
	info, err := fs.Stat(fsys, dir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, errors.New("is not a directory")
	}
	return fs.ReadDir(fsys, dir)
}

// ReadFile is fs.ReadFile for regular files within manifest.MaxSize.
func ReadFile(fsys fs.FS, name string) ([]byte, error) {
	info, err := fs.Stat(fsys, name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errDirectory
	case !info.Mode().IsRegular():
		return nil, errors.New("is not a regular file")
	case info.Size() > manifest.MaxSize:
		return nil, manifest.ErrTooLarge
	}
	opened, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	data := make([]byte, info.Size()+1)
	n, err := io.ReadFull(opened, data)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if int64(n) != info.Size() {
		return nil, errors.New("changed while it was read")
	}
	return data[:n], nil
}

// Unreadable is the finding for an error of ReadDir or ReadFile.
func Unreadable(name string, err error) *finding.Finding {
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		return finding.New(finding.BundleUnreadable, name, "cannot be read: %v", onPath.Err)
	}
	return finding.New(finding.BundleUnreadable, name, "%v", err)
}

func tooLarge(origin string) error {
	return finding.New(finding.BundleUnreadable, origin, "the bundle is larger than the limit of %d MiB", MaxSize>>20)
}
