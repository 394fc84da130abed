// Package input reads whatever can stand for a catalog on a command line.
package input

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/oci"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// Stdin is the reference of the standard input.
const Stdin = "-"

// Reader reads references. It is not safe for concurrent use.
type Reader struct {
	Client oci.Client
	Stdin  io.Reader
	// Loose makes a lone bundle just its olm.bundle, as opm render does, and
	// not a package with that bundle's channels.
	Loose bool
	// Template, if set, is the type of template that a file has to be: basic,
	// semver or AnyTemplate.
	Template string
	// TokenFile holds the token for an app registry.
	TokenFile string

	// scratch holds unpacked images, once there are any.
	scratch string
	used    int
	// tokenHost is the app registry that has been sent the token.
	tokenHost string
}

// Close removes what was unpacked. Catalogs that were read may still need that.
func (r *Reader) Close() error { return os.RemoveAll(r.scratch) }

// TempDir returns a new directory that lasts until Close.
func (r *Reader) TempDir() (_ string, err error) {
	if r.scratch == "" {
		if r.scratch, err = os.MkdirTemp("", "davit-catalog-"); err != nil {
			return "", err
		}
	}
	r.used++
	dir := filepath.Join(r.scratch, strconv.Itoa(r.used))
	return dir, os.Mkdir(dir, 0o700)
}

// Place is a reference whose content is on this machine.
type Place struct {
	// Name is the reference as it was given.
	Name string
	// Path is a file or directory, or Stdin.
	Path  string
	IsDir bool
	// Image is set if a cluster could pull it.
	Image string

	// releases is set for an app registry, and holds its blobs.
	releases unpack.Entry
}

// Locate unpacks an image, and leaves a path as it is.
func (r *Reader) Locate(ctx context.Context, reference string) (Place, error) {
	at := Place{Name: reference, Path: reference}
	if reference == Stdin {
		at.Name = "stdin"
		return at, nil
	}
	if strings.HasPrefix(reference, appRegistryPrefix) {
		return r.download(ctx, reference)
	}
	switch info, err := os.Stat(reference); {
	case err == nil && !exists(reference, "oci-layout"):
		at.IsDir = info.IsDir()
		return at, nil
	case err == nil:
		reference = oci.Layout(reference)
	case !oci.IsReference(reference):
		return at, finding.New("", "", "%s is neither a file or directory (%v) nor an image that starts with its registry", reference, errors.Unwrap(err))
	case !oci.IsLayout(reference):
		at.Image = reference
	}
	dir, err := r.TempDir()
	if err != nil {
		return at, err
	}
	if at.Path, err = r.Client.Unpack(ctx, reference, unpack.Store{Dir: dir}); err != nil {
		return at, err
	}
	info, err := os.Stat(at.Path)
	at.IsDir = err == nil && info.IsDir()
	return at, err
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// IsBundle reports whether it is one registry+v1 bundle.
func (p Place) IsBundle() bool {
	return p.IsDir && exists(p.Path, bundle.ManifestsDir) && exists(p.Path, bundle.MetadataDir)
}

// Bundle renders the bundle that p is.
func (p Place) Bundle() (*config.Bundle, error) {
	if !p.IsBundle() {
		return nil, finding.New(finding.BundleIncomplete, p.Name, "is no bundle: it lacks %s/ or %s/", bundle.ManifestsDir, bundle.MetadataDir)
	}
	root, err := os.OpenRoot(p.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }() // It was only read.
	var b *config.Bundle
	files, err := bundle.ReadFiles(root.FS(), ".")
	if err == nil {
		b, err = config.NewBundle(p.Name, p.Image, files)
	}
	if err != nil {
		cause := finding.From(err, finding.BundleManifestInvalid, "")
		return nil, finding.New(cause.Code, p.Name, "the bundle cannot be read").Because(cause)
	}
	return b, nil
}

// Bundle reads the directory or image of one bundle.
func (r *Reader) Bundle(ctx context.Context, reference string) (*config.Bundle, error) {
	at, err := r.Locate(ctx, reference)
	if err != nil {
		return nil, err
	}
	return at.Bundle()
}

// Read returns the objects of all references together. A broken part of a
// catalog is one of its Problems.
func (r *Reader) Read(ctx context.Context, references ...string) (*config.Catalog, error) {
	all := &config.Catalog{}
	for _, reference := range references {
		at, err := r.Locate(ctx, reference)
		if err != nil {
			return nil, err
		}
		c, err := r.ReadPlace(ctx, at)
		if err != nil {
			return nil, err
		}
		all.Merge(c)
	}
	return all, nil
}

// ReadPlace is Read for what has been located.
func (r *Reader) ReadPlace(ctx context.Context, at Place) (*config.Catalog, error) {
	c, err := r.Convert(ctx, at)
	if c != nil || err != nil {
		return c, err
	}
	return config.ReadDir(ctx, at.Path)
}

// Convert reads any format but one: for a directory that is a file-based
// catalog as it stands, it returns nil.
func (r *Reader) Convert(ctx context.Context, at Place) (*config.Catalog, error) {
	for _, read := range r.formats() {
		if c, err := read(ctx, at); c != nil || err != nil {
			return c, err
		}
	}
	return nil, nil
}

// Warnings returns those of a bundle as problems of its catalog.
func Warnings(b *config.Bundle) []catalog.Problem {
	var problems []catalog.Problem
	for _, f := range b.Summary.Warnings {
		named := *f
		named.Object = b.Origin + ": " + f.Object
		problems = append(problems, catalog.Problem{Package: b.Value.Package, Bundle: b.Value.Name, Finding: &named})
	}
	return problems
}
