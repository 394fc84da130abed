package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func TestRefusedStepFailsThePlanUntilItsCauseIsGone(t *testing.T) {
	t.Parallel()
	v := chain("rationed", "1.0.0", "2.0.0")
	v[1].Manifests = map[string]string{"service.yaml": "{apiVersion: v1, kind: Service, metadata: {name: metrics}, spec: {ports: [{port: 80}]}}"}
	n := shared.Tenant(t, v[0])
	allow := n.RefuseWrites("", "services")
	n.Subscribe("rationed")
	n.AwaitLatest("rationed", v[0].Name())

	shared.Publish(n, v[1])
	sub := n.AwaitBlocked("rationed", finding.StepFailed, "Service "+n.Name+"/metrics", rig.Refusal)
	want(t, "InstallPlanFailed", sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanFailed).Reason, "InstallComponentFailed")
	n.AwaitPhase(v[1].Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown)
	n.AwaitSucceeded(v[0].Name())
	want(t, "the Deployment's owners", owners(rig.Get[appsv1.Deployment](n, "rationed")), []string{v[0].Name()})

	allow()
	n.AwaitLatest("rationed", v[1].Name())
}

func TestForgedPlanDoesNotRun(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "forged", Version: "1.0.0"}
	n := shared.Tenant(t, o)
	n.Subscribe("forged", rig.Manual)
	offer := n.AwaitOffer("forged", o.Name())
	forged := &installPlan{ObjectMeta: n.Meta("install-forged"), Spec: offer.Spec}
	forged.Annotations, forged.Spec.Approved = offer.Annotations, true
	n.Create(forged)
	rig.Await(n, forged.Name, func(ip *installPlan) bool { return ip.Status.Phase == v1alpha1.InstallPlanPhaseFailed })
	n.WantCSVs()
	n.Approve(offer)
	n.AwaitLatest("forged", o.Name())
}

// TestOwnCluster has the cases that count or disturb all of a manager's writes.
func TestOwnCluster(t *testing.T) {
	t.Parallel()
	w := ownWorld(t, nil)
	t.Run("few writes", func(t *testing.T) { testFewWrites(t, w) })
	t.Run("settled and restarted", func(t *testing.T) { testSettled(t, w) })
	t.Run("restarted in the middle of a plan", func(t *testing.T) { testRestartMidPlan(t, w) })
	t.Run("probes", func(t *testing.T) { testProbes(t, w) })
}

// probe has the manager look at every object of the namespaces again, and returns
// the writes of that pass. To know that the pass is over without sleeping, it
// installs an operator elsewhere, whose work queues up behind.
func probe(tb testing.TB, w *world, from int, namespaces ...*rig.Namespace) []string {
	tb.Helper()
	for _, n := range namespaces {
		n.Create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, GenerateName: "nudge-"}})
		rig.Edit(n, "own", func(g *operatorGroup) { g.Labels = map[string]string{"nudge": fmt.Sprint(w.Writes.Mark())} })
	}
	marker := w.Tenant(tb)
	marker.Subscribe("marker", rig.Starting("marker.v1.0.0"))
	awaitIndex(marker, marker.AwaitLatest("marker", "marker.v1.1.0"))
	roles := awaitGroupRoles(marker)
	return slices.DeleteFunc(w.Writes.Since(from), func(line string) bool {
		// The marker's records are created and updated; its bundles are stored already.
		return strings.Contains(line, marker.Name) || strings.Contains(line, "marker") || strings.Contains(line, "davit-record-") ||
			slices.Contains(roles, path.Base(line)) || line == "POST /api/v1/namespaces/olm/secrets"
	})
}

// awaitIndex returns once the Operator shows a Subscription's finished install,
// which is the last write that this leads to.
func awaitIndex(n *rig.Namespace, sub *subscription) {
	n.Helper()
	rig.Await(n, sub.Spec.Package+"."+n.Name, func(index *operatorsv1.Operator) bool {
		shows := func(name string, condition operatorsv1.ConditionType) bool {
			return slices.ContainsFunc(index.Status.Components.Refs, func(ref operatorsv1.RichReference) bool {
				return ref.Name == name && slices.ContainsFunc(ref.Conditions, func(c operatorsv1.Condition) bool {
					return c.Type == condition && c.Status == corev1.ConditionTrue
				})
			})
		}
		return index.Status.Components != nil && shows(sub.Name, davit.ConditionReady) && shows(sub.Status.InstallPlanRef.Name, "Installed")
	})
}

