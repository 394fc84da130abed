// Package appregistrytest is an app registry on loopback, and makes blobs for it.
package appregistrytest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/blang/semver/v4"

	"github.com/davit/davit/internal/fixture"
)

// Namespace is the only one that has repositories.
const Namespace = "legacy"

type release struct {
	digest string
	blob   []byte
}

// Server answers the three calls that a reader needs.
type Server struct {
	// Endpoint is the URL below which /api/v1 lies.
	Endpoint string

	mu           sync.Mutex
	token        string
	repositories map[string]map[string]release
	requests     []string
	intercept    func(http.ResponseWriter, *http.Request) bool
}

// Start returns one that ends with the test. With a token, it answers no request without it.
func Start(tb testing.TB, token string) *Server {
	s := &Server{token: token, repositories: map[string]map[string]release{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /cnr/api/v1/packages", s.list)
	mux.HandleFunc("GET /cnr/api/v1/packages/"+Namespace+"/{repository}/{release}/helm", s.release)
	mux.HandleFunc("GET /cnr/api/v1/packages/"+Namespace+"/{repository}/blobs/sha256/{digest}", s.blob)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.requests = append(s.requests, r.URL.Path)
		switch {
		case s.intercept != nil && s.intercept(w, r):
		case s.token != "" && r.Header.Get("Authorization") != s.token:
			fail(w, http.StatusUnauthorized, "unauthorized-access")
		default:
			mux.ServeHTTP(w, r)
		}
	}))
	tb.Cleanup(server.Close)
	s.Endpoint = server.URL + "/cnr"
	return s
}

// Push adds or overwrites a release. Its digest is that of the tar, as the reference server has it.
func (s *Server) Push(repository, version string, blob []byte) {
	content := blob
	if stream, err := gzip.NewReader(bytes.NewReader(blob)); err == nil {
		content, _ = io.ReadAll(stream) // A test may want it broken.
	}
	s.PushAs(repository, version, fmt.Sprintf("%x", sha256.Sum256(content)), blob)
}

// PushAs is Push with any digest.
func (s *Server) PushAs(repository, version, digest string, blob []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.repositories[repository] == nil {
		s.repositories[repository] = map[string]release{}
	}
	s.repositories[repository][version] = release{digest, blob}
}

// Intercept lets answer take the requests for which it returns true.
func (s *Server) Intercept(answer func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = answer
}

// Requests counts those so far that have word in their path.
func (s *Server) Requests(word string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.requests), func(path string) bool { return !strings.Contains(path, word) }))
}

type object = map[string]any

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	listed := []object{}
	for name, releases := range s.repositories {
		versions := slices.SortedFunc(maps.Keys(releases), func(a, b string) int { return semver.MustParse(b).Compare(semver.MustParse(a)) })
		if r.URL.Query().Get("namespace") == Namespace {
			listed = append(listed, object{
				"name": Namespace + "/" + name, "default": versions[0], "releases": versions, "manifests": []string{"helm"},
				"visibility": "private", "created_at": "2019-05-01T10:00:00",
			})
		}
	}
	answer(w, listed)
}

func (s *Server) release(w http.ResponseWriter, r *http.Request) {
	found, ok := s.repositories[r.PathValue("repository")][r.PathValue("release")]
	if !ok {
		fail(w, http.StatusNotFound, "package-release-not-found")
		return
	}
	answer(w, object{
		"package": Namespace + "/" + r.PathValue("repository"), "release": r.PathValue("release"), "created_at": "2019-05-01T10:00:00",
		"metadata": nil, "channels": []string{}, "mediaType": "application/vnd.appr.package-manifest.helm.v0.json",
		"content": object{"digest": found.digest, "size": len(found.blob), "mediaType": "application/vnd.appr.package.helm.v0.tar+gzip", "urls": []string{}},
	})
}

func (s *Server) blob(w http.ResponseWriter, r *http.Request) {
	for _, found := range s.repositories[r.PathValue("repository")] {
		if found.digest == r.PathValue("digest") {
			w.Header().Set("Content-Type", "application/x-gzip")
			_, _ = w.Write(found.blob) // The client may hang up.
			return
		}
	}
	fail(w, http.StatusNotFound, "package-not-found")
}

// Private is in the body of every refusal, and so in no message.
const Private = "the server's own words"

func fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	answer(w, object{"code": code, "message": Private, "details": object{}})
}

func answer(w http.ResponseWriter, body any) { _ = json.NewEncoder(w).Encode(body) } // The client may hang up.

// Blob packs files, and after them entries without content.
func Blob(tb testing.TB, files map[string][]byte, more ...tar.Header) []byte {
	tb.Helper()
	var out bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	must(tb, err)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must(tb, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}))
		_, err := archive.Write(files[name])
		must(tb, err)
	}
	for _, header := range more {
		must(tb, archive.WriteHeader(&header))
	}
	must(tb, archive.Close())
	must(tb, zipped.Close())
	return out.Bytes()
}

// Dir packs a directory of package manifests, below a wrapping one.
func Dir(tb testing.TB, dir string) []byte {
	tb.Helper()
	files, fsys := map[string][]byte{}, os.DirFS(dir)
	must(tb, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files["wrapper-x1y2/"+name], err = fs.ReadFile(fsys, name)
		}
		return err
	}))
	return Blob(tb, files)
}

// crd is the operator's, as it was written for Kubernetes 1.13.
func crd(o fixture.Operator) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, metadata: {name: widgets.%s},
  spec: {group: %[1]s, version: v1, names: {kind: Widget, plural: widgets},
    validation: {openAPIV3Schema: {properties: {spec: {properties: {size: {type: string}}}}}}}}`, o.Group())
}

func packageFile(head fixture.Operator) string {
	return fmt.Sprintf("{packageName: %s, channels: [{name: stable, currentCSV: %s}]}", head.Package, head.Name())
}

// NestedFiles has versions of one package with v1beta1 CRDs. The last heads the channel stable.
func NestedFiles(tb testing.TB, chain ...fixture.Operator) map[string][]byte {
	tb.Helper()
	files := map[string][]byte{"package.yaml": []byte(packageFile(chain[len(chain)-1]))}
	for _, o := range chain {
		files[o.Version+"/csv.yaml"], files[o.Version+"/crd.yaml"] = fixture.YAML(tb, o.CSV()), []byte(crd(o))
	}
	return files
}

// Nested packs NestedFiles.
func Nested(tb testing.TB, chain ...fixture.Operator) []byte {
	tb.Helper()
	return Blob(tb, NestedFiles(tb, chain...))
}

// FlatFile has the same content as NestedFiles.
func FlatFile(tb testing.TB, chain ...fixture.Operator) []byte {
	tb.Helper()
	data := fixture.ConfigMapData(tb, chain...)
	data["customResourceDefinitions"] = "- " + crd(chain[0])
	return fixture.YAML(tb, object{"data": data})
}

// Flat packs FlatFile.
func Flat(tb testing.TB, chain ...fixture.Operator) []byte {
	tb.Helper()
	return Blob(tb, map[string][]byte{"bundle.yaml": FlatFile(tb, chain...)})
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
