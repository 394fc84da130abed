package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/pem"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	programPath = "davit-manager"
	// rootsPath is the first place in which Go looks on Linux.
	rootsPath = "etc/ssl/certs/ca-certificates.crt"
	// user lets a kubelet see that this is not root. Any other works as well.
	user = "65532:65532"
)

// build returns the image of a program, for the platform that it was compiled
// for. It holds no time, so the same program gives the same digest.
func build(program, version string) (v1.Image, error) {
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" {
		return nil, fmt.Errorf("%s was not built with GOOS=linux CGO_ENABLED=0, and the image has no libraries", program)
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	base, err := layer(
		entry{name: "etc/", mode: 0o755}, entry{name: "etc/ssl/", mode: 0o755}, entry{name: "etc/ssl/certs/", mode: 0o755},
		entry{name: rootsPath, mode: 0o644, content: roots()}, entry{name: "tmp/", mode: 0o1777},
	)
	if err != nil {
		return nil, err
	}
	top, err := layer(entry{name: programPath, mode: 0o755, content: content})
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: settings["GOARCH"], RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + programPath}, User: user, Env: []string{"PATH=/"}, Labels: map[string]string{
			"org.opencontainers.image.title":    "davit-manager",
			"org.opencontainers.image.version":  version,
			"org.opencontainers.image.licenses": "Apache-2.0",
			"org.opencontainers.image.source":   "https://github.com/davit/davit",
		}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, base, top)
}

// roots are Mozilla's, as of the module's version. The building machine's own
// would put its private authorities into the image.
func roots() []byte {
	var out []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only in part.
		if root.Constraint == nil {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return out
}

// entry is a directory if its name ends in a slash.
type entry struct {
	name    string
	mode    int64
	content []byte
}

func layer(entries ...entry) (v1.Layer, error) {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, e := range entries {
		if err := archive.WriteHeader(&tar.Header{Name: e.name, Mode: e.mode, Size: int64(len(e.content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
