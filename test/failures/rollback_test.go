package failures

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

const absentImage = "registry.invalid/operator:missing"

// undoQuickly has a Subscription roll back at once. Tests set it only once the
// upgrade is known to fail, since a slow machine can miss any deadline.
func undoQuickly(n *rig.Namespace, name string) {
	n.Helper()
	steer(n, name, davit.AnnotationProgressDeadline, "1s")
	steer(n, name, davit.AnnotationRollback, davit.RollbackAutomatic)
}

// awaitUndone returns once o runs again by itself, after an automatic rollback.
func awaitUndone(n *rig.Namespace, o fixture.Operator, fragments ...string) {
	n.Helper()
	n.AwaitBlocked(o.Package, finding.RolledBack, fragments...)
	rig.Await(n, o.Package, func(sub *subscription) bool {
		return rig.Is(sub, davit.ConditionReady) && sub.Status.InstalledCSV == o.Name()
	})
	n.AwaitBlocked(o.Package, finding.RolledBack, fragments...)
}

func withSetting(o fixture.Operator) fixture.Operator {
	o.Manifests = map[string]string{"settings.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {version: " + o.Version + "}}"}
	return o
}

func wantBackAt(n *rig.Namespace, o fixture.Operator, bad fixture.Operator) {
	n.Helper()
	rig.AwaitGone[csv](n, bad.Name())
	rig.Want(n, "the setting", rig.Get[corev1.ConfigMap](n, "settings").Data["version"], o.Version)
	rig.Want(n, "the image", rig.Get[appsv1.Deployment](n, o.Package).Spec.Template.Spec.Containers[0].Image,
		o.CSV().Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].Image)
}

func TestKind21_NeverHealthy(t *testing.T) {
	t.Parallel()
	for pkg, c := range map[string]struct {
		image string
		code  finding.Code
	}{
		"unpullable": {absentImage, finding.PodImageUnavailable},
		"crashing":   {"registry.invalid/operator:crash", finding.ContainerCrashing},
	} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			v := fixture.Chain(pkg, "1.0.0", "2.0.0", "3.0.0")
			v[0], v[1] = withSetting(v[0]), withSetting(v[1])
			v[1].Image = c.image
			n := shared.Tenant(t, v[0], v[1])
			n.Subscribe(pkg, rig.Starting(v[0].Name()))
			n.AwaitBlocked(pkg, c.code, c.image, "davit rollback "+pkg)

			undoQuickly(n, pkg)
			awaitUndone(n, v[0], v[1].Name(), c.image, "not tried again")
			wantBackAt(n, v[0], v[1])
			rig.Want(n, "plans: install, upgrade and rollback", len(n.Plans()), 3)

			// The fix replaces only the bad version.
			steer(n, pkg, davit.AnnotationProgressDeadline, "")
			shared.Publish(n, v[2])
			n.AwaitLatest(pkg, v[2].Name())
			n.WantCSVs(v[2].Name())
			rig.Want(n, "plans", len(n.Plans()), 4)
		})
	}
}

func TestKind21_WithoutCatalogOrApproval(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("orphaned", "1.0.0", "2.0.0")
	v[0], v[1] = withSetting(v[0]), withSetting(v[1])
	v[1].Image = absentImage
	n := shared.Namespace(t)
	n.Catalog, n.CatalogNamespace = "own", n.Name
	n.Group("own", n.Name)
	n.Publish(v...)
	subscribeWith(n, "orphaned", map[string]string{davit.AnnotationApprove: ">=1.0.1"}, rig.Manual, rig.Starting(v[0].Name()))
	n.Approve(n.AwaitOffer("orphaned", v[0].Name()))
	n.AwaitBlocked("orphaned", finding.PodImageUnavailable)

	n.Delete(&v1alpha1.CatalogSource{ObjectMeta: n.Meta(n.Catalog)})
	n.AwaitBlocked("orphaned", finding.CatalogNotFound)
	undoQuickly(n, "orphaned")
	wantBackAt(n, v[0], v[1])
	rig.Await(n, "orphaned", func(sub *subscription) bool { return rig.Is(sub, davit.ConditionReady) })
	n.AwaitBlocked("orphaned", finding.CatalogNotFound, absentImage, "rolled back")
}

