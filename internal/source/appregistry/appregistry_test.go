package appregistry

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
	cnr "github.com/davit/davit/internal/source/appregistry/appregistrytest"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/unpack"
)

const token = "basic c2VjcmV0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reader is a source as the manager has it.
type reader struct {
	*testing.T
	Client
	store unpack.Store
	entry unpack.Entry
}

func newReader(t *testing.T, endpoint, wanted string) *reader {
	t.Helper()
	order, err := NewOrder(endpoint, cnr.Namespace)
	must(t, err)
	if wanted != "" {
		order.Wanted, err = ParseWanted(wanted)
		must(t, err)
	}
	r := &reader{T: t, store: unpack.Store{Dir: t.TempDir()}, Client: Client{
		Order: order, Token: token, TokenFrom: "the Secret", Explain: func(err error) *finding.Finding { return image.Explain(err, order.Host()) },
	}}
	r.pullWith(image.Options{AllowLoopback: true})
	return r
}

func (r *reader) pullWith(o image.Options) {
	var err error
	r.Transport, err = image.NewPuller(o).Direct(r.Context(), r.Host(), r.Namespace)
	must(r.T, err)
}

func (r *reader) load() (*source.Snapshot, error) {
	entry, err := r.Fetch(r.Context(), r.store, r.entry)
	if err != nil {
		return nil, err
	}
	r.entry = entry
	return Open(r.Context(), entry)
}

func (r *reader) served() *source.Snapshot {
	r.Helper()
	s, err := r.load()
	must(r.T, err)
	return s
}

func wantFinding(t *testing.T, err error, code finding.Code, fragments ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want %s", code)
	}
	text := err.Error()
	if got := finding.From(err, "", "").Code; got != code || strings.Contains(text, cnr.Private) || strings.Contains(text, "c2VjcmV0") || strings.Contains(text, os.TempDir()) {
		t.Errorf("got %s: %s\nwant %s, and no answer, token or path", got, text, code)
	}
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%s\nlacks %q", text, fragment)
		}
	}
}

func TestEveryLayoutGivesTheSameCatalog(t *testing.T) {
	chain := fixture.Chain("shop", "1.0.0", "1.1.0")
	flat, wrapped := cnr.FlatFile(t, chain...), map[string][]byte{}
	for name, data := range cnr.NestedFiles(t, chain...) {
		wrapped["./a/b/"+name] = data
	}
	var want string
	for name, blob := range map[string][]byte{
		"nested":  cnr.Nested(t, chain...),
		"wrapped": cnr.Blob(t, wrapped, tar.Header{Name: "./", Typeflag: tar.TypeDir}),
		"flat":    cnr.Flat(t, chain...),
		"flat, as a Mac and Windows save it": cnr.Blob(t, map[string][]byte{
			"dir/any-name": append([]byte("\ufeff# comment\r\n---\r\n"), bytes.ReplaceAll(flat, []byte("\n"), []byte("\r\n"))...), "dir/._any-name": {0, 5},
		}),
	} {
		server := cnr.Start(t, token)
		server.PushAs("repository", "2.0.0", fmt.Sprintf("%x", sha256.Sum256(blob)), blob)
		s := newReader(t, server.Endpoint+"/", "").served()
		got := fmt.Sprint(s.Releases, s.Catalog.Problems, s.Incomplete == nil)
		for _, e := range s.Catalog.Package("shop").Channel("stable").Order {
			b, err := s.Content.Bundle(t.Context(), e.Bundle)
			must(t, err)
			got += fmt.Sprintf(" %s<-%s %s", b.CSV.Name, e.Replaces, b.Manifests[0].JSON)
		}
		if want == "" {
			want = got
		}
		if got != want || !strings.HasPrefix(got, "map[repository:2.0.0] [] true shop.v1.1.0<-shop.v1.0.0 {") {
			t.Errorf("%s: %s\n%s", name, got, cmp.Diff(want, got))
		}
	}
}

