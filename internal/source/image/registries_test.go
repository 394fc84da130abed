package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apitypes "k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/registry"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/unpack"
)

var oneFile = map[string][]byte{"a": []byte("1")}

// use gives a bench a Puller with those settings, on a cluster with those Secrets.
func (b *bench) use(network netguard.Guard, settings registry.Settings, secrets ...*corev1.Secret) {
	loader := &registry.Loader{Settings: settings, Get: func(_ context.Context, path string) ([]byte, error) {
		for _, s := range secrets {
			if path == "/api/v1/namespaces/"+s.Namespace+"/secrets/"+s.Name {
				return json.Marshal(s)
			}
		}
		return nil, apierrors.NewNotFound(schema.GroupResource{}, path)
	}}
	b.Puller = NewPuller(Options{CacheDir: b.TempDir(), AllowLoopback: true, Network: network, Registries: loader})
	b.store = unpack.Store{Dir: b.TempDir()}
}

func (b *bench) file(name, format string, args ...any) string {
	file := filepath.Join(b.TempDir(), name)
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		b.Fatal(err)
	}
	if err := os.WriteFile(file, fmt.Appendf(nil, format, args...), 0o600); err != nil {
		b.Fatal(err)
	}
	return file
}

func TestPrivateRegistry(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	imagetest.PushCatalog(t, r.Inside+"/team/catalog:v1", oneFile)
	imagetest.PushCatalog(t, r.Inside+"/public/catalog:v1", oneFile)
	private, public := r.Host+"/team/catalog:v1", r.Host+"/public/catalog:v1"
	b.refuses(public, finding.ImagePullFailed, "certificate is not trusted")

	settings := registry.Settings{CAs: []string{r.CA}}
	secrets := []*corev1.Secret{imagetest.PullSecret("own", "stale", r.Host, "PRIVATE"), imagetest.PullSecret("own", "good", r.Host, imagetest.Password)}
	b.use(netguard.Guard{}, settings, secrets...)
	b.gives(public, "", "a=1")
	b.refuses(private, finding.ImagePullFailed, "401 Unauthorized (UNAUTHORIZED), and no pull secret has credentials")
	b.Puller = b.For(Access{Namespace: "own", Secrets: []string{"stale", "absent"}})
	b.refuses(private, finding.ImagePullFailed, "to the credentials in Secret own/stale (Secret own/absent does not exist)")
	b.gives(public, "", "a=1")
	b.Puller = b.For(Access{Namespace: "own", Secrets: []string{"stale", "good"}})
	b.gives(private, "", "a=1")
	b.refuses(r.Host+"/team/catalog:v2", finding.ImagePullFailed, "404 Not Found")

	settings.PullSecrets = []apitypes.NamespacedName{{Namespace: "own", Name: "good"}}
	b.use(netguard.Guard{}, settings, secrets...)
	b.gives(private, "", "a=1")
	before := r.Requests.Load()
	if b.gives(private, "", "a=1"); r.Requests.Load() != before+1 {
		t.Errorf("an unchanged tag took %d requests", r.Requests.Load()-before)
	}
}

func TestNothingOfOneSourceServesAnother(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	image := r.Outside(imagetest.PushBundle(t, r.Inside+"/team/bundle:v1", fixture.Operator{Package: "a", Version: "1.0.0"}.Files(t)))
	b.use(netguard.Guard{}, registry.Settings{CAs: []string{r.CA}}, imagetest.PullSecret("own", "pull", r.Host, imagetest.Password))
	if _, err := b.For(Access{Namespace: "own", Source: "1", Secrets: []string{"pull"}}).Bundle(t.Context(), image); err != nil {
		t.Fatal(err)
	}
	// Its Secret, its token and its cached files are all at hand now.
	for _, other := range []Access{{Namespace: "other", Source: "2", Secrets: []string{"pull"}}, {Namespace: "own", Source: "3"}, {Namespace: "own", Source: "1"}, {}} {
		_, err := b.For(other).Bundle(t.Context(), image)
		b.isRefusal(err, image, finding.ImagePullFailed, "401")
	}
}

