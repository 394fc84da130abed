package failures

import (
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

// argoHealth models the rule that Argo CD 3.6 has built in for Subscriptions,
// in the words of kstatus.
func argoHealth(sub *subscription) status.Status {
	is := func(t v1alpha1.SubscriptionConditionType) bool {
		return sub.Status.GetCondition(t).Status == corev1.ConditionTrue
	}
	failures := []v1alpha1.SubscriptionConditionType{
		v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.SubscriptionInstallPlanFailed, v1alpha1.SubscriptionResolutionFailed,
	}
	missing := sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanMissing).Reason
	pending := is(v1alpha1.SubscriptionInstallPlanPending)
	awaitsApproval := pending && sub.Spec.InstallPlanApproval == v1alpha1.ApprovalManual && sub.Status.InstalledCSV != "" &&
		sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanPending).Reason == string(v1alpha1.InstallPlanPhaseRequiresApproval)
	switch state := sub.Status.State; {
	case slices.ContainsFunc(failures, is), missing != "" && missing != v1alpha1.ReferencedInstallPlanNotFound, state == v1alpha1.SubscriptionStateFailed:
		return status.FailedStatus
	case state == v1alpha1.SubscriptionStateAtLatest && !pending, awaitsApproval:
		return status.CurrentStatus
	}
	return status.InProgressStatus
}

func wantHealth(n *rig.Namespace, what string, sub *subscription, want status.Status) {
	n.Helper()
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(sub)
	n.Must(err)
	result, err := status.Compute(&unstructured.Unstructured{Object: object})
	n.Must(err)
	if got := argoHealth(sub); got != want || result.Status != want {
		n.Errorf("%s: Argo CD says %s and kstatus %s, want %s of %+v", what, got, result.Status, want, sub.Status)
	}
}

func TestKind09_ProgressingUntilItRuns(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("synced", "1.0.0", "1.1.0", "1.2.0")
	n := shared.Tenant(t, v...)
	watcher, err := client.NewWithWatch(shared.Config, client.Options{Scheme: n.Client.Scheme(), Mapper: n.Client.RESTMapper()})
	n.Must(err)
	events, err := watcher.Watch(t.Context(), &v1alpha1.SubscriptionList{}, client.InNamespace(n.Name))
	n.Must(err)
	defer events.Stop()
	n.Subscribe("synced", rig.Starting(v[0].Name()))
	n.AwaitLatest("synced", v[2].Name())

	for event := range events.ResultChan() {
		switch sub := event.Object.(*subscription); {
		case len(sub.Status.Conditions) == 0:
		case sub.Status.InstalledCSV == v[2].Name() && sub.Status.State == v1alpha1.SubscriptionStateAtLatest:
			wantHealth(n, "at the head", sub, status.CurrentStatus)
			rig.Want(n, "ready", rig.Is(sub, davit.ConditionReady), true)
			return
		default:
			wantHealth(n, "on the way", sub, status.InProgressStatus)
		}
	}
	t.Error("the watch ended early")
}

func TestKind09_HeldIsHealthy(t *testing.T) {
	t.Parallel()
	top, base := fixture.Chain("heldtop", "1.0.0", "2.0.0"), fixture.Chain("heldbase", "1.0.0", "2.0.0")
	top[0].Requires, top[1].Requires = map[string]string{"heldbase": "1.0.0"}, map[string]string{"heldbase": "2.0.0"}
	n := shared.Tenant(t, top[0], top[1], base[0], base[1])
	subscribeWith(n, "heldbase", map[string]string{davit.AnnotationVersion: "1.0.0"})
	wantHealth(n, "held by a range", awaitHeld(n, base[0], finding.HeldByRange), status.CurrentStatus)

	n.Subscribe("heldtop", rig.Manual)
	first := n.AwaitOffer("heldtop", top[0].Name())
	wantHealth(n, "awaiting its first approval", rig.Get[subscription](n, "heldtop"), status.InProgressStatus)
	n.Approve(first)
	n.AwaitLatest("heldtop", top[0].Name())

	steer(n, "heldbase", davit.AnnotationVersion, "")
	for _, name := range []string{"heldtop", "heldbase"} {
		wantHealth(n, name+" held by approval", n.AwaitCondition(name, davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval), status.CurrentStatus)
	}
	steer(n, "heldbase", davit.AnnotationPaused, "true")
	wantHealth(n, "paused", awaitHeld(n, base[0], finding.Paused), status.CurrentStatus)
}

func TestKind09_BlockedIsFailed(t *testing.T) {
	t.Parallel()
	tooNew := fixture.Operator{Package: "stalledcheck", Version: "1.0.0", EditCSV: func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }}
	broken := fixture.Operator{Package: "stalledpod", Version: "1.0.0", Image: absentImage}
	n := shared.Tenant(t, tooNew, broken)
	dir := t.TempDir()
	registry := httptest.NewServer(imagetest.Handler()) // It stays empty.
	t.Cleanup(registry.Close)
	fixture.WriteFiles(t, dir, map[string][]byte{"index.json": []byte(`{"schema": "olm.package", "name": "stalledfetch", "defaultChannel": "stable"}
{"schema": "olm.channel", "package": "stalledfetch", "name": "stable", "entries": [{"name": "one"}]}
{"schema": "olm.bundle", "package": "stalledfetch", "name": "one", "image": "` + registry.Listener.Addr().String() + `/bundle",
 "properties": [{"type": "olm.package", "value": {"packageName": "stalledfetch", "version": "1.0.0"}}]}`)})
	n.Upload("images", dir)
	n.Subscribe("stalledfetch", func(spec *v1alpha1.SubscriptionSpec) {
		spec.CatalogSource, spec.CatalogSourceNamespace = "images", n.Name
	})
	for _, pkg := range []string{"stalledresolve", tooNew.Package, broken.Package} {
		n.Subscribe(pkg)
	}
	for _, name := range []string{"stalledresolve", "stalledfetch", tooNew.Package, broken.Package} {
		wantHealth(n, name, rig.Await(n, name, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionBlocked) }), status.FailedStatus)
	}
}