func TestABrokenRepositoryIsDroppedAloneOrFailsWhoeverAskedForIt(t *testing.T) {
	good := cnr.Nested(t, fixture.Chain("bad", "1.0.0")...)
	files := func(names ...string) map[string][]byte {
		out := map[string][]byte{}
		for _, name := range names {
			out[name] = []byte("a: b")
		}
		return out
	}
	for name, c := range map[string]struct {
		blob   []byte
		digest string
		code   finding.Code
		cause  string
	}{
		"no gzip":      {blob: []byte("<html>"), code: finding.ReleaseInvalid, cause: "its blob is corrupt: it is not a gzip file"},
		"cut short":    {blob: good[:len(good)/2], code: finding.ReleaseInvalid, cause: "its blob is corrupt: unexpected EOF"},
		"other bytes":  {blob: good, digest: strings.Repeat("0", 64), code: finding.ReleaseInvalid, cause: "does not match the release's digest"},
		"a bad digest": {blob: good, digest: "../../x", code: finding.ReleaseInvalid, cause: "has no SHA-256 digest"},
		"escapes":      {blob: cnr.Blob(t, files("a/../../x")), code: finding.ArchiveInvalid, cause: "leaves its folder"},
		"a link":       {blob: cnr.Blob(t, nil, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "/"}), code: finding.ArchiveInvalid, cause: "neither a file nor"},
		"no package":   {blob: cnr.Blob(t, files("a.yaml", "b.yaml")), code: finding.ReleaseInvalid, cause: "no package file"},
		"not flat":     {blob: cnr.Blob(t, files("a.yaml")), code: finding.ReleaseInvalid, cause: "a.yaml: a blob's only file must"},
		"a bad list":   {blob: cnr.Blob(t, map[string][]byte{"b": []byte(`data: {packages: "[{"}`)}), code: finding.ReleaseInvalid, cause: "data.packages: "},
		"no head": {blob: cnr.Blob(t, map[string][]byte{"a.yaml": nil, "package.yaml": []byte("{packageName: bad, channels: [{name: a, currentCSV: gone}]}")}),
			code: finding.ReleaseInvalid, cause: `currentCSV "gone"`},
		"a second shop": {blob: cnr.Nested(t, fixture.Chain("shop", "9.0.0")...), code: finding.CatalogDuplicate, cause: `repository good has the package "shop" too`},
		"too large":     {blob: make([]byte, maxBlob+1), code: finding.ArchiveTooLarge, cause: "passes the limit of 32 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			server := cnr.Start(t, token)
			server.Push("good", "1.0.0", cnr.Flat(t, fixture.Chain("shop", "1.0.0")...))
			if server.Push("worse", "3.0.0", c.blob); c.digest != "" {
				server.PushAs("worse", "3.0.0", c.digest, c.blob)
			}
			all := newReader(t, server.Endpoint, "")
			s := all.served()
			if len(s.Releases) != 1 || len(s.Catalog.Packages) != 1 || s.Catalog.Package("shop").Bundles[0].Name != "shop.v1.0.0" || len(s.Catalog.Problems) != 1 {
				t.Fatalf("got %v and %v", s.Releases, s.Catalog.Problems)
			}
			wantFinding(t, s.Incomplete, c.code, "repository worse:3.0.0", c.cause)
			first := all.entry
			if all.served(); all.entry != first {
				t.Error("the same fault gave new content")
			}
			_, err := newReader(t, server.Endpoint, "good, worse").load()
			wantFinding(t, err, c.code, server.Endpoint, "repository worse:3.0.0", c.cause)
		})
	}
}

func TestABlobMayNotUnpackPastItsLimit(t *testing.T) {
	defer func(was unpack.Limits) { blobLimits = was }(blobLimits)
	blobLimits.Bytes = 1 << 20
	blob, server := cnr.Blob(t, map[string][]byte{"zeros": make([]byte, 2<<20)}), cnr.Start(t, token)
	server.Push("by-tar", "1.0.0", blob)
	server.PushAs("by-bytes", "1.0.0", fmt.Sprintf("%x", sha256.Sum256(blob)), blob)
	for _, name := range []string{"by-tar", "by-bytes"} {
		_, err := newReader(t, server.Endpoint, name).load()
		wantFinding(t, err, finding.ArchiveTooLarge, "1 MiB")
	}
}

func TestAPollDownloadsOnlyWhatChanged(t *testing.T) {
	server := cnr.Start(t, token)
	server.Push("cart", "1.0.0", cnr.Flat(t, fixture.Chain("cart", "1.0.0")...))
	server.Push("shop", "9.0.0", cnr.Flat(t, fixture.Chain("shop", "1.0.0")...))
	r := newReader(t, server.Endpoint, "")
	step := func(want string) {
		t.Helper()
		s := r.served()
		if got := fmt.Sprint(s.Releases, len(s.Catalog.Package("shop").Bundles), server.Requests("/blobs/")); got != want {
			t.Errorf("releases, bundles and downloads are %s, want %s", got, want)
		}
	}
	step("map[cart:1.0.0 shop:9.0.0] 1 2")
	step("map[cart:1.0.0 shop:9.0.0] 1 2")
	server.Push("shop", "10.0.0", cnr.Flat(t, fixture.Chain("shop", "1.0.0", "1.1.0")...))
	step("map[cart:1.0.0 shop:10.0.0] 2 3")
	server.Push("shop", "10.0.0", cnr.Flat(t, fixture.Chain("shop", "1.0.0", "1.1.0", "1.2.0")...))
	step("map[cart:1.0.0 shop:10.0.0] 3 4")

	// A blob that arrives damaged once is asked for again.
	server.Push("cart", "2.0.0", cnr.Flat(t, fixture.Chain("cart", "2.0.0")...))
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { return strings.Contains(r.URL.Path, "/blobs/") })
	step("map[shop:10.0.0] 3 5")
	server.Intercept(nil)
	step("map[cart:2.0.0 shop:10.0.0] 3 6")

	r = newReader(t, server.Endpoint, "shop:9.0.0")
	step("map[shop:9.0.0] 1 7")
}