func TestKind21_UndoingIsUnsafe(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("midway", "1.0.0", "2.0.0")
	v[1].Image = absentImage
	n := shared.Tenant(t, v...)
	n.Subscribe("midway", rig.Starting(v[0].Name()))
	n.AwaitBlocked("midway", finding.PodImageUnavailable)
	say := func(status metav1.ConditionStatus) {
		rig.Await(n, v[1].Name(), func(*operatorsv2.OperatorCondition) bool { return true })
		rig.Edit(n, v[1].Name(), func(c *operatorsv2.OperatorCondition) {
			c.Spec.Conditions = []metav1.Condition{{Type: operatorsv2.Upgradeable, Status: status, Reason: "Migrating", Message: "half done", LastTransitionTime: metav1.Now()}}
		})
		rig.Await(n, v[1].Name(), func(c *operatorsv2.OperatorCondition) bool {
			return len(c.Status.Conditions) == 1 && c.Status.Conditions[0].Status == status
		})
	}
	say(metav1.ConditionFalse)
	undoQuickly(n, "midway")
	n.AwaitBlocked("midway", finding.RollbackRefused, "half done", absentImage)

	say(metav1.ConditionTrue)
	awaitUndone(n, v[0])

	// A range that excludes the bad version is an answer.
	steer(n, "midway", davit.AnnotationVersion, "!=2.0.0")
	awaitHeld(n, v[0], finding.HeldByRange)
}

func TestRolledBackMoveIsNotRepeated(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("leaping", "1.0.0", "2.0.0", "3.0.0")
	v[2].Image = absentImage
	n := shared.Tenant(t, v...)
	subscribeWith(n, "leaping", map[string]string{davit.AnnotationVersion: "!=2.0.0", davit.AnnotationMove: "1.0.0->3.0.0"}, rig.Starting(v[0].Name()))
	n.AwaitBlocked("leaping", finding.PodImageUnavailable)
	undoQuickly(n, "leaping")
	awaitUndone(n, v[0])
	rig.Want(n, "plans", len(n.Plans()), 3)

	steer(n, "leaping", davit.AnnotationRollback, "")
	steer(n, "leaping", davit.AnnotationMove, "1.0.0->3.0.0 # once more")
	rig.Want(n, "the installed CSV", n.AwaitBlocked("leaping", finding.PodImageUnavailable).Status.InstalledCSV, v[2].Name())
}

func TestRollbackTakesAlongOnlyWhatItMust(t *testing.T) {
	t.Parallel()
	top, pinned, loose := fixture.Chain("alongtop", "1.0.0", "2.0.0"), fixture.Chain("alongpinned", "1.0.0", "2.0.0"), fixture.Chain("alongloose", "1.0.0", "2.0.0")
	top[0].Requires = map[string]string{"alongpinned": "1.0.0", "alongloose": ">=1.0.0"}
	top[1].Requires = map[string]string{"alongpinned": "2.0.0", "alongloose": ">=2.0.0"}
	top[1].Image = absentImage
	n := shared.Tenant(t, top[0], pinned[0], loose[0])
	n.Subscribe("alongtop", rig.Manual)
	n.Approve(n.AwaitOffer("alongtop", top[0].Name()))
	n.AwaitLatest("alongtop", top[0].Name())
	shared.Publish(n, pinned[1], loose[1], top[1])
	n.Approve(n.AwaitOffer("alongtop", top[1].Name()))
	n.AwaitBlocked("alongtop", finding.PodImageUnavailable)
	rig.AwaitGone[csv](n, pinned[0].Name())

	undoQuickly(n, "alongtop")
	awaitUndone(n, top[0])
	for _, gone := range []fixture.Operator{top[1], pinned[1], loose[0]} {
		rig.AwaitGone[csv](n, gone.Name())
	}
	n.WantCSVs(loose[1].Name(), pinned[0].Name(), top[0].Name())

	// What merely went along is not rejected, so the fix can have it.
	steer(n, "alongtop", davit.AnnotationRollback, "")
	fix := fixture.Operator{Package: "alongtop", Version: "3.0.0", Replaces: "2.0.0", Requires: top[1].Requires}
	shared.Publish(n, fix)
	n.Approve(n.AwaitOffer("alongtop", fix.Name()))
	n.AwaitLatest("alongtop", fix.Name())
}

