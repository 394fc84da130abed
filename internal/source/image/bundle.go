package image

import (
	"context"
	"os"
	"time"

	"github.com/go-logr/logr"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/unpack"
)

// cachedBundles is how many bundle images of one namespace stay on disk.
const cachedBundles = 256

var bundleLimits = limits{
	kept:    unpack.Limits{Bytes: 64 << 20, Entries: 10_000},
	scanned: 1 << 30,
	time:    5 * time.Minute,
}

// WithBundles returns content that pulls the bundles which have an image, and
// leaves all else to inner.
func (p *Puller) WithBundles(inner source.Content) source.Content {
	return content{Content: inner, puller: p}
}

type content struct {
	source.Content
	puller *Puller
}

func (c content) Bundle(ctx context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	if b.Image == "" {
		return c.Content.Bundle(ctx, b)
	}
	pulled, err := c.puller.Bundle(ctx, b.Image)
	if err != nil {
		return nil, err
	}
	if pulled.CSV.Name != b.Name {
		return nil, finding.New(finding.ImageContentInvalid, object(b.Image), "it holds %s, but the catalog gives it for %s", pulled.CSV.Name, b.Name).
			WithRemedy("correct the bundle's image in the catalog")
	}
	return pulled, nil
}

// Bundle reads a registry+v1 bundle image. A tag is looked up each time; a
// digest that is cached needs no network. Errors are findings.
func (p *Puller) Bundle(ctx context.Context, image string) (*bundle.Bundle, error) {
	store := p.bundles(p.access.Namespace)
	entry, err := p.pull(ctx, job{image: image, limits: bundleLimits, store: store, choose: bundlePart})
	if err != nil {
		return nil, err
	}
	if err := store.Trim(cachedBundles); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot trim the cache of bundle images")
	}
	b, err := bundle.Read(os.DirFS(entry.Files()))
	if err != nil {
		return nil, unreadable(image, "bundle", err)
	}
	return b, nil
}

func bundlePart(map[string]string) (selection, error) {
	missing := finding.New(finding.ImageContentInvalid, "", "it has no files in /manifests").
		WithRemedy("make the catalog name the bundle's image, not the operator's")
	return selection{root: "/", dirs: []string{"/manifests", "/metadata"}, missing: missing}, nil
}
