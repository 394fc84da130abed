package failures

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// doomed is in the name of the scenario's namespace, and of its packages.
const doomed = "doomed"

// executioner ends the manager's life with each write that the scenario has not
// seen before. The write arrives, and neither its answer nor any later write does.
type executioner struct {
	mu          sync.Mutex
	armed, dead bool
	seen        map[[sha256.Size]byte]bool
	// last has the last write of each life.
	last []string
}

var errKilled = errors.New("the manager was killed")

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (e *executioner) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet || req.URL.Query().Has("dryRun") || strings.HasSuffix(req.URL.Path, "reviews") {
			return next.RoundTrip(req)
		}
		line := req.Method + " " + req.URL.Path
		text := []byte(line)
		if req.GetBody != nil {
			body, _ := req.GetBody() // It is in memory.
			data, _ := io.ReadAll(body)
			text = append(text, data...)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.dead {
			return nil, errKilled
		}
		response, err := next.RoundTrip(req)
		ours := bytes.Contains(text, []byte(doomed)) || bytes.Contains(text, []byte("davit-bundle-"))
		// Nothing reads Events or the Operator index back.
		aside := strings.Contains(line, "/events") || strings.Contains(line, "/v1/operators")
		if !e.armed || err != nil || !ours || aside || e.seen[sha256.Sum256(text)] {
			return response, err
		}
		response.Body.Close()
		e.seen[sha256.Sum256(text)], e.dead, e.last = true, true, append(e.last, line)
		return nil, errKilled
	})
}

// outlive starts the manager again each time that it has died, until done.
func (e *executioner) outlive(t *testing.T, w *host.World, done func() error) {
	const maxLives = 300
	for {
		dead := false
		sandboxtest.Eventually(t, "a write, or the end", func() error {
			e.mu.Lock()
			dead = e.dead
			e.mu.Unlock()
			if dead {
				return nil
			}
			return done()
		})
		if !dead {
			return
		}
		_ = w.StopManager() // The dead have no say.
		e.mu.Lock()
		e.dead = false
		lives := slices.Clone(e.last)
		e.mu.Unlock()
		if len(lives) > maxLives {
			t.Fatalf("no end after these writes:\n%s", strings.Join(lives, "\n"))
		}
		w.StartManager()
	}
}

// outcome is all that the scenario leaves, without what differs from run to run.
func outcome(n *rig.Namespace) map[string]any {
	n.Helper()
	out := map[string]any{}
	for apiVersion, kinds := range map[string][]string{
		"v1": {"ServiceAccount", "ConfigMap"}, "apps/v1": {"Deployment"}, "apiextensions.k8s.io/v1": {"CustomResourceDefinition"},
		"rbac.authorization.k8s.io/v1":  {"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"},
		"operators.coreos.com/v1alpha1": {"Subscription", "ClusterServiceVersion"},
	} {
		for _, kind := range kinds {
			list := &unstructured.UnstructuredList{}
			list.SetAPIVersion(apiVersion)
			list.SetKind(kind + "List")
			n.List(list, client.HasLabels{render.LabelManaged})
			for _, item := range list.Items {
				if item.GetNamespace() != "" || strings.HasPrefix(item.GetName(), doomed) || kind == "CustomResourceDefinition" && strings.Contains(item.GetName(), doomed) {
					out[kind+" "+item.GetName()] = essence(&item)
				}
			}
		}
	}
	for _, ip := range n.Plans() {
		out[fmt.Sprint("InstallPlan ", ip.Spec.Generation)] = fmt.Sprint(ip.Spec.ClusterServiceVersionNames, ip.Status.Phase, len(ip.Status.Plan), ip.Status.Message)
	}
	for _, pkg := range []string{doomed + "-app", doomed + "-db"} {
		record, _ := recordOf(n, pkg)
		for _, r := range record.Revisions {
			out[fmt.Sprint("Revision ", pkg, " ", r.Number)] = fmt.Sprint(r.Action, r.CSV, r.Digest, r.CSVUID != "")
		}
	}
	return out
}

