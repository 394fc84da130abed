package tree

import (
	"context"
	"io/fs"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
)

// content reads from the directory on demand. It holds nothing of any bundle.
type content struct {
	dir   string
	cache *cache
}

func location(r *record) string { return r.Digest + " " + r.Dir }

func locate(b *catalog.Bundle) (digest, dir string) {
	digest, dir, _ = strings.Cut(b.Location, " ")
	return digest, dir
}

func (c *content) Bundle(_ context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	files, err := c.files(b)
	if err != nil {
		return nil, err
	}
	return files.Bundle()
}

func (c *content) Describe(b *catalog.Bundle) (*source.Description, error) {
	digest, _ := locate(b)
	if d := c.cache.readDescription(digest); d != nil {
		return d, nil
	}
	csv, err := c.csv(b)
	if err != nil {
		return nil, err
	}
	return source.Describe(csv), nil
}

func (c *content) Icon(b *catalog.Bundle) (*source.Icon, error) {
	digest, _ := locate(b)
	if icon, err := c.cache.readIcon(digest); err == nil {
		return icon, nil
	}
	csv, err := c.csv(b)
	if err != nil {
		return nil, err
	}
	return source.IconOf(csv.Spec.Icon...), nil
}

func (c *content) csv(b *catalog.Bundle) (*v1alpha1.ClusterServiceVersion, error) {
	files, err := c.files(b)
	if err != nil {
		return nil, err
	}
	summary, err := files.Summary()
	if err != nil {
		return nil, err
	}
	return summary.CSV, nil
}

// files refuses what differs from the bundle that the resolver chose.
func (c *content) files(b *catalog.Bundle) (files *bundle.Files, err error) {
	digest, dir := locate(b)
	err = within(c.dir, func(fsys fs.FS) error {
		files, err = bundle.ReadFiles(fsys, dir)
		return err
	})
	if err == nil && files.Digest() != digest {
		return nil, finding.New(finding.BundleChanged, dir, "bundle %s was changed or removed after the catalog was loaded", b.Name).
			WithRemedy("wait for the catalog to be reloaded")
	}
	return files, err
}

// prepareHeads leaves the cache with the descriptions of the heads, and no others.
func (c *content) prepareHeads(ctx context.Context, index *catalog.Catalog) error {
	if c.cache.dir == "" {
		return nil
	}
	var heads []*catalog.Bundle
	var digests []string
	for _, p := range index.Packages {
		first := len(heads)
		for _, channel := range p.Channels {
			if head := channel.Head().Bundle; !slices.Contains(heads[first:], head) {
				digest, _ := locate(head)
				heads, digests = append(heads, head), append(digests, digest)
			}
		}
	}
	c.cache.prune(digests)
	return each(ctx, len(heads), func(i int) {
		if c.cache.hasDescription(digests[i]) {
			return
		}
		// An error means an edit since a moment ago, which brings another load.
		if csv, err := c.csv(heads[i]); err == nil {
			c.cache.writeDescription(ctx, digests[i], source.Describe(csv), source.IconOf(csv.Spec.Icon...))
		}
	})
}
