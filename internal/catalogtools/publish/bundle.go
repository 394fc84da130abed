package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
)

// scorecardDir is where operator-sdk keeps a bundle's tests.
const scorecardDir = "tests/scorecard"

// Bundle makes the image of the bundle in dir. Its annotations become labels.
func Bundle(dir string, labels map[string]string, scratch string) (v1.Image, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }() // It was only read.
	read, err := bundle.ReadFiles(root.FS(), ".")
	if err != nil {
		return nil, err
	}
	meta, err := read.Metadata()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, sub := range []string{bundle.ManifestsDir, bundle.MetadataDir, scorecardDir} {
		entries, err := bundle.ReadDir(root.FS(), sub)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, bundle.Unreadable(sub, err)
		}
		for _, entry := range entries {
			if name := path.Join(sub, entry.Name()); !entry.IsDir() && !bundle.Ignored(entry.Name()) {
				if files[name], err = bundle.ReadFile(root.FS(), name); err != nil {
					return nil, bundle.Unreadable(name, err)
				}
			}
		}
	}
	all := meta.Written()
	maps.Copy(all, labels)
	return imageOf(files, all, scratch)
}

// Inline makes the image of a bundle that a catalog holds whole. p is its package.
func Inline(b declcfg.Bundle, p *catalog.Package, scratch string) (v1.Image, error) {
	if err := config.Inflate(&b); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for i, object := range b.Objects {
		files[fmt.Sprintf("%s/%04d.json", bundle.ManifestsDir, i)] = []byte(object)
	}
	meta := bundle.Metadata{Package: p.Name}
	for _, channel := range p.Channels {
		if channel.Entry(b.Name) != nil {
			meta.Channels = append(meta.Channels, channel.Name)
		}
	}
	if slices.Contains(meta.Channels, p.DefaultChannel) {
		meta.DefaultChannel = p.DefaultChannel
	}
	// The manifests tell of these two themselves.
	declared := slices.DeleteFunc(slices.Clone(p.Bundle(b.Name).Properties), func(p catalog.Property) bool {
		return p.Type == catalog.PropertyPackage || p.Type == catalog.PropertyGVK
	})
	annotations, err := yaml.Marshal(map[string]map[string]string{"annotations": meta.Written()})
	if err != nil {
		return nil, err
	}
	files[bundle.MetadataDir+"/annotations.yaml"] = annotations
	if len(declared) > 0 {
		if files[bundle.MetadataDir+"/properties.yaml"], err = yaml.Marshal(map[string][]catalog.Property{"properties": declared}); err != nil {
			return nil, err
		}
	}
	return imageOf(files, meta.Written(), scratch)
}

// Tag returns the tag for the bundle of this name.
func Tag(bundleName string) string {
	const maxTag = 128
	return strings.TrimLeft(bundleName[max(0, len(bundleName)-maxTag):], ".-")
}

func imageOf(files map[string][]byte, labels map[string]string, scratch string) (v1.Image, error) {
	l, err := newLayer(scratch)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err = l.add(name, files[name]); err != nil {
			break
		}
	}
	if err := l.close(err); err != nil {
		return nil, err
	}
	return l.onScratch(func(c *v1.Config) { maps.Copy(c.Labels, labels) })
}
