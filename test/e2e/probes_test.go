package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// outage fails the reads of one path.
type outage struct {
	next http.RoundTripper
	path *atomic.Value
}

func (o outage) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == o.path.Load() {
		return serverError(req), nil
	}
	return o.next.RoundTrip(req)
}

func testProbes(t *testing.T, w *world) {
	if err := w.StopManager(); err != nil {
		t.Fatal(err)
	}
	var failing atomic.Value
	failing.Store("/apis/operators.coreos.com/v1alpha1/installplans")
	w.ManagerConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return outage{next, &failing} })
	o := &w.Options
	o.MetricsAddress, o.ProbeAddress, o.MetricsURLFile = "127.0.0.1:0", "127.0.0.1:0", filepath.Join(w.Scratch, "metrics-url")
	w.StartManager()
	await := func(path string, status int, fragment string) {
		t.Helper()
		sandboxtest.Eventually(t, path, func() error {
			url, err := os.ReadFile(o.MetricsURLFile)
			if err != nil {
				return err
			}
			resp, err := http.Get(strings.TrimSuffix(string(url), "/metrics\n") + path)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			if resp.StatusCode != status || !strings.Contains(string(body), fragment) {
				return fmt.Errorf("%s: %s", resp.Status, body)
			}
			return err
		})
	}
	await("/readyz", http.StatusInternalServerError, "[-]cache")
	await("/healthz", http.StatusOK, "ok")

	failing.Store("")
	await("/readyz", http.StatusOK, "ok")
	await("/metrics", http.StatusOK, "install_plan_count")

	failing.Store("/api/v1/namespaces/" + rig.Global)
	await("/readyz", http.StatusInternalServerError, "[-]cluster")
	await("/healthz", http.StatusOK, "ok")
	failing.Store("")
	await("/readyz", http.StatusOK, "ok")
}
