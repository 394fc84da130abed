package publish

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// layer is written to a file, since a catalog can have gigabytes. It holds no
// time and no owner, and any user can read it.
type layer struct {
	file    *os.File
	zip     *gzip.Writer
	archive *tar.Writer
	dirs    map[string]bool
	// opened has the layer by media type, since opening it reads it all.
	opened map[types.MediaType]v1.Layer
}

func newLayer(scratch string) (*layer, error) {
	file, err := os.CreateTemp(scratch, "layer-")
	if err != nil {
		return nil, err
	}
	zip := gzip.NewWriter(file)
	return &layer{file: file, zip: zip, archive: tar.NewWriter(zip), dirs: map[string]bool{".": true}, opened: map[types.MediaType]v1.Layer{}}, nil
}

func (l *layer) mkdir(name string) error {
	if l.dirs[name] {
		return nil
	}
	l.dirs[name] = true
	if err := l.mkdir(path.Dir(name)); err != nil {
		return err
	}
	return l.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
}

func (l *layer) add(name string, data []byte) error {
	if err := l.mkdir(path.Dir(name)); err != nil {
		return err
	}
	if err := l.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := l.archive.Write(data)
	return err
}

// close returns err if that is set.
func (l *layer) close(err error) error {
	closing := errors.Join(l.archive.Close(), l.zip.Close(), l.file.Close())
	if err != nil {
		return err
	}
	return closing
}

// onScratch makes an image that is only data. It still has to name a platform.
func (l *layer) onScratch(configure func(*v1.Config)) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return l.on(base, configure)
}

// on stacks the layer on base, in base's format: runtimes refuse a mixture.
func (l *layer) on(base v1.Image, configure func(*v1.Config)) (v1.Image, error) {
	format, err := base.MediaType()
	if err != nil {
		return nil, err
	}
	mediaType := types.DockerLayer
	if format == types.OCIManifestSchema1 {
		mediaType = types.OCILayer
	}
	if l.opened[mediaType] == nil {
		if l.opened[mediaType], err = tarball.LayerFromFile(l.file.Name(), tarball.WithMediaType(mediaType)); err != nil {
			return nil, err
		}
	}
	image, err := mutate.Append(base, mutate.Addendum{Layer: l.opened[mediaType], History: v1.History{CreatedBy: "davit catalog push"}})
	if err != nil {
		return nil, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	settings := file.Config.DeepCopy()
	if settings.Labels == nil {
		settings.Labels = map[string]string{}
	}
	configure(settings)
	return mutate.Config(image, *settings)
}
