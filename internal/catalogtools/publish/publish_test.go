package publish

import (
	"archive/tar"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/catalogtools/oci"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/unpack"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func shop(t *testing.T, base oci.Artifact, versions string) oci.Artifact {
	c := configtest.Read(t, configtest.Package("shop", "stable: "+versions))
	return must(Catalog(t.Context(), c, base, map[string]string{"team": "a"}, t.TempDir()))
}

func puller(t *testing.T) *image.Puller {
	return image.NewPuller(image.Options{CacheDir: t.TempDir(), AllowLoopback: true})
}

func TestACatalogOnABaseOfTwoPlatforms(t *testing.T) {
	var client oci.Client
	registry := imagetest.Registry(t)
	old := imagetest.Image(t, map[string]string{oci.LabelDatabase: "/index.db"},
		imagetest.Layer(t, map[string][]byte{"bin/opm": []byte("made up"), "configs/old.json": []byte(configtest.Package("old", "stable: 1.0.0"))}))
	var index v1.ImageIndex = empty.Index
	for _, platform := range []v1.Platform{{OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64"}, {OS: "unknown"}} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: old, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	base := must(client.Get(t.Context(), imagetest.Push(t, registry+"/base:v1", index)))
	pushed := must(client.Put(t.Context(), registry+"/catalog:v1", shop(t, base, "1.0.0")))
	if again := must(client.Put(t.Context(), registry+"/catalog:v2", shop(t, base, "1.0.0"))); again != pushed {
		t.Errorf("the same content gives %s and %s", pushed, again)
	}

	snapshot, _, err := puller(t).Catalog(t.Context(), registry+"/catalog:v1", "", unpack.Store{Dir: t.TempDir()})
	if err != nil || len(snapshot.Catalog.Packages) != 1 || snapshot.Catalog.Package("shop") == nil || len(snapshot.Catalog.Problems) > 0 {
		t.Fatalf("the manager reads %+v, %v", snapshot, err)
	}
	images, platforms, err := oci.Platforms(must(client.Get(t.Context(), pushed)))
	if err != nil || fmt.Sprint(platforms) != "[linux/amd64 linux/arm64]" {
		t.Fatalf("got %v, %v", platforms, err)
	}
	for _, built := range images {
		c := must(built.ConfigFile()).Config
		if got := fmt.Sprint(c.Entrypoint, c.Cmd, c.Labels); got != "[/bin/opm] [serve /configs] map["+oci.LabelConfigs+":/configs team:a]" {
			t.Errorf("got %s", got)
		}
		if layers := must(built.Manifest()).Layers; len(layers) != 2 || layers[0].MediaType != layers[1].MediaType {
			t.Errorf("got the layers %+v", layers)
		}
		if err := validate.Image(built); err != nil {
			t.Error(err)
		}
	}
}

func TestABundleThatTheManagerReads(t *testing.T) {
	dir, operator := t.TempDir(), fixture.Operator{Package: "shop", Version: "1.0.0", Channels: "4.10"}
	files := operator.Files(t)
	files["manifests/.secret"], files["Makefile"], files["tests/scorecard/config.yaml"] = nil, nil, nil
	fixture.WriteFiles(t, dir, files)
	built := must(Bundle(dir, nil, t.TempDir()))
	pushed := must(oci.Client{}.Put(t.Context(), imagetest.Registry(t)+"/shop:v1", built))
	if b, err := puller(t).Bundle(t.Context(), pushed); err != nil || b.CSV.Name != "shop.v1.0.0" || len(b.Manifests) != 1 {
		t.Errorf("got %+v, %v", b, err)
	}
	if labels := must(built.ConfigFile()).Config.Labels; labels["operators.operatorframework.io.bundle.channels.v1"] != "4.10" {
		t.Errorf("got the labels %v", labels)
	}
	var names []string
	archive := tar.NewReader(mutate.Extract(built))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if header.Typeflag == tar.TypeReg {
			names = append(names, header.Name)
		}
	}
	if want := []string{"manifests/crd.yaml", "manifests/csv.yaml", "metadata/annotations.yaml", "tests/scorecard/config.yaml"}; !slices.Equal(names, want) {
		t.Errorf("got the files %q", names)
	}
}

func TestLayouts(t *testing.T) {
	var client oci.Client
	dir := filepath.Join(t.TempDir(), "out")
	head := func(reference string) string {
		unpacked, err := client.Unpack(t.Context(), reference, unpack.Store{Dir: t.TempDir()})
		if err != nil {
			return err.Error()
		}
		return must(config.ReadDir(t.Context(), unpacked)).Index().Packages[0].Bundles[0].Name
	}
	must(client.Put(t.Context(), "oci:"+dir+":a", shop(t, nil, "1.0.0")))
	if got := head("oci:" + dir); got != "shop.v1.0.0" {
		t.Errorf("the only image gives %s", got)
	}
	pinned := must(client.Put(t.Context(), "oci:"+dir+":b", shop(t, nil, "2.0.0")))
	must(client.Put(t.Context(), "oci:"+dir+":a", shop(t, nil, "3.0.0")))
	for reference, want := range map[string]string{"oci:" + dir + ":a": "shop.v3.0.0", pinned: "shop.v2.0.0", "oci:" + dir: "with one of: b, a"} {
		if got := head(reference); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s, want %s", reference, got, want)
		}
	}
	if _, err := client.Put(t.Context(), "oci:"+filepath.Dir(dir), shop(t, nil, "1.0.0")); err == nil || !strings.Contains(err.Error(), "neither empty nor") {
		t.Errorf("another directory: %v", err)
	}
}

func TestImagesThatHoldNoCatalog(t *testing.T) {
	registry := imagetest.Registry(t)
	for want, layer := range map[string]v1.Layer{
		"it has no files in":     imagetest.Layer(t, map[string][]byte{"bin/operator": nil}),
		"does not lead straight": imagetest.Layer(t, map[string][]byte{"etc/x": nil}, &tar.Header{Typeflag: tar.TypeSymlink, Name: "configs/x", Linkname: "/etc/x"}),
	} {
		pushed := imagetest.Push(t, registry+"/x:v1", imagetest.Image(t, nil, layer))
		if _, err := (oci.Client{}).Unpack(t.Context(), pushed, unpack.Store{Dir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCredentialsAndCertificates(t *testing.T) {
	open := imagetest.Handler()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "made-up" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, home := server.Listener.Addr().String(), t.TempDir()
	t.Setenv("DOCKER_CONFIG", home)
	push := func(client oci.Client, dockerConfig string) string {
		if err := os.WriteFile(filepath.Join(home, "config.json"), []byte(dockerConfig), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := client.Put(t.Context(), host+"/catalog:v1", shop(t, nil, "1.0.0"))
		return fmt.Sprint(err)
	}
	login, lax := fmt.Sprintf(`{"auths":{%q:{"username":"me","password":"made-up"}}}`, host), oci.Client{SkipTLSVerify: true}
	for _, c := range [][2]string{{push(oci.Client{}, login), "--skip-tls-verify"}, {push(lax, "{}"), "docker login"}, {push(lax, login), "<nil>"}} {
		if !strings.Contains(c[0], c[1]) {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
