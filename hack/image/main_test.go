package main

import (
	"archive/tar"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/davit/davit/internal/source/image/imagetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program is an empty one, which needs only the runtime to be cross-compiled.
func program(t *testing.T, arch string) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\nfunc main() {}\n"), 0o644))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-o", "program", "main.go")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "program")
}

func wantImage(t *testing.T, image v1.Image, arch, program string) {
	t.Helper()
	must(t, validate.Image(image))
	config, err := image.ConfigFile()
	must(t, err)
	if config.Architecture != arch || config.Config.User != "65532:65532" {
		t.Errorf("%s has the configuration %+v", arch, config)
	}
	files := map[string]string{}
	for archive := tar.NewReader(mutate.Extract(image)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		files["/"+header.Name] = string(content)
	}
	want, err := os.ReadFile(program)
	must(t, err)
	if files[config.Config.Entrypoint[0]] != string(want) {
		t.Errorf("the entrypoint for %s is not its program", arch)
	}
	roots := files["/etc/ssl/certs/ca-certificates.crt"]
	if n := strings.Count(roots, "BEGIN CERTIFICATE"); n < 50 || !x509.NewCertPool().AppendCertsFromPEM([]byte(roots)) {
		t.Errorf("%s has %d roots", arch, n)
	}
}

func TestPushAndSave(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	programs := []string{program(t, "amd64"), program(t, "arm64")}
	repository := imagetest.Registry(t) + "/davit"
	var first, second, saved strings.Builder
	must(t, run(options{push: repository, version: "v1+a"}, programs, &first))
	must(t, run(options{push: repository, version: "v1+a"}, programs, &second))
	if !strings.HasPrefix(first.String(), repository+":v1_a@sha256:") || first.String() != second.String() {
		t.Fatalf("pushed %s and then %s", &first, &second)
	}
	pushed, err := name.ParseReference(strings.TrimSpace(first.String()))
	must(t, err)
	must(t, run(options{save: t.TempDir(), version: "v1"}, programs, &saved))
	local, err := name.NewTag("localhost/davit-manager:v1")
	must(t, err)
	for i, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(pushed, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(t, err)
		wantImage(t, image, arch, programs[i])
		image, err = tarball.ImageFromPath(strings.Fields(saved.String())[i], &local)
		must(t, err)
		wantImage(t, image, arch, programs[i])
	}
}

func TestRefusals(t *testing.T) {
	for want, err := range map[string]error{
		"name a program":    run(options{}, nil, io.Discard),
		"names no registry": run(options{push: "team/davit", version: "v1"}, []string{"absent"}, io.Discard),
		"main.go":           run(options{version: "v1"}, []string{"main.go"}, io.Discard),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
