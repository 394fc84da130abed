package image

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// Access is whom images are pulled for. The zero Access has only the administrator's credentials.
type Access struct {
	// Namespace holds Secrets, and pays for the disk.
	Namespace string
	// Source is the UID of a CatalogSource.
	Source  string
	Secrets []string
	// Nodes, if set, gives the files in place of a registry.
	Nodes Nodes
}

// Nodes has a node pull an image, and calls use with the node's name for its
// content and with a way to read a tar archive of those directories.
type Nodes func(ctx context.Context, image string, dirs []string, use func(id string, archive Opener) error) error

// Opener starts to read a tar archive.
type Opener func() (io.ReadCloser, error)

// For returns a Puller with a's credentials, which shares no cached content with any other.
func (p *Puller) For(a Access) *Puller {
	own := *p
	own.access = a
	return &own
}

// scope tells apart those who may not be able to pull the same images.
func (a Access) scope() string {
	return fmt.Sprintf("%s %s %q %t", a.Namespace, a.Source, a.Secrets, a.Nodes != nil)
}

// Admit returns a finding if the administrator rules an image out.
func (p *Puller) Admit(ctx context.Context, image string) error {
	_, _, err := p.admit(ctx, image)
	return err
}

func (p *Puller) bundlesDir() string { return filepath.Join(p.options.CacheDir, "bundle-images", "v2") }

func (p *Puller) bundles(namespace string) unpack.Store {
	return unpack.Store{Dir: filepath.Join(p.bundlesDir(), "in-"+namespace), Disk: p.options.Disk, Namespace: namespace, Spare: true}
}

// SurveyCache has the bundles from before a restart counted against the disk's bounds.
func (p *Puller) SurveyCache() {
	stores, _ := fs.Glob(os.DirFS(p.bundlesDir()), "in-*") // Only a bad pattern is an error.
	for _, store := range stores {
		p.bundles(store[len("in-"):]).Survey()
	}
}

// copyFromNode does a job through a pod, which shows no labels.
func (p *Puller) copyFromNode(ctx context.Context, ref name.Reference, j job) (entry unpack.Entry, _ error) {
	part, err := j.choose(nil)
	if err != nil {
		return entry, err
	}
	err = p.access.Nodes(ctx, j.image, part.dirs, func(id string, archive Opener) (err error) {
		if digest, pinned := ref.(name.Digest); pinned {
			id = digest.DigestStr()
		}
		entry, err = p.ensure(j, p.id(j, ref, id), func(folder *unpack.Folder) error {
			return flatten(ctx, []Opener{archive}, part, j.limits.scanned, folder)
		})
		return err
	})
	if err == nil {
		return entry, nil
	}
	f := finding.From(err, finding.FetchPodFailed, "")
	if f.Object != "" {
		f = finding.New(f.Code, "", "it cannot be read through a pod").Because(f)
	}
	return entry, f
}