func TestTheRegistrysFaultsAreNamed(t *testing.T) {
	server := cnr.Start(t, token)
	fails := func(edit func(*reader), code finding.Code, fragments ...string) {
		t.Helper()
		r := newReader(t, server.Endpoint, "")
		edit(r)
		_, err := r.load()
		wantFinding(t, err, code, fragments...)
	}
	fails(func(*reader) {}, finding.AppRegistryEmpty, "lists no repository")
	server.Push("shop", "1.0.0", cnr.Flat(t, fixture.Chain("shop", "1.0.0")...))
	server.Push("cart", "1.0.0", cnr.Flat(t, fixture.Chain("cart", "1.0.0")...))
	fails(func(r *reader) { r.Token = "" }, finding.AppRegistryDenied, "401 Unauthorized", "no token is given")
	fails(func(r *reader) { r.Token += "x" }, finding.AppRegistryDenied, "with the token in the Secret")
	fails(func(r *reader) { r.Endpoint += "/api/v1" }, finding.AppRegistryFailed, "404", "without /api/v1")
	fails(func(r *reader) { r.Wanted = []Wanted{{Name: "shob"}} }, finding.RepositoryMissing, "shob")
	fails(func(r *reader) { r.Wanted = []Wanted{{"shop", "7.0.0"}} }, finding.ReleaseInvalid, "shop:7.0.0", "404")
	fails(func(r *reader) { r.pullWith(image.Options{}) }, finding.RegistryNotAllowed, "plain HTTP")
	fails(func(r *reader) { r.pullWith(image.Options{InsecureRegistries: []string{r.Host()}}) }, finding.RegistryNotAllowed, "loopback")

	// An outage drops no repository: it fails the load, so that the last content stays.
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		down := strings.Contains(r.URL.Path, "/shop/blobs/")
		if down {
			http.Error(w, cnr.Private, http.StatusBadGateway)
		}
		return down
	})
	fails(func(*reader) {}, finding.AppRegistryFailed, "502 Bad Gateway")
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		_, err := w.Write([]byte(cnr.Private))
		return err == nil
	})
	fails(func(*reader) {}, finding.AppRegistryFailed, "not a list of repositories")
}

func TestTheTokenDoesNotFollowARedirect(t *testing.T) {
	blob, server := cnr.Flat(t, fixture.Chain("shop", "1.0.0")...), cnr.Start(t, token)
	server.Push("shop", "1.0.0", blob)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := w.Write(blob); err != nil || r.Header.Get("Authorization") != "" {
			t.Errorf("another port got the headers %v: %v", r.Header, err)
		}
	}))
	defer storage.Close()
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		moved := strings.Contains(r.URL.Path, "/blobs/")
		if moved {
			http.Redirect(w, r, storage.URL, http.StatusFound)
		}
		return moved
	})
	newReader(t, server.Endpoint, "shop").served()
}

func TestInputIsChecked(t *testing.T) {
	for _, endpoint := range []string{"", "quay.io/cnr", "ftp://a.test", "https://user:c2VjcmV0@a.test", "https://a.test/cnr?x=c2VjcmV0", "https://a.test/%zz"} {
		if _, err := NewOrder(endpoint, "ns"); err == nil || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("the endpoint %q gives %v", endpoint, err)
		}
	}
	for list, want := range map[string]string{
		"b , a:1.0.0,\n,b": "[{a 1.0.0} {b }] <nil>", ",": "names 0", "a,a:1": "two releases of a", "a/../b": "neither NAME", "..": "neither NAME", "a:": "neither NAME",
	} {
		if wanted, err := ParseWanted(list); !strings.Contains(fmt.Sprint(wanted, " ", err), want) {
			t.Errorf("%q gives %v and %v, want %s", list, wanted, err, want)
		}
	}
	for text, want := range map[string]string{"\ufeff" + token + "\r\n": token, "": "", "a\nb": "", strings.Repeat("a", MaxToken+1): ""} {
		if got, err := ParseToken([]byte(text)); got != want || (err == nil) != (want != "") {
			t.Errorf("%.20q gives %q and %v", text, got, err)
		}
	}
}

func TestTheStoredFormat(t *testing.T) {
	const sample = `{"origin":"app registry https://a.test/cnr/ns","repositories":[{"name":"a","release":"1.0.0","fault":{"code":"ReleaseInvalid","message":"gone"}},` +
		`{"name":"b","release":"2.0.0","digest":"00"}]}`
	entry := unpack.Entry{Dir: t.TempDir()}
	fixture.WriteFiles(t, entry.Files(), map[string][]byte{"releases.v1.json": []byte(sample), "00": cnr.Flat(t, fixture.Chain("shop", "1.0.0")...)})
	s, err := Open(t.Context(), entry)
	must(t, err)
	if got := fmt.Sprint(s.Releases, s.Incomplete.Chain()); got != "map[b:2.0.0]repository a:1.0.0: it cannot be served: gone" {
		t.Error(got)
	}
	if left, _ := filepath.Glob(filepath.Join(entry.Index(), "*")); len(left) > 0 {
		t.Errorf("the load left %v", left)
	}
}