func TestRollbackOfAHalfWrittenUpgrade(t *testing.T) {
	t.Parallel()
	w := host.OwnWorld(t)
	v := fixture.Chain("halfway", "1.0.0", "2.0.0")
	v[0], v[1] = withSetting(v[0]), withSetting(v[1])
	v[1].Manifests["zone.yaml"] = "{apiVersion: v1, kind: ConfigMap, metadata: {name: zone}}"
	// Preflight cannot know of a refusal that spares dry runs.
	w.Writes.Intercept(func(req *http.Request) *http.Response {
		if !strings.HasSuffix(req.URL.Path, "/configmaps/zone") {
			return nil
		}
		return &http.Response{StatusCode: http.StatusForbidden, Request: req, Body: io.NopCloser(strings.NewReader("no zones"))}
	})
	n := w.Tenant(t, v...)
	n.Subscribe("halfway", rig.Starting(v[0].Name()))
	n.AwaitBlocked("halfway", finding.StepFailed, "zone")
	rig.Want(n, "the setting", rig.Get[corev1.ConfigMap](n, "settings").Data["version"], "2.0.0")

	undoQuickly(n, "halfway")
	awaitUndone(n, v[0], "zone")
	wantBackAt(n, v[0], v[1])
	for _, ip := range n.Plans() {
		rig.Want(n, "the phase of "+ip.Name, ip.Status.Phase, v1alpha1.InstallPlanPhaseComplete)
	}
}

func TestRollbackPastSeveralVersionsStaysThere(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("far-back", "1.0.0", "2.0.0", "3.0.0", "3.0.1")
	n := shared.Tenant(t, v[:3]...)
	n.Subscribe("far-back", rig.Starting(v[0].Name()))
	n.AwaitLatest("far-back", v[2].Name())
	steer(n, "far-back", davit.AnnotationMove, "3.0.0->1.0.0")
	awaitHeld(n, v[0], finding.RolledBack)

	// A range that only a rejected version meets is not one below the installed version.
	steer(n, "far-back", davit.AnnotationVersion, "3.0.0")
	n.AwaitBlocked("far-back", finding.RolledBack, "outside the range")
	steer(n, "far-back", davit.AnnotationVersion, "")
	shared.Publish(n, v[3])
	n.AwaitLatest("far-back", v[3].Name())
	rig.Want(n, "plans made", rig.Get[subscription](n, "far-back").Status.InstallPlanGeneration, 5)
}

func TestKind21_DeadWebhookDoesNotRefuseTheRollback(t *testing.T) {
	t.Parallel()
	for pkg, resource := range map[string]string{"guards-maps": "configmaps", "guards-pods": "pods"} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			v := fixture.Chain(pkg, "1.0.0", "2.0.0")
			for i := range v {
				v[i] = withSetting(v[i]).WithWebhooks(v1alpha1.ValidatingAdmissionWebhook).Edited(func(c *csv) {
					rule := &c.Spec.WebhookDefinitions[0].Rules[0]
					rule.APIGroups, rule.Resources = []string{""}, []string{resource}
				})
			}
			v[1].Image = absentImage
			v[1] = deploying(v[1], func(d *appsv1.DeploymentSpec) { d.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
			n := shared.Tenant(t, v[0])
			runAtRest(n, v[0])
			shared.Publish(n, v[1])
			rig.Await(n, pkg, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionBlocked) })

			undoQuickly(n, pkg)
			awaitUndone(n, v[0])
			wantBackAt(n, v[0], v[1])
			var configurations admissionv1.ValidatingWebhookConfigurationList
			n.Must(n.Client.List(t.Context(), &configurations, client.MatchingLabels{"olm.owner": v[0].Name()}))
			rig.Want(n, "webhooks of the version that is back", len(configurations.Items), 1)
			var events corev1.EventList
			n.List(&events, client.MatchingFields{"reason": string(v1alpha1.CSVReasonOwnerConflict)})
			rig.Want(n, "Events that call the two versions rivals", len(events.Items), 0)
		})
	}
}
