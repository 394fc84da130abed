// Package publish builds the images of catalogs and bundles. The same content
// gives the same digest.
package publish

import (
	"context"
	"maps"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/oci"
)

// DefaultBase has opm, which serves the catalog when OLM runs the image.
const DefaultBase = "quay.io/operator-framework/opm:latest"

// Catalog puts c on base, for each of its platforms. With a nil base the image
// is only data. Its layer is kept in the directory scratch.
func Catalog(ctx context.Context, c *config.Catalog, base oci.Artifact, labels map[string]string, scratch string) (oci.Artifact, error) {
	l, err := newLayer(scratch)
	if err != nil {
		return nil, err
	}
	dir := oci.ConfigsDir[1:]
	if base != nil {
		// This hides the catalog that the base may have.
		err = l.add(path.Join(dir, ".wh..wh..opq"), nil)
	}
	if err == nil {
		err = c.Files(ctx, config.JSON, func(name string, text []byte) error { return l.add(path.Join(dir, name), text) })
	}
	if err := l.close(err); err != nil {
		return nil, err
	}
	configure := func(c *v1.Config) {
		maps.Copy(c.Labels, labels)
		delete(c.Labels, oci.LabelDatabase)
		c.Labels[oci.LabelConfigs] = oci.ConfigsDir
		if base == nil {
			return
		}
		if len(c.Entrypoint) == 0 {
			c.Entrypoint = []string{"/bin/opm"}
		}
		// With --cache-dir, opm would insist on a cache that only it can build.
		c.Cmd = []string{"serve", oci.ConfigsDir}
	}
	if base == nil {
		return l.onScratch(configure)
	}
	return l.onEach(base, configure)
}

func (l *layer) onEach(base oci.Artifact, configure func(*v1.Config)) (oci.Artifact, error) {
	images, platforms, err := oci.Platforms(base)
	if err != nil {
		return nil, err
	}
	if _, isIndex := base.(v1.ImageIndex); !isIndex {
		return l.on(images[0], configure)
	}
	mediaType, err := base.MediaType()
	if err != nil {
		return nil, err
	}
	index := mutate.IndexMediaType(empty.Index, mediaType)
	for i, image := range images {
		if image, err = l.on(image, configure); err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platforms[i]}})
	}
	return index, nil
}
