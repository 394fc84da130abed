package image

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/unpack"
)

// bench is a registry on loopback, and a Puller that may use it.
type bench struct {
	*testing.T
	*Puller
	host  string
	store unpack.Store
	// requests counts all of them, and blobs the downloads.
	requests, blobs atomic.Int64
	// instead, if set, answers the requests whose path has its word.
	instead atomic.Pointer[override]
}

type override struct {
	word   string
	answer http.HandlerFunc
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, Puller: NewPuller(Options{CacheDir: t.TempDir(), AllowLoopback: true}), store: unpack.Store{Dir: t.TempDir()}}
	registry := imagetest.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.requests.Add(1)
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			b.blobs.Add(1)
		}
		if o := b.instead.Load(); o != nil && strings.Contains(r.URL.Path, o.word) {
			o.answer(w, r)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	b.host = server.Listener.Addr().String()
	return b
}

func (b *bench) tag() string { return b.host + "/catalog:v1" }

func (b *bench) push(labels map[string]string, layers ...v1.Layer) string {
	return imagetest.Push(b, b.tag(), imagetest.Image(b, labels, layers...))
}

// layer takes NAME=CONTENT for a file, NAME->TARGET for a symbolic link, and NAME=>TARGET for a hard one.
func (b *bench) layer(entries ...string) v1.Layer {
	files := map[string][]byte{}
	var links []*tar.Header
	for _, entry := range entries {
		if name, target, ok := strings.Cut(entry, "->"); ok {
			links = append(links, &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target})
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			links = append(links, &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target})
		} else {
			name, content, _ := strings.Cut(entry, "=")
			files[name] = []byte(content)
		}
	}
	return imagetest.Layer(b, files, links...)
}

// files pulls a catalog and returns what is kept of it, as NAME=CONTENT.
func (b *bench) files(image, dir string) (string, error) {
	_, entry, err := b.Catalog(b.Context(), image, dir, b.store)
	if err != nil {
		return "", err
	}
	var all []string
	fsys := os.DirFS(entry.Files())
	err = fs.WalkDir(fsys, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		all = append(all, name+"="+string(data))
		return err
	})
	return strings.Join(all, " "), err
}

func (b *bench) gives(image, dir, want string) {
	b.Helper()
	if got, err := b.files(image, dir); err != nil || got != want {
		b.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func (b *bench) refuses(image string, code finding.Code, want string) {
	b.Helper()
	_, err := b.files(image, "")
	b.isRefusal(err, image, code, want)
}

func (b *bench) isRefusal(err error, image string, code finding.Code, want string) {
	b.Helper()
	f := finding.From(err, "", "")
	if f.Code != code || f.Object != "image "+image || !strings.Contains(f.Error(), want) || strings.Contains(f.Error(), "PRIVATE") {
		b.Errorf("got %s: %v, want %s with %q", f.Code, err, code, want)
	}
}

func TestLayersStackAsInAContainer(t *testing.T) {
	type layers = [][]string
	for _, c := range []struct {
		name   string
		layers layers
		want   string
	}{
		{"only the catalog is kept", layers{{"bin/opm=x", "configs2/a=x", "bin/sh->busybox"}, {"configs/a=1"}}, "a=1"},
		{"upper wins, however spelled", layers{{"configs/a=1", "configs/b=1", "configs/c=1"}, {"/configs/a=2", "./configs/b=2"}}, "a=2 b=2 c=1"},
		{"whiteouts", layers{{"configs/a=1", "configs/d/b=1", "configs/dd=1"}, {"configs/.wh.a", "configs/.wh.d"}}, "dd=1"},
		{"back after a whiteout", layers{{"configs/d/a=1"}, {"configs/.wh.d"}, {"configs/d/b=3"}}, "d/b=3"},
		{"opaque spares its own layer", layers{{"configs/a=1"}, {"configs/.wh..wh..opq", "configs/b=2"}}, "b=2"},
		{"whiteout of the root", layers{{"configs/a=1"}, {".wh.configs"}, {"configs/b=3"}}, "b=3"},
		{"file over directory", layers{{"configs/a/b=1"}, {"configs/a=2"}}, "a=2"},
		{"unlisted directory over file", layers{{"configs/a=1"}, {"configs/a/b=2"}}, "a/b=2"},
		{"links", layers{{"configs/a=1", "configs/h=>configs/a"}, {"configs/d/r->../a", "configs/s->/configs/d/r"}}, "a=1 d/r=1 h=1 s=1"},
		{"dots stop at the root", layers{{"../../configs/a=1", "configs/../../x=1"}}, "a=1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBench(t)
			var stack []v1.Layer
			for _, entries := range c.layers {
				stack = append(stack, b.layer(entries...))
			}
			b.gives(b.push(nil, stack...), "", c.want)
		})
	}
}

func TestWhereTheCatalogLies(t *testing.T) {
	b := newBench(t)
	image := b.push(map[string]string{labelConfigs: "labelled/", labelDatabase: "/db"}, b.layer("configs/a=1", "labelled/a=2", "given/a=3"))
	b.gives(image, "", "a=2")
	b.gives(image, "/given", "a=3")
}

func TestWrongLayouts(t *testing.T) {
	b := newBench(t)
	b.refuses(b.push(nil, b.layer("manifests/csv.yaml")), finding.ImageContentInvalid, `no files in "/configs"`)
	b.refuses(b.push(map[string]string{labelDatabase: "/index.db"}, b.layer("index.db")), finding.CatalogFileInvalid, "database")
	b.refuses(b.push(nil, b.layer("data/a", "configs->data")), finding.ArchiveInvalid, "where a directory is needed")
	for _, link := range []string{"configs/l->../outside", "configs/l->l", "configs/l=>outside"} {
		b.refuses(b.push(nil, b.layer("configs/a", "outside", link)), finding.ArchiveInvalid, `the link "/configs/l"`)
	}
	pipe := imagetest.Layer(t, nil, &tar.Header{Typeflag: tar.TypeFifo, Name: "configs/p"})
	b.refuses(b.push(nil, pipe), finding.ArchiveInvalid, "neither a file nor a directory")
}

func TestIndexes(t *testing.T) {
	b := newBench(t)
	index := func(platforms ...string) string {
		var children []mutate.IndexAddendum
		for _, p := range platforms {
			system, arch, _ := strings.Cut(p, "/")
			children = append(children, mutate.IndexAddendum{
				Add:        imagetest.Image(t, nil, b.layer("configs/for="+p)),
				Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: system, Architecture: arch}},
			})
		}
		return imagetest.Push(t, b.tag(), mutate.AppendManifests(empty.Index, children...))
	}
	native := "linux/" + runtime.GOARCH
	b.gives(index("windows/"+runtime.GOARCH, "linux/other", native), "", "for="+native)
	b.gives(index("unknown/unknown", "linux/other"), "", "for=linux/other")
	b.refuses(index("windows/amd64"), finding.ImageContentInvalid, "no image for Linux")
}

