package image

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/fbc"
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

// Catalog loads the file-based catalog of an image. It lies in dir, or if that
// is empty, where the image's label says. The snapshot reads from the returned
// entry of store. Errors are findings.
func (p *Puller) Catalog(ctx context.Context, image, dir string, store unpack.Store) (*source.Snapshot, unpack.Entry, error) {
	entry, err := p.pull(ctx, job{
		image:   image,
		limits:  catalogLimits,
		store:   store,
		variant: dir,
		choose:  func(labels map[string]string) (selection, error) { return catalogPart(dir, labels) },
	})
	if err != nil {
		return nil, entry, err
	}
	snapshot, err := fbc.Load(ctx, entry.Files(), entry.Index())
	if err != nil {
		return nil, entry, unreadable(image, "catalog", err)
	}
	return snapshot, entry, nil
}

func catalogPart(dir string, labels map[string]string) (selection, error) {
	dir = cmp.Or(dir, labels[labelConfigs])
	if dir == "" && labels[labelDatabase] != "" {
		return selection{}, finding.New(finding.SourceUnsupported, "", "SQLite catalogs are not supported by this version").
			WithRemedy("convert it to a file-based catalog with opm migrate")
	}
	guessed := dir == ""
	dir = path.Join("/", cmp.Or(dir, usualConfigs))
	missing := finding.New(finding.ImageContentInvalid, "", "it has no files in %.200q", dir).
		WithRemedy("name a file-based catalog image, or set spec.grpcPodConfig.extractContent.catalogDir to the catalog's directory")
	return selection{root: dir, dirs: []string{dir}, missing: missing, guessed: guessed}, nil
}
