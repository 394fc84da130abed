package imagetest

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Password is the one that a Private registry takes.
const Password = "PRIVATE-password"

// Private is a registry on loopback with HTTPS and token authentication.
// Repositories under public/ need a token too, but no password.
type Private struct {
	// Host is where to pull. Its certificate is also for *.example.com.
	Host string
	// Inside takes pushes to the same repositories, without either.
	Inside string
	// CA is a file with the authority of its certificate.
	CA       string
	Requests atomic.Int64
	// Before, if set, sees each request first, and reports whether it has answered.
	Before atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

// NewPrivate serves until the test ends.
func NewPrivate(t testing.TB) *Private {
	p, images := &Private{CA: filepath.Join(t.TempDir(), "ca.pem")}, Handler()
	inside := httptest.NewServer(images)
	t.Cleanup(inside.Close)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.Requests.Add(1)
		if before := p.Before.Load(); (before == nil || !(*before)(w, r)) && authorize(w, r) {
			images.ServeHTTP(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	p.Host, p.Inside = server.Listener.Addr().String(), inside.Listener.Addr().String()
	must(t, os.WriteFile(p.CA, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return p
}

// authorize is the token service, and checks that a token is for the repository.
func authorize(w http.ResponseWriter, r *http.Request) bool {
	if r.URL.Path == "/token" {
		repository := strings.TrimSuffix(strings.TrimPrefix(r.URL.Query().Get("scope"), "repository:"), ":pull")
		if _, password, given := r.BasicAuth(); password != Password && (given || !strings.HasPrefix(repository, "public/")) {
			http.Error(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "PRIVATE"}]}`, http.StatusUnauthorized)
			return false
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"token": "for/v2/" + repository + "/"}) // The caller sees a failure.
		return false
	}
	if granted, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer for"); ok && strings.HasPrefix(r.URL.Path, granted) {
		return true
	}
	w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="test"`, r.Host))
	w.WriteHeader(http.StatusUnauthorized)
	return false
}

// Outside turns the reference of a push into the one to pull.
func (p *Private) Outside(ref string) string { return strings.Replace(ref, p.Inside, p.Host, 1) }

// Limit answers 429 to requests whose path has a word, until it is called with "".
func (p *Private) Limit(word, retryAfter string) {
	p.Before.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if word == "" || !strings.Contains(r.URL.Path, word) {
			return false
		}
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}))
}

// PullSecret returns a Secret with a password for a registry.
func PullSecret(namespace, name, host, password string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Type:       corev1.SecretTypeDockerConfigJson,
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths": {%q: {"username": "user", "password": %q}}}`, host, password)},
	}
}

// Listing is a file-based catalog of version 1.0.0 of a package, in that bundle image.
func Listing(pkg, bundleImage string) map[string][]byte {
	return map[string][]byte{"catalog.json": fmt.Appendf(nil, `
{"schema": "olm.package", "name": %[1]q, "defaultChannel": "stable"}
{"schema": "olm.channel", "package": %[1]q, "name": "stable", "entries": [{"name": "%[1]s.v1.0.0"}]}
{"schema": "olm.bundle", "package": %[1]q, "name": "%[1]s.v1.0.0", "image": %[2]q,
 "properties": [{"type": "olm.package", "value": {"packageName": %[1]q, "version": "1.0.0"}}]}`, pkg, bundleImage)}
}
