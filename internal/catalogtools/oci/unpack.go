package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// The labels that tell what an image holds.
const (
	LabelConfigs  = "operators.operatorframework.io.index.configs.v1"
	LabelDatabase = "operators.operatorframework.io.index.database.v1"
)

// ConfigsDir is where a file-based catalog lies if no label says otherwise.
const ConfigsDir = "/configs"

// These are the manager's limits for a catalog image.
var kept = unpack.Limits{Bytes: 4 << 30, Entries: 100_000}

const maxScanned = 16 << 30

// Unpack copies the catalog or bundle of an image into store, and returns the
// directory or, for SQLite, the file that holds it. Nothing is run.
func (c Client) Unpack(ctx context.Context, reference string, store unpack.Store) (string, error) {
	artifact, err := c.Get(ctx, reference)
	if err != nil {
		return "", err
	}
	found, err := unpackContent(ctx, artifact, reference, store)
	return found, explain(err, reference, "read")
}

func unpackContent(ctx context.Context, artifact Artifact, id string, store unpack.Store) (string, error) {
	images, _, err := Platforms(artifact)
	if err != nil {
		return "", err
	}
	config, err := images[0].ConfigFile() // Any will do, since only data is read.
	if err != nil {
		return "", err
	}
	// Bundle images do without labels often enough, and so do some catalogs.
	places := []string{"/manifests", "/metadata", ConfigsDir}
	if labelled := cmp.Or(config.Config.Labels[LabelConfigs], config.Config.Labels[LabelDatabase]); labelled != "" {
		places = []string{path.Join("/", labelled)}
	}
	e := extraction{places: places, files: map[string]bool{}, links: map[string]string{}}
	entry, err := store.Ensure(id, kept, func(folder *unpack.Folder) error { return e.run(ctx, images[0], folder) })
	if err != nil {
		return "", err
	}
	if len(places) > 1 && e.has(places[0]) {
		return entry.Files(), nil
	}
	if place := places[len(places)-1]; e.has(place) {
		return filepath.Join(entry.Files(), filepath.FromSlash(place)), nil
	}
	return "", finding.New(finding.ImageContentInvalid, "", "it has no files in %s", finding.List(places)).
		WithRemedy("name the image of a catalog or a bundle, not the operator's")
}

// extraction copies what lies in places. Its paths are clean and absolute.
type extraction struct {
	places []string
	files  map[string]bool
	links  map[string]string
}

func within(dir, name string) bool {
	return dir == "/" || name == dir || strings.HasPrefix(name, dir+"/")
}

func (e extraction) has(place string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(e.files)), func(name string) bool { return within(place, name) })
}

func (e extraction) run(ctx context.Context, image v1.Image, folder *unpack.Folder) error {
	flat := mutate.Extract(image)
	defer func() { _ = flat.Close() }() // It was only read.
	defer context.AfterFunc(ctx, func() { _ = flat.Close() })()
	bounded := &io.LimitedReader{R: flat, N: maxScanned}
	err := e.copy(tar.NewReader(bounded), folder)
	if err == nil {
		// A broken layer shows only after the end of the archive.
		_, err = io.Copy(io.Discard, bounded)
	}
	if bounded.N == 0 {
		return finding.New(finding.ArchiveTooLarge, "", "its files pass the limit of %s", unpack.Size(maxScanned))
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	for _, name := range slices.Sorted(maps.Keys(e.links)) {
		if !e.files[e.links[name]] {
			return finding.New(finding.ArchiveInvalid, "", "the link %q does not lead straight to a file of the catalog or bundle", name)
		}
		if err := folder.Copy(name[1:], e.links[name][1:]); err != nil {
			return err
		}
	}
	return nil
}

func (e extraction) copy(archive *tar.Reader, folder *unpack.Folder) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		// The top layer comes first.
		if e.files[name] || e.links[name] != "" || !slices.ContainsFunc(e.places, func(place string) bool { return within(place, name) }) {
			continue
		}
		switch header.Typeflag {
		case tar.TypeReg:
			e.files[name], err = true, folder.Write(name[1:], header.Size, archive)
		case tar.TypeLink, tar.TypeSymlink:
			base := "/"
			if header.Typeflag == tar.TypeSymlink && !path.IsAbs(header.Linkname) {
				base = path.Dir(name)
			}
			e.links[name], err = path.Join(base, header.Linkname), folder.Count(name[1:])
		}
		if err != nil {
			return err
		}
	}
}