func TestLimits(t *testing.T) {
	b := newBench(t)
	image := b.push(nil, b.layer("configs/a=12345", "configs/b", "ballast="+strings.Repeat("0", 1<<20)))
	for want, l := range map[string]limits{
		"files pass the limit of 4 bytes":  {unpack.Limits{Bytes: 4, Entries: 9}, 2 << 20, time.Minute},
		"limit of 1 files and directories": {unpack.Limits{Bytes: 9, Entries: 1}, 2 << 20, time.Minute},
		"layers pass the limit of 1 MiB":   {unpack.Limits{Bytes: 9, Entries: 9}, 1 << 20, time.Minute},
	} {
		_, err := b.pull(t.Context(), job{image: image, limits: l, store: b.store, variant: want,
			choose: func(labels map[string]string) (selection, error) { return catalogPart("", labels) }})
		b.isRefusal(err, image, finding.ArchiveTooLarge, want)
	}
	if left, _ := os.ReadDir(b.store.Dir); len(left) > 0 {
		t.Errorf("the store has %v", left)
	}
}

func TestEachDigestIsDownloadedOnce(t *testing.T) {
	b := newBench(t)
	b.push(nil, b.layer("elsewhere/a=0"))
	b.refuses(b.tag(), finding.ImageContentInvalid, "no files")
	blobs := b.blobs.Load()
	b.refuses(b.tag(), finding.ImageContentInvalid, "no files")
	if b.blobs.Load() != blobs {
		t.Error("a refused image was downloaded again")
	}

	first := b.push(nil, b.layer("configs/a=1"))
	b.gives(b.tag(), "", "a=1")
	blobs = b.blobs.Load()
	b.gives(b.tag(), "", "a=1")
	if b.blobs.Load() != blobs {
		t.Error("an unchanged tag was downloaded again")
	}

	b.push(nil, b.layer("configs/a=2"))
	b.gives(b.tag(), "", "a=2")
	requests := b.requests.Load()
	b.gives(first, "", "a=1")
	if b.requests.Load() != requests {
		t.Error("a cached digest needed the registry")
	}
	b.refuses(strings.Replace(first, "/catalog@", "/other@", 1), finding.ImagePullFailed, "404")
}

