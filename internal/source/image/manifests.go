package image

import (
	"cmp"
	"context"
	"path"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// Manifests copies one directory of an image to store: dir, or else /manifests.
// It has the limits of a bundle. Errors are findings.
func (p *Puller) Manifests(ctx context.Context, image, dir string, store unpack.Store) (unpack.Entry, error) {
	dir = path.Join("/", cmp.Or(dir, "manifests"))
	return p.pull(ctx, job{image: image, limits: bundleLimits, store: store, variant: dir, choose: func(map[string]string) (selection, error) {
		missing := finding.New(finding.ImageContentInvalid, "", "it has no files in %.200q", dir).WithRemedy("give the path of the directory that has the manifests")
		return selection{root: dir, dirs: []string{dir}, missing: missing}, nil
	}})
}
