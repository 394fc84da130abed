package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// World is a Host whose manager runs, has its writes counted, and serves the
// global catalog "tree". Tests that share one use their own package names.
type World struct {
	*Host
	Client client.Client
	Writes *Writes
}

// NewWorld starts one, after edits have changed its options. The caller must Close it.
func NewWorld(edits ...func(*Host)) (*World, error) { return NewWorldIn("", edits...) }

// NewWorldIn is NewWorld with another range for Services.
func NewWorldIn(serviceRange string, edits ...func(*Host)) (*World, error) {
	h, err := newIn(serviceRange)
	if err != nil {
		return nil, err
	}
	w := &World{Host: h, Writes: &Writes{copies: map[string]bool{}}}
	h.Options.Directories["tree"] = filepath.Join(h.Scratch, "tree")
	h.ManagerConfig.Wrap(w.Writes.wrap)
	for _, edit := range edits {
		edit(h)
	}
	if err := os.MkdirAll(w.Tree(), 0o755); err != nil {
		return nil, err
	}
	if w.Client, err = rig.NewClient(h.Config); err != nil {
		return nil, err
	}
	h.StartManager()
	return w, nil
}

// OwnWorld is for a test that watches or disturbs the whole cluster.
func OwnWorld(tb testing.TB, edits ...func(*Host)) *World {
	tb.Helper()
	w, err := NewWorld(edits...)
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

// Tree is the catalog's directory.
func (w *World) Tree() string { return w.Options.Directories["tree"] }

// Namespace returns a new one without an OperatorGroup, once the catalog has operators.
func (w *World) Namespace(tb testing.TB, operators ...fixture.Operator) *rig.Namespace {
	tb.Helper()
	n := rig.NewNamespace(tb, w.Client, "tree")
	w.Publish(n, operators...)
	return n
}

// Tenant is Namespace with the OperatorGroup "own" for that namespace alone.
func (w *World) Tenant(tb testing.TB, operators ...fixture.Operator) *rig.Namespace {
	tb.Helper()
	n := w.Namespace(tb, operators...)
	n.Group("own", n.Name)
	return n
}

// Publish adds operators to the catalog, and returns once the manager has them.
func (w *World) Publish(n *rig.Namespace, operators ...fixture.Operator) {
	n.Helper()
	fixture.WriteTree(n.TB, w.Tree(), operators...)
	for _, o := range operators {
		sandboxtest.Eventually(n.TB, o.Name()+" in the catalog", func() error {
			manifest := &unstructured.Unstructured{}
			manifest.SetAPIVersion("packages.operators.coreos.com/v1")
			manifest.SetKind("PackageManifest")
			if err := w.Client.Get(n.Context(), client.ObjectKey{Namespace: rig.Global, Name: o.Package}, manifest); err != nil {
				return err
			}
			if text := fmt.Sprint(manifest.Object); !strings.Contains(text, "name:"+o.Name()+" ") {
				return fmt.Errorf("the package has %s", text)
			}
			return nil
		})
	}
}
