// Package imagetest builds images for tests, and pushes them.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// ConfigsLabel names the directory of a catalog image's file-based catalog.
const ConfigsLabel = "operators.operatorframework.io.index.configs.v1"

// Handler is an empty registry that keeps its images in memory.
func Handler() http.Handler {
	return registry.New(registry.Logger(log.New(io.Discard, "", 0)))
}

// Registry serves an empty registry by plain HTTP on loopback until the test
// ends, and returns its host and port.
func Registry(t testing.TB) string {
	server := httptest.NewServer(Handler())
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// PushCatalog pushes a catalog image that has files below /configs. Like Push,
// it returns the reference by digest.
func PushCatalog(t testing.TB, ref string, files map[string][]byte) string {
	t.Helper()
	placed := make(map[string][]byte, len(files))
	for name, data := range files {
		placed["configs/"+name] = data
	}
	return Push(t, ref, Image(t, map[string]string{ConfigsLabel: "/configs"}, Layer(t, placed)))
}

// PushBundle pushes a bundle image whose files lie in manifests/ and
// metadata/. Like Push, it returns the reference by digest.
func PushBundle(t testing.TB, ref string, files map[string][]byte) string {
	t.Helper()
	labels := map[string]string{"operators.operatorframework.io.bundle.mediatype.v1": "registry+v1"}
	return Push(t, ref, Image(t, labels, Layer(t, files)))
}

// Push pushes an image or an index anonymously, by HTTPS or else plain HTTP,
// and returns its reference by digest.
func Push(t testing.TB, ref string, artifact remote.Taggable) string {
	t.Helper()
	parsed, err := name.ParseReference(ref, name.Insecure)
	must(t, err)
	must(t, remote.Push(parsed, artifact, remote.WithContext(t.Context())))
	manifest, err := artifact.RawManifest()
	must(t, err)
	digest, _, err := v1.SHA256(bytes.NewReader(manifest))
	must(t, err)
	return parsed.Context().Digest(digest.String()).String()
}

// Image stacks layers, the lowest first.
func Image(t testing.TB, labels map[string]string, layers ...v1.Layer) v1.Image {
	t.Helper()
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: "amd64",
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Labels: labels},
	})
	must(t, err)
	img, err := mutate.AppendLayers(base, layers...)
	must(t, err)
	return img
}

// Layer holds files by slash-separated path, and then entries without content,
// such as links.
func Layer(t testing.TB, files map[string][]byte, more ...*tar.Header) v1.Layer {
	t.Helper()
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}))
		_, err := archive.Write(files[name])
		must(t, err)
	}
	for _, header := range more {
		must(t, archive.WriteHeader(header))
	}
	must(t, archive.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil })
	must(t, err)
	return layer
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
