// Package takeover tests taking a cluster over from OLM, and handing it back.
// No OLM runs here: its objects are written as it leaves them, and its pods are simulated.
package takeover

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

type (
	subscription = v1alpha1.Subscription
	installPlan  = v1alpha1.InstallPlan
	csv          = v1alpha1.ClusterServiceVersion
	crd          = apiextensionsv1.CustomResourceDefinition
)

func TestMain(m *testing.M) {
	host.ParseFlags()
	os.Exit(m.Run())
}

// world is a sandbox whose manager has not started.
type world struct {
	testing.TB
	*host.Host
	client client.Client
	home   olm
}

func newWorld(t *testing.T) *world {
	h, err := host.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	w := &world{TB: t, Host: h}
	if w.client, err = rig.NewClient(h.Config); err != nil {
		t.Fatal(err)
	}
	w.home = w.namespace(rig.Global, rig.Global)
	return w
}

// begin starts davit, and returns what waits for it to end with that status and to say all that.
func (w *world) begin(args ...string) (end func(status int, fragments ...string) string) {
	w.Helper()
	program, err := sandboxtest.Program("davit")
	w.home.Must(err)
	var out strings.Builder
	cmd := exec.CommandContext(w.Context(), program, append(args, "--kubeconfig", w.Kubeconfig, "--timeout", "2m")...)
	cmd.Stdout, cmd.Stderr = &out, &out
	w.home.Must(cmd.Start())
	return func(status int, fragments ...string) string {
		w.Helper()
		_ = cmd.Wait() // The status tells.
		w.Logf("davit %s\n%s", strings.Join(args, " "), &out)
		if got := cmd.ProcessState.ExitCode(); got != status {
			w.Fatalf("the exit status is %d, want %d", got, status)
		}
		for _, fragment := range fragments {
			if !strings.Contains(out.String(), fragment) {
				w.Errorf("the output lacks %q", fragment)
			}
		}
		return out.String()
	}
}

func (w *world) davit(args ...string) string {
	w.Helper()
	return w.begin(args...)(0)
}

var setupArgs = []string{"setup", "--image", "registry.invalid/davit-manager:test", "--public-catalog=false"}

// setup runs the command, and does the kubelet's part: it starts a manager once there is a new pod for it.
func (w *world) setup(args ...string) func(int, ...string) string {
	w.Helper()
	var before appsv1.Deployment
	w.home.Must(client.IgnoreNotFound(w.client.Get(w.Context(), client.ObjectKey{Namespace: rig.Global, Name: "davit-manager"}, &before)))
	end := w.begin(slices.Concat(setupArgs, args)...)
	rig.Await(w.home.Namespace, "davit-manager", func(d *appsv1.Deployment) bool { return d.Generation > before.Generation })
	w.home.Must(w.StopManager())
	w.StartManager()
	return end
}

// snapshot has the UID and a digest of the content of everything that the named
// operators run on, by kind and name. Only metadata and status are left out.
func (w *world) snapshot(packages ...string) map[string]string {
	w.Helper()
	out := map[string]string{}
	for apiVersion, kinds := range map[string][]string{
		"v1":                              {"Pod", "Secret", "Service", "ServiceAccount"},
		"apps/v1":                         {"Deployment", "ReplicaSet"},
		"rbac.authorization.k8s.io/v1":    {"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"},
		"admissionregistration.k8s.io/v1": {"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"},
		"apiextensions.k8s.io/v1":         {"CustomResourceDefinition"},
		"apiregistration.k8s.io/v1":       {"APIService"},
	} {
		for _, kind := range kinds {
			list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": apiVersion, "kind": kind + "List"}}
			w.home.Must(w.client.List(w.Context(), list))
			for _, o := range list.Items {
				name := o.GetName()
				// Those of OperatorConditions and for users have the same names under both, and need not be there.
				derived := slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool {
					return r.Kind == "OperatorCondition" || r.Kind == "CustomResourceDefinition" || r.Kind == "APIService"
				})
				if derived || !slices.ContainsFunc(packages, func(pkg string) bool { return strings.Contains(name, pkg) }) {
					continue
				}
				key, identity := kind+" "+o.GetNamespace()+"/"+name, fmt.Sprint(o.GetUID(), " generation ", o.GetGeneration())
				delete(o.Object, "metadata")
				delete(o.Object, "status")
				out[key] = fmt.Sprintf("%s %.4x", identity, sha256.Sum256(fixture.YAML(w.TB, o.Object)))
			}
		}
	}
	return out
}

func (w *world) wantUnchanged(when string, before map[string]string, packages ...string) {
	w.Helper()
	if diff := cmp.Diff(before, w.snapshot(packages...)); diff != "" || len(before) == 0 {
		w.Errorf("%s, of %d objects these have changed:\n%s", when, len(before), diff)
	}
}

func (w *world) awaitGone(packages ...string) {
	w.Helper()
	sandboxtest.Eventually(w.TB, "the objects to go", func() error {
		for name := range w.snapshot(packages...) {
			if !strings.HasPrefix(name, "CustomResourceDefinition") && !strings.HasPrefix(name, "APIService") {
				return fmt.Errorf("%s is left", name)
			}
		}
		return nil
	})
}