func testSettled(t *testing.T, w *world) {
	db, manual := chain("db", "1.0.0", "2.0.0"), chain("manual", "1.0.0", "2.0.0")
	app := fixture.Operator{Package: "app", Version: "1.0.0", Requires: map[string]string{"db": "<2.0.0"}}
	unfit := fixture.Operator{Package: "unfit", Version: "1.0.0", EditCSV: func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }}
	broken := fixture.Operator{Package: "broken", Version: "1.0.0", Image: "registry.invalid/broken:missing"}
	n := w.Namespace(t, slices.Concat(db, manual, chain("marker", "1.0.0", "1.1.0"), []fixture.Operator{app, unfit, broken})...)
	n.Group("own")
	n.Subscribe("app")
	n.Subscribe("manual", rig.Manual, rig.Starting(manual[0].Name()))
	n.Subscribe("unfit")
	n.Subscribe("broken")
	n.Subscribe("absent")
	n.Approve(n.AwaitOffer("manual", manual[0].Name()))
	n.AwaitOffer("manual", manual[1].Name())
	n.AwaitLatest("app", app.Name())
	n.AwaitCondition("db-stable-tree-olm", davit.ConditionUpgradeHeld, string(finding.RequiredByDependant))
	n.AwaitBlocked("unfit", finding.KubernetesTooOld)
	n.AwaitBlocked("broken", finding.PodImageUnavailable)
	n.AwaitBlocked("absent", finding.PackageNotFound)

	// What only the manager's memory knows must not be lost and found again.
	found := fixture.Operator{Package: "found", Version: "1.0.0"}
	idle := fixture.Operator{Package: "idle", Version: "1.0.0", Manifests: map[string]string{"kept.yaml": configMap("kept", ""), "lost.yaml": configMap("lost", "")}}
	ailing := w.Tenant(t, idle)
	ailing.ByHand(found)
	ailing.Subscribe(found.Package, rig.Starting(found.Name()))
	ailing.Subscribe(idle.Package)
	ailing.AwaitLatest(idle.Package, idle.Name())
	rig.Edit(ailing, idle.Package, func(sub *subscription) { sub.Annotations = map[string]string{davit.AnnotationPaused: "true"} })
	rig.Edit(ailing, idle.Package, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 1 })
	ailing.Delete(&corev1.ConfigMap{ObjectMeta: ailing.Meta("lost")})
	ailing.AwaitCondition(found.Package, davit.ConditionCannotHeal, string(finding.PartialRecord))
	ailing.AwaitCondition(idle.Package, davit.ConditionCannotHeal, string(finding.Paused))
	ailing.AwaitCondition(idle.Package, davit.ConditionDrifted, string(finding.DeploymentEdited))

	// A manager must also start with this in the cluster.
	other := w.Namespace(t)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(byHand(other, fixture.Operator{Package: "malformed", Version: "1.0.0"}))
	n.Must(err)
	n.Must(unstructured.SetNestedField(fields, "one", "spec", "version"))
	other.Create(&unstructured.Unstructured{Object: fields})

	probe(t, w, 0, n, ailing)
	want(t, "writes at rest", probe(t, w, w.Writes.Mark(), n, ailing), []string{})

	mark := w.Writes.Mark()
	n.Must(w.StopManager())
	w.StartManager()
	want(t, "writes after a restart", probe(t, w, mark, n, ailing), []string{})
}

func testFewWrites(t *testing.T, w *world) {
	// OLM's API asks for 21 objects and labels here, and davit adds the stored bundle and
	// the record. Progress takes 5 Events and 7 statuses. A slow machine shows more of
	// it, and may have to repeat a write that met a conflict.
	const objects, progress = 23 + 2, 12 + 8
	o := fixture.Operator{Package: "counted", Version: "1.0.0"}
	n := w.Tenant(t, o)
	// The group's own writes are not the install's.
	group := rig.Await(n, "own", func(g *operatorGroup) bool { return g.Status.LastUpdated != nil })
	rig.Await(n, n.Name, func(ns *corev1.Namespace) bool {
		return metav1.HasLabel(ns.ObjectMeta, "olm.operatorgroup.uid/"+string(group.UID))
	})
	awaitRolesOfGroup(n, func(rbacv1.ClusterRole) bool { return true })
	mark := w.Writes.Mark()
	n.Subscribe("counted")
	awaitIndex(n, n.AwaitLatest("counted", o.Name()))
	writes := w.Writes.Since(mark)
	others := slices.DeleteFunc(slices.Clone(writes), func(line string) bool {
		return strings.HasSuffix(line, "/status") || strings.Contains(line, "/events")
	})
	if len(others) > objects || len(writes)-len(others) > progress || len(writes) == 0 {
		t.Errorf("%d writes:\n%s", len(writes), strings.Join(writes, "\n"))
	}
}

func serverError(req *http.Request) *http.Response {
	return &http.Response{
		StatusCode: http.StatusServiceUnavailable, Request: req, Header: http.Header{"Content-Type": {"text/plain"}},
		Body: io.NopCloser(strings.NewReader("try later")),
	}
}

func testRestartMidPlan(t *testing.T, w *world) {
	o := fixture.Operator{Package: "resumed", Version: "1.0.0"}
	n := w.Tenant(t, o)
	w.Writes.Intercept(func(req *http.Request) *http.Response {
		if strings.Contains(req.URL.Path, "/rolebindings/") {
			return serverError(req)
		}
		return nil
	})
	n.Subscribe("resumed")
	sandboxtest.Eventually(t, "the error to be told", func() error {
		if ready := rig.Get[subscription](n, "resumed").Status.GetCondition(davit.ConditionReady); !strings.Contains(ready.Message, "writing RoleBinding") {
			return fmt.Errorf("the condition Ready is %+v", ready)
		}
		return nil
	})
	n.Must(w.StopManager())
	w.Writes.Intercept(nil)

	// The plan needs its catalog no more.
	n.Must(os.RemoveAll(filepath.Join(w.Tree(), "resumed")))
	w.StartManager()
	n.AwaitSucceeded(o.Name())
	sub := n.AwaitBlocked("resumed", finding.PackageNotFound)
	rig.Await(n, sub.Name, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionReady) })
	want(t, "plans", len(n.Plans()), 1)
}
