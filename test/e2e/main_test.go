// Package e2e tests the whole manager against a sandbox.
package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// shared serves the tests that need no cluster of their own. Each of them uses
// its own namespaces and package names.
var shared *world

func TestMain(m *testing.M) {
	host.ParseFlags()
	var err error
	if shared, err = newWorld(nil); err == nil {
		m.Run()
		err = shared.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// world is a sandbox with a manager in this process, and its catalog "tree".
type world struct {
	*host.Host
	client client.Client
	writes writes
}

func newWorld(catalogs map[string]string) (*world, error) {
	h, err := host.New()
	if err != nil {
		return nil, err
	}
	w := &world{Host: h}
	h.Options.Directories["tree"] = filepath.Join(h.Scratch, "tree")
	maps.Copy(h.Options.Directories, catalogs)
	h.ManagerConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &w.writes} })
	if err := os.Mkdir(w.tree(), 0o755); err != nil {
		return nil, err
	}
	if w.client, err = rig.NewClient(h.Config); err != nil {
		return nil, err
	}
	h.StartManager()
	return w, nil
}

// ownWorld is for tests that watch or disturb the whole cluster.
func ownWorld(tb testing.TB, catalogs map[string]string) *world {
	tb.Helper()
	w, err := newWorld(catalogs)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := w.Close(); err != nil {
			tb.Error(err)
		}
	})
	return w
}

func (w *world) tree() string { return w.Options.Directories["tree"] }

// namespace returns a new one without an OperatorGroup, once the catalog has operators.
func (w *world) namespace(tb testing.TB, operators ...fixture.Operator) *rig.Namespace {
	tb.Helper()
	n := rig.NewNamespace(tb, w.client, "tree")
	w.publish(n, operators...)
	return n
}

// tenant is namespace with an OperatorGroup for that namespace alone.
func (w *world) tenant(tb testing.TB, operators ...fixture.Operator) *rig.Namespace {
	tb.Helper()
	n := w.namespace(tb, operators...)
	n.Group("own", n.Name)
	return n
}

// publish adds operators to the catalog, and returns once the manager has them.
func (w *world) publish(n *rig.Namespace, operators ...fixture.Operator) {
	n.Helper()
	fixture.WriteTree(n.TB, w.tree(), operators...)
	for _, o := range operators {
		sandboxtest.Eventually(n.TB, o.Name()+" in the catalog", func() error {
			manifest := &unstructured.Unstructured{}
			manifest.SetAPIVersion("packages.operators.coreos.com/v1")
			manifest.SetKind("PackageManifest")
			if err := w.client.Get(n.Context(), client.ObjectKey{Namespace: rig.Global, Name: o.Package}, manifest); err != nil {
				return err
			}
			if text := fmt.Sprint(manifest.Object); !strings.Contains(text, "name:"+o.Name()+" ") {
				return fmt.Errorf("the package has %s", text)
			}
			return nil
		})
	}
}

var chain = fixture.Chain

type (
	subscription  = v1alpha1.Subscription
	installPlan   = v1alpha1.InstallPlan
	csv           = v1alpha1.ClusterServiceVersion
	operatorGroup = operatorsv1.OperatorGroup
)

// writes has the manager's write requests, refused ones included. Access
// reviews and dry runs are left out: they store nothing.
type writes struct {
	mu    sync.Mutex
	lines []string
	// fail, if set, may answer a write in the API server's place.
	fail func(*http.Request) *http.Response
}

// mentioning returns those that have any of the words in their path.
func (w *writes) mentioning(from int, words ...string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.lines[from:]), func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) })
	})
}

func (w *writes) since(from int) []string { return w.mentioning(from, "") }

func (w *writes) mark() int { return len(w.since(0)) }

func (w *writes) intercept(fail func(*http.Request) *http.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fail = fail
}

type counter struct {
	next   http.RoundTripper
	writes *writes
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.URL.Query().Has("dryRun") || strings.HasSuffix(req.URL.Path, "reviews") {
		return c.next.RoundTrip(req)
	}
	written, err := target(req)
	if err != nil {
		return nil, err
	}
	c.writes.mu.Lock()
	c.writes.lines = append(c.writes.lines, req.Method+" "+written)
	fail := c.writes.fail
	c.writes.mu.Unlock()
	if fail != nil {
		if response := fail(req); response != nil {
			return response, nil
		}
	}
	return c.next.RoundTrip(req)
}