func TestMirrors(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	pinned := imagetest.PushCatalog(t, r.Inside+"/copy/catalog:v1", oneFile)
	imagetest.PushCatalog(t, b.host+"/broken/catalog:v1", oneFile)
	b.instead.Store(&override{"/blobs/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }})
	conf := b.file("registries.conf", "[[registry]]\nlocation = 'far.test'\nblocked = true\nmirror = [{location = '%s/broken'}, {location = '%s/copy'}]", b.host, r.Host)
	nowhere := netguard.Guard{Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
		t.Errorf("%s was looked up", host)
		return nil, &net.DNSError{}
	}}
	b.use(nowhere, registry.Settings{CAs: []string{r.CA}, Confs: []string{conf}, PullSecrets: []apitypes.NamespacedName{{Namespace: "olm", Name: "pull"}}},
		imagetest.PullSecret("olm", "pull", r.Host, imagetest.Password))
	b.gives(strings.Replace(pinned, r.Inside+"/copy", "far.test", 1), "", "a=1")
	b.refuses("far.test/absent:v1", finding.ImagePullFailed, "(2) at "+r.Host+"/copy/absent: the registry answered 404")

	for image, want := range map[string]bool{"far.test/catalog:v1": true, "far.test/catalog:v2": false} {
		if has, err := b.Has(t.Context(), image); has != want || err != nil {
			t.Errorf("Has(%s) gives %v and %v", image, has, err)
		}
	}
	r.Limit("/manifests/", "")
	if _, err := b.Has(t.Context(), "far.test/catalog:v2"); err == nil {
		t.Error("an image counts as absent although one mirror did not say so")
	}
}

func TestHostsOfContainerd(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	imagetest.PushCatalog(t, r.Inside+"/public/catalog:v1", oneFile)
	r.Before.Store(new(func(w http.ResponseWriter, req *http.Request) bool {
		path, rooted := strings.CutPrefix(req.URL.Path, "/proxy")
		if strings.Contains(path, "/catalog/") && (!rooted || req.URL.Query().Get("ns") != "far.test" || req.Header.Get("X-Team") != "a") {
			w.WriteHeader(http.StatusTeapot)
			return true
		}
		req.URL.Path = path
		return false
	}))
	hosts := b.file("far.test/hosts.toml", "server = 'https://%s/proxy'\nca = %q\n[header]\nx-team = 'a'", r.Host, r.CA)
	b.use(leadingTo(r.Host), registry.Settings{HostsDir: filepath.Dir(filepath.Dir(hosts))})
	b.gives("far.test/public/catalog:v1", "", "a=1")
	// That authority is for that route alone.
	b.refuses(r.Host+"/public/catalog:v1", finding.ImagePullFailed, "certificate is not trusted")
}

func TestProxy(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	imagetest.PushCatalog(t, r.Inside+"/public/catalog:v1", oneFile)
	var tunnels atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if tunnels.Add(1); req.Host != "far.example.com:443" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far, err := net.Dial("tcp", r.Host)
		if err != nil {
			t.Error(err)
			return
		}
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
	}))
	t.Cleanup(proxy.Close)
	settings := registry.Settings{CAs: []string{r.CA}}
	settings.Proxy.HTTPSProxy, settings.Proxy.NoProxy = proxy.URL, "near.example.com"
	network := leadingTo(r.Host)
	network.Lookup = func(_ context.Context, host string) ([]netip.Addr, error) {
		if addr, known := map[string]string{"near.example.com": "192.0.2.1", "local.example.com": "169.254.0.1"}[host]; known {
			return []netip.Addr{netip.MustParseAddr(addr)}, nil
		}
		return nil, &net.DNSError{Name: host}
	}
	b.use(network, settings)
	b.gives("near.example.com/public/catalog:v1", "", "a=1")
	b.refuses("local.example.com/public/catalog:v1", finding.RegistryNotAllowed, "link-local")
	if tunnels.Load() > 0 {
		t.Error("the proxy was asked")
	}
	b.gives("far.example.com/public/catalog:v1", "", "a=1")
	b.refuses("other.example.com/public/catalog:v1", finding.ImagePullFailed, "the proxy answered 403")
}

func TestRedirectsAndRealmsAreGuarded(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	addrs := map[string]string{"far.example.com": "192.0.2.1", "local.example.com": "169.254.0.1", "inner.example.com": "10.0.0.1"}
	network := netguard.Guard{
		Blocked: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr(addrs[host])}, nil
		},
		Connect: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			if to.Addr().String() != addrs["far.example.com"] {
				t.Errorf("%s would have been dialled", to)
			}
			return leadingTo(r.Host).Connect(ctx, to)
		},
	}
	for host, want := range map[string]string{"local.example.com": "link-local", "inner.example.com": "--blocked-network"} {
		for header, status := range map[string]int{"Location": http.StatusFound, "WWW-Authenticate": http.StatusUnauthorized} {
			r.Before.Store(new(func(w http.ResponseWriter, _ *http.Request) bool {
				w.Header().Set(header, map[int]string{http.StatusFound: "https://" + host, http.StatusUnauthorized: `Bearer realm="https://` + host + `"`}[status])
				w.WriteHeader(status)
				return true
			}))
			b.use(network, registry.Settings{CAs: []string{r.CA}})
			b.refuses("far.example.com/catalog:v1", finding.RegistryNotAllowed, want)
		}
	}
}

