//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/davit/davit/internal/source/image/imagetest"
)

// privateRegistry runs in the test's process. Once it is locked, it wants a password.
type privateRegistry struct {
	host, password string
	locked         atomic.Bool
}

// newPrivateRegistry listens on $TEST_HOST, an address of this machine that pods
// can reach. That is by default the host of $REGISTRY.
func newPrivateRegistry(t *testing.T) *privateRegistry {
	host, _, _ := strings.Cut(os.Getenv("REGISTRY"), ":")
	socket, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(cmp.Or(os.Getenv("TEST_HOST"), host), "0"))
	must(t, err)
	if socket.Addr().(*net.TCPAddr).IP.IsLoopback() {
		t.Fatal("set TEST_HOST to an address of this machine that pods can reach")
	}
	r, images := &privateRegistry{host: socket.Addr().String(), password: rand.String(20)}, imagetest.Handler()
	server := &httptest.Server{Listener: socket, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); r.locked.Load() && password != r.password {
			w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			http.Error(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}`, http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, request)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return r
}

func (r *privateRegistry) secret(meta metav1.ObjectMeta) *corev1.Secret {
	config := fmt.Sprintf(`{"auths": {%q: {"username": "test", "password": %q}}}`, r.host, r.password)
	return &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeDockerConfigJson, StringData: map[string]string{corev1.DockerConfigJsonKey: config}}
}
