package oci

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"

	"github.com/davit/davit/internal/finding"
)

const (
	layoutPrefix  = "oci:"
	tagAnnotation = "org.opencontainers.image.ref.name"
)

// IsLayout reports whether a reference is oci:DIR, oci:DIR:TAG or oci:DIR@DIGEST.
func IsLayout(reference string) bool { return strings.HasPrefix(reference, layoutPrefix) }

// Layout returns the reference of the only image in a directory.
func Layout(dir string) string { return layoutPrefix + dir }

// splitLayout returns the directory, and the tag or digest if there is one.
func splitLayout(reference string) (dir, which string) {
	dir = strings.TrimPrefix(reference, layoutPrefix)
	if before, digest, pinned := strings.Cut(dir, "@sha256:"); pinned {
		return before, "sha256:" + digest
	}
	if i := strings.LastIndexAny(dir, ":/"); i >= 0 && dir[i] == ':' {
		return dir[:i], dir[i+1:]
	}
	return dir, ""
}

func readLayout(reference string) (Artifact, error) {
	dir, which := splitLayout(reference)
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, d := range manifest.Manifests {
		names = append(names, cmp.Or(d.Annotations[tagAnnotation], d.Digest.String()))
	}
	i := slices.IndexFunc(manifest.Manifests, func(d v1.Descriptor) bool {
		if which == "" {
			return len(names) == 1 || d.Annotations[tagAnnotation] == "latest"
		}
		return d.Annotations[tagAnnotation] == which || d.Digest.String() == which
	})
	if i < 0 {
		return nil, finding.New(finding.ImageContentInvalid, "", "the layout has no image %q", cmp.Or(which, "latest")).
			WithRemedy("write oci:%s:TAG with one of: %s", dir, finding.List(names))
	}
	d := manifest.Manifests[i]
	if d.MediaType.IsIndex() {
		return index.ImageIndex(d.Digest)
	}
	return index.Image(d.Digest)
}

// writeLayout keeps the other images of a layout, and moves the tag.
func writeLayout(reference string, artifact Artifact) error {
	dir, tag := splitLayout(reference)
	if dir == "" || strings.HasPrefix(tag, "sha256:") {
		return errors.New("it needs the form oci:DIR or oci:DIR:TAG")
	}
	path, err := layout.FromPath(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 { // Writing tells of any other fault.
			return errors.New("the directory is neither empty nor an OCI layout")
		}
		path, err = layout.Write(dir, empty.Index)
	}
	if err != nil {
		return err
	}
	tag = cmp.Or(tag, "latest")
	tagged, annotate := match.Annotation(tagAnnotation, tag), layout.WithAnnotations(map[string]string{tagAnnotation: tag})
	if index, isIndex := artifact.(v1.ImageIndex); isIndex {
		return path.ReplaceIndex(index, tagged, annotate)
	}
	return path.ReplaceImage(artifact.(v1.Image), tagged, annotate)
}
