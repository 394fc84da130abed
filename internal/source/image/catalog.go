package image

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	labelConfigs  = "operators.operatorframework.io.index.configs.v1"
	labelDatabase = "operators.operatorframework.io.index.database.v1"
	usualConfigs  = "/configs"
)

var catalogLimits = limits{
	kept:    unpack.Limits{Bytes: 4 << 30, Entries: 100_000},
	scanned: 16 << 30,
	time:    30 * time.Minute,
}

// Catalog is PullCatalog and then OpenCatalog.
func (p *Puller) Catalog(ctx context.Context, image, dir string, store unpack.Store) (*source.Snapshot, unpack.Entry, error) {
	entry, err := p.PullCatalog(ctx, image, dir, store)
	if err != nil {
		return nil, entry, err
	}
	snapshot, err := OpenCatalog(ctx, image, entry)
	return snapshot, entry, err
}

// PullCatalog copies the catalog of an image to store. It lies in dir, or if
// that is empty, where the image's labels say. One digest gives one entry.
// Errors are findings.
func (p *Puller) PullCatalog(ctx context.Context, image, dir string, store unpack.Store) (unpack.Entry, error) {
	return p.pull(ctx, job{
		image:   image,
		limits:  catalogLimits,
		store:   store,
		variant: dir,
		choose:  func(labels map[string]string) (selection, error) { return catalogPart(dir, labels) },
	})
}

func catalogPart(dir string, labels map[string]string) (selection, error) {
	dir = cmp.Or(dir, labels[labelConfigs])
	if dir == "" && labels[labelDatabase] != "" {
		return databasePart(labels[labelDatabase]), nil
	}
	guessed := dir == ""
	dir = path.Join("/", cmp.Or(dir, usualConfigs))
	missing := finding.New(finding.ImageContentInvalid, "", "it has no files in %.200q", dir).
		WithRemedy("name a file-based catalog image, or set spec.grpcPodConfig.extractContent.catalogDir to the catalog's directory")
	return selection{root: dir, dirs: []string{dir}, missing: missing, guessed: guessed}, nil
}