func essence(o *unstructured.Unstructured) map[string]any {
	var owners []string
	for _, ref := range o.GetOwnerReferences() {
		owners = append(owners, ref.Name)
	}
	labels, annotations := o.GetLabels(), o.GetAnnotations()
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, render.ComponentPrefix) }) // Some come later.
	delete(annotations, render.AnnotationGeneratedBy)
	status, _ := o.Object["status"].(map[string]any)
	o.Object["metadata"] = map[string]any{"owners": owners, "labels": labels, "annotations": annotations, "generation": o.GetGeneration(), "finalizers": o.GetFinalizers()}
	o.Object["status"] = []any{status["phase"], status["state"], status["installedCSV"], status["storedVersions"]}
	return o.Object
}

// With one write to each life, the manager is cut off after every write of an
// install with a dependency, and of an upgrade.
func TestKind20_ManagerIsKilledAfterEachWrite(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	e := &executioner{seen: map[[sha256.Size]byte]bool{}}
	w := host.OwnWorld(t, func(h *host.Host) { h.ManagerConfig.Wrap(e.wrap) })
	db, app := fixture.Operator{Package: doomed + "-db", Version: "1.0.0"}, fixture.Chain(doomed+"-app", "1.0.0", "2.0.0")
	for i := range app {
		app[i].Requires, app[i].EditCSV = map[string]string{db.Package: ">=1.0.0"}, listsNodes
		app[i].Manifests = map[string]string{"map.yaml": strings.Replace(bundledMap, "bundle", "v"+app[i].Version, 1)}
	}
	app[0].Channels = "stable,old"
	n := &rig.Namespace{TB: t, Client: w.Client, Name: doomed, Catalog: "tree", CatalogNamespace: rig.Global}
	w.Publish(n, db, app[0], app[1])

	// scenario calls await with the operator that must come to run.
	scenario := func(await func(fixture.Operator)) {
		n.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
		n.Group("own", n.Name)
		n.Subscribe(app[0].Package, rig.Channel("old"))
		await(app[0])
		rig.Edit(n, app[0].Package, func(sub *subscription) { sub.Spec.Channel = "stable" })
		await(app[1])
	}
	want := map[string]map[string]any{}
	scenario(func(o fixture.Operator) {
		n.AwaitLatest(o.Package, o.Name())
		n.AwaitLatest(db.Package+"-stable-tree-olm", db.Name())
		sandboxtest.Eventually(t, "what is replaced to go", func() error {
			want[o.Name()] = outcome(n)
			for name, object := range want[o.Name()] {
				if fields, is := object.(map[string]any); is && o.Replaces != "" && strings.Contains(name+fmt.Sprint(fields["metadata"].(map[string]any)["owners"]), app[0].Name()) {
					return fmt.Errorf("%s is left", name)
				}
			}
			return nil
		})
	})
	n.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
	rig.AwaitGone[corev1.Namespace](n, n.Name)
	for _, o := range []fixture.Operator{db, app[0]} {
		n.Delete(o.CRD())
		rig.AwaitGone[crd](n, o.CRD().Name)
	}
	sandboxtest.Eventually(t, "the records and bundles to go", func() error {
		var secrets corev1.SecretList
		n.Must(n.Client.List(n.Context(), &secrets, client.MatchingLabels{store.LabelStored: store.StoredBundle}))
		if len(secrets.Items) > 0 {
			return fmt.Errorf("%s is left", secrets.Items[0].Name)
		}
		return nil
	})

	e.mu.Lock()
	e.armed = true
	e.mu.Unlock()
	scenario(func(o fixture.Operator) {
		e.outlive(t, w, func() error {
			if diff := cmp.Diff(want[o.Name()], outcome(n)); diff != "" {
				return fmt.Errorf("against the undisturbed run (-want +got):\n%s", diff)
			}
			return nil
		})
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.last) < 40 {
		t.Errorf("the manager died only after these writes:\n%s", strings.Join(e.last, "\n"))
	}
	t.Logf("the manager died %d times", len(e.last))
}