func TestFailedPulls(t *testing.T) {
	b := newBench(t)
	layer := b.layer("configs/a=1")
	b.push(nil, layer)
	digest, err := layer.Digest()
	if err != nil {
		t.Fatal(err)
	}
	b.refuses(b.host+"/catalog:v2", finding.ImagePullFailed, "404 Not Found (MANIFEST_UNKNOWN)")
	b.refuses(b.host+"/Not An Image", finding.ImagePullFailed, "not an image reference")
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = fmt.Fprint(w, body)
		}
	}
	for want, o := range map[string]override{
		"no pull secret has credentials": {"/manifests/", answer(http.StatusForbidden, "PRIVATE")},
		"not a valid token, manifest":    {"/manifests/", answer(http.StatusOK, "PRIVATE")},
		"more than 4 MiB":                {"/manifests/", answer(http.StatusOK, strings.Repeat(" ", maxDocument+1))},
		"redirected more than 10 times":  {"/manifests/", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) }},
		"layer 1 does not match":         {digest.Hex, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tampered(t, layer)) }},
	} {
		b.instead.Store(&o)
		b.refuses(b.tag(), finding.ImagePullFailed, want)
	}
	b.instead.Store(&override{"/manifests/", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }})
	b.stall = 50 * time.Millisecond
	b.refuses(b.tag(), finding.ImagePullFailed, "stopped answering")

	b.instead.Store(nil)
	b.stall = stallTimeout
	b.gives(b.tag(), "", "a=1")
}

// tampered changes the time in a layer's gzip header, which only its digest covers.
func tampered(t *testing.T, layer v1.Layer) []byte {
	stream, err := layer.Compressed()
	if err != nil {
		t.Error(err)
		return nil
	}
	defer stream.Close()
	data, err := io.ReadAll(stream)
	if err != nil {
		t.Error(err)
		return nil
	}
	data[4] ^= 1
	return data
}

func TestPlainHTTPNeedsListing(t *testing.T) {
	b := newBench(t)
	b.push(nil, b.layer("configs/a=1"))
	// The library would use plain HTTP for the first two by itself.
	for _, host := range []string{"10.0.0.1:5000", "registry.localhost:5000", "registry.test:5000"} {
		use := func(insecure string) {
			b.Puller = NewPuller(Options{InsecureRegistries: []string{insecure}, Network: leadingTo(b.host)})
		}
		use(strings.TrimSuffix(host, ":5000"))
		requests := b.requests.Load()
		b.refuses(host+"/catalog:v1", finding.RegistryNotAllowed, "--insecure-registry "+host)
		if b.requests.Load() != requests {
			t.Errorf("a request went to %s in plain text", host)
		}
		use(host)
		b.gives(host+"/catalog:v1", "", "a=1")
	}
}

func TestLoopbackNeedsAllowing(t *testing.T) {
	b := newBench(t)
	b.Puller = NewPuller(Options{InsecureRegistries: []string{b.host}})
	b.refuses(b.tag(), finding.RegistryNotAllowed, "loopback")
	if n := b.requests.Load(); n > 0 {
		t.Errorf("the registry got %d requests", n)
	}
}

// leadingTo has every name and address lead to a test's own server.
func leadingTo(server string) netguard.Guard {
	return netguard.Guard{
		Lookup: func(context.Context, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
		},
		Connect: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", server)
		},
	}
}

func TestCatalogWithBundleImages(t *testing.T) {
	b := newBench(t)
	operator := fixture.Operator{Package: "a", Version: "1.0.0"}
	image := imagetest.PushBundle(t, b.host+"/bundle:v1", operator.Files(t))
	imagetest.PushCatalog(t, b.tag(), map[string][]byte{"a.json": fmt.Appendf(nil, `
{"schema": "olm.package", "name": "a"}
{"schema": "olm.channel", "package": "a", "name": "stable", "entries": [{"name": "a.v1.0.0"}]}
{"schema": "olm.bundle", "package": "a", "name": "a.v1.0.0", "image": %q,
 "properties": [{"type": "olm.package", "value": {"packageName": "a", "version": "1.0.0"}}]}`, image)})
	snapshot, _, err := b.Catalog(t.Context(), b.tag(), "", b.store)
	if err != nil {
		t.Fatal(err)
	}
	content := b.WithBundles(snapshot.Content)
	got, err := content.Bundle(t.Context(), snapshot.Catalog.Packages[0].Bundles[0])
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(operator.CSV().Spec.InstallStrategy, got.CSV.Spec.InstallStrategy); diff != "" {
		t.Error(diff)
	}

	_, err = content.Bundle(t.Context(), &catalog.Bundle{Name: "a.v2.0.0", Image: image})
	b.isRefusal(err, image, finding.ImageContentInvalid, "it holds a.v1.0.0, but the catalog gives it for a.v2.0.0")
	_, err = b.Bundle(t.Context(), b.tag())
	b.isRefusal(err, b.tag(), finding.ImageContentInvalid, "no files in /manifests")
	files := operator.Files(t)
	files["manifests/crd.yaml"] = []byte("a: [")
	broken := imagetest.PushBundle(t, b.host+"/bundle:broken", files)
	_, err = b.Bundle(t.Context(), broken)
	b.isRefusal(err, broken, finding.BundleManifestInvalid, "manifests/crd.yaml")
}