func TestAllowedRegistriesHoldForTheCacheToo(t *testing.T) {
	b := newBench(t)
	image := b.push(nil, b.layer("configs/a=1"))
	b.gives(image, "", "a=1")
	requests := b.requests.Load()
	b.Puller = NewPuller(Options{AllowLoopback: true, Registries: &registry.Loader{Settings: registry.Settings{Allowed: []string{b.host + "/team"}}}})
	b.refuses(image, finding.RegistryNotAllowed, "--allowed-registry allows only")
	b.refuses(b.host+"/team/../catalog:v1", finding.ImagePullFailed, "not an image reference")
	if b.requests.Load() != requests {
		t.Error("the registry was asked")
	}
}

func TestARateLimitIsRespected(t *testing.T) {
	b, r := newBench(t), imagetest.NewPrivate(t)
	imagetest.PushCatalog(t, r.Inside+"/public/catalog:v1", oneFile)
	b.use(netguard.Guard{}, registry.Settings{CAs: []string{r.CA}}, imagetest.PullSecret("own", "pull", r.Host, imagetest.Password))
	image := r.Host + "/public/catalog:v1"
	r.Limit("/manifests/", "600")
	b.refuses(image, finding.RegistryRateLimited, "429")
	r.Limit("", "")
	before := r.Requests.Load()
	if b.refuses(image, finding.RegistryRateLimited, "429"); r.Requests.Load() != before {
		t.Error("the registry was asked again at once")
	}
	b.Puller = b.For(Access{Namespace: "own", Secrets: []string{"pull"}})
	b.gives(image, "", "a=1")
}

func TestPauses(t *testing.T) {
	now, last := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), pause{}
	for _, step := range []struct {
		retryAfter  string
		after, want time.Duration
	}{
		{"", 0, time.Second}, {"soon", 0, 2 * time.Second}, {"", 0, 4 * time.Second},
		{"Tue, 01 Jan 2030 00:01:07 GMT", 0, time.Minute}, {"30", 0, 30 * time.Second}, {"0", 0, time.Second}, {"86400", 0, longestPause},
		{"", time.Hour, time.Second},
	} {
		now = now.Add(step.after)
		last = nextPause(last, http.Header{"Retry-After": {step.retryAfter}}, now)
		if got := last.until.Sub(now); got != step.want {
			t.Errorf("after %q: got %s, want %s", step.retryAfter, got, step.want)
		}
		now = last.until
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

// Each of these images is a few kilobytes, and asks for far more.
func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	b := newBench(t)
	packed := func(window int, name string, size, sent int64) []byte {
		var data bytes.Buffer
		stream, err := zstd.NewWriter(&data, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
		if err != nil {
			t.Fatal(err)
		}
		archive := tar.NewWriter(stream)
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size}); err != nil {
			t.Fatal(err)
		}
		if _, err := io.CopyN(archive, zeros{}, sent); err != nil || stream.Close() != nil {
			t.Fatal(err)
		}
		return data.Bytes()
	}
	wide := packed(1<<20, "manifests/a", 1<<20, 1<<20)
	wide[5] = (29 - 10) << 3 // The frame's window descriptor now says 512 MiB.
	const nested = 200_000
	files := fixture.Operator{Package: "a", Version: "1.0.0"}.Files(t)
	files["manifests/deep.yaml"] = []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: " + strings.Repeat("[", nested) + strings.Repeat("]", nested))
	push := func(layer []byte) string { return b.push(nil, static.NewLayer(layer, types.OCILayerZStd)) }
	for want, image := range map[string]string{
		"files pass the limit of 64 MiB": push(packed(1<<20, "manifests/a", 1<<40, 1<<20)),
		"layers pass the limit of 1 GiB": push(packed(1<<20, "ballast", 1<<40, 1<<30+1<<20)),
		"zstd's window":                  push(wide),
		"32 levels":                      push(packed(1<<20, "manifests/"+strings.Repeat("d/", 10_000)+"a", 0, 0)),
		"manifests/deep.yaml":            imagetest.PushBundle(t, b.host+"/bundle:deep", files),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := b.Bundle(t.Context(), image)
		runtime.ReadMemStats(&after)
		if spent := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !strings.Contains(err.Error(), want) || spent > 32 {
			t.Errorf("got %.300v after allocating %d MiB, want %q", err, spent, want)
		}
	}
}

func TestNoLayerWritesOutsideItsFolder(t *testing.T) {
	b, outside := newBench(t), t.TempDir()
	for _, entries := range [][]string{
		{"configs/a=1", "configs/../../../../../../../../.." + outside + "/x=1"},
		{"configs/a=1", outside + "/x=1"},
		{"configs/a=1", "configs/l->" + outside},
	} {
		_, _ = b.files(b.push(nil, b.layer("configs/l/x=1"), b.layer(entries...), b.layer("configs/l/y=1")), "") // Some load, and some are refused.
		if left, _ := os.ReadDir(outside); len(left) > 0 {
			t.Fatalf("%q wrote %v", entries, left)
		}
	}
}
