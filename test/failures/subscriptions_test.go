package failures

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/source/upload"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/test/rig"
)

func TestKind02_SubscriptionThatMatchesNothing(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("mistyped", "2.1.0", "2.1.1")
	v[0].Channels, v[1].Channels = "2.1", "2.1"
	shared.Namespace(t, v...)
	for name, tc := range map[string]struct {
		edit func(*v1alpha1.SubscriptionSpec)
		code finding.Code
		says []string
	}{
		"package":           {func(s *v1alpha1.SubscriptionSpec) { s.Package = "mistypde" }, finding.PackageNotFound, []string{"spec.name", "mistypde", "mistyped"}},
		"channel":           {rig.Channel("2.1.0"), finding.ChannelNotFound, []string{"spec.channel", "2.1.0", " 2.1"}},
		"catalog":           {func(s *v1alpha1.SubscriptionSpec) { s.CatalogSource = "three" }, finding.CatalogNotFound, []string{"spec.source", "three", "tree"}},
		"catalog namespace": {func(s *v1alpha1.SubscriptionSpec) { s.CatalogSourceNamespace = "openshift-marketplace" }, finding.CatalogNotFound, []string{"spec.sourceNamespace", "olm/tree"}},
		"startingCSV":       {rig.Starting("mistyped.v2.0.9"), finding.StartingCSVNotFound, []string{"spec.startingCSV", "mistyped.v2.0.9", v[0].Name()}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := shared.Tenant(t)
			n.Subscribe("mistyped", tc.edit, rig.Manual)
			sub := n.AwaitBlocked("mistyped", tc.code, tc.says...)
			rig.Want(n, "ResolutionFailed", rig.Is(sub, v1alpha1.SubscriptionResolutionFailed), true)
			rig.Want(n, "Stalled", rig.Is(sub, davit.ConditionStalled), true)
			rig.Want(n, "Ready", sub.Status.GetCondition(davit.ConditionReady).Status, corev1.ConditionFalse)
			rig.Want(n, "CatalogSourcesUnhealthy", rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy), tc.code == finding.CatalogNotFound)
			rig.Want(n, "plans", len(n.Plans()), 0)

			rig.Edit(n, "mistyped", func(sub *subscription) {
				sub.Spec = &v1alpha1.SubscriptionSpec{CatalogSource: n.Catalog, CatalogSourceNamespace: rig.Global, Package: "mistyped", InstallPlanApproval: v1alpha1.ApprovalManual}
			})
			n.AwaitOffer("mistyped", v[1].Name())
			rig.Want(n, "the conditions left", conditionTypes(rig.Get[subscription](n, "mistyped")), []string{"Observed", "Ready", "CatalogSourcesUnhealthy", "InstallPlanPending"})
		})
	}
}

func conditionTypes(sub *subscription) []string {
	var out []string
	for _, c := range sub.Status.Conditions {
		out = append(out, string(c.Type))
	}
	return out
}

func TestKind03_BadSubscriptionsHoldUpNoNeighbour(t *testing.T) {
	t.Parallel()
	good := fixture.Chain("good-neighbour", "1.0.0", "1.1.0")
	needy := fixture.Operator{Package: "needy-neighbour", Version: "1.0.0", Requires: map[string]string{"nobody-has-this": ">=1.0.0"}}
	unfit := fixture.Operator{Package: "unfit-neighbour", Version: "1.0.0", EditCSV: func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }}
	broken := fixture.Operator{Package: "broken-neighbour", Version: "1.0.0", Image: "registry.invalid/broken:crash"}
	n := shared.Tenant(t, good[0], needy, unfit, broken)
	bad := map[string]finding.Code{
		"absent-neighbour": finding.PackageNotFound, needy.Package: finding.DependencyNotFound, unfit.Package: finding.KubernetesTooOld, broken.Package: finding.ContainerCrashing,
	}
	for pkg := range bad {
		n.Subscribe(pkg)
	}
	for pkg, code := range bad {
		n.AwaitBlocked(pkg, code)
	}
	n.Subscribe("good-neighbour")
	n.AwaitLatest("good-neighbour", good[0].Name())
	shared.Publish(n, good[1])
	sub := n.AwaitLatest("good-neighbour", good[1].Name())
	rig.Want(n, "conditions", conditionTypes(sub), []string{"Observed", "Ready", "CatalogSourcesUnhealthy"})
	rig.Want(n, "CatalogSourcesUnhealthy", rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy), false)
}

// Every namespace sees a global catalog, so this runs alone.
func TestKind04_OutageHoldsOnlyWhatNeedsTheCatalog(t *testing.T) {
	bystander := fixture.Operator{Package: "bystander", Version: "1.0.0"}
	remote := fixture.Operator{Package: "remote", Version: "1.0.0"}
	reliant := fixture.Operator{Package: "reliant", Version: "1.0.0", Requires: map[string]string{"far-provider": ">=1.0.0"}}
	n := shared.Tenant(t, bystander, reliant)
	create := func(o client.Object) {
		n.Create(o)
		t.Cleanup(func() { _ = n.Client.Delete(context.WithoutCancel(t.Context()), o) }) // It may be gone.
	}

	// One catalog lacks its content, and the registry of another never answers.
	dir := t.TempDir()
	fixture.WriteTree(t, dir, remote, fixture.Operator{Package: "far-provider", Version: "1.0.0"})
	down, chunks, err := upload.Pack(dir, rig.Global, "down")
	n.Must(err)
	create(down)
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(silent.Close)
	slow := &v1alpha1.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: rig.Global, Name: "slow"},
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: silent.Listener.Addr().String() + "/catalog:v1"},
	}
	create(slow)

	n.Subscribe(remote.Package, func(s *v1alpha1.SubscriptionSpec) { s.CatalogSource = down.Name })
	sub := n.AwaitBlocked(remote.Package, finding.CatalogUnavailable, "olm/down")
	rig.Want(n, "CatalogSourcesUnhealthy", rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy), true)
	n.Subscribe("from-slow", func(s *v1alpha1.SubscriptionSpec) { s.CatalogSource = slow.Name })
	rig.Await(n, "from-slow", func(sub *subscription) bool {
		return strings.Contains(sub.Status.GetCondition(davit.ConditionReady).Message, "olm/slow")
	})
	n.Subscribe(reliant.Package)
	n.AwaitBlocked(reliant.Package, finding.CatalogUnavailable, "far-provider", "olm/down")
	n.Subscribe(bystander.Package)
	sub = n.AwaitLatest(bystander.Package, bystander.Name())
	rig.Want(n, "the bystander's CatalogSourcesUnhealthy", rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy), false)

	for _, chunk := range chunks {
		create(chunk)
	}
	n.AwaitLatest(reliant.Package, reliant.Name())
	n.AwaitLatest(remote.Package, remote.Name())
	sub = rig.Await(n, remote.Package, func(sub *subscription) bool { return !rig.Is(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy) })
	rig.Want(n, "conditions after the outage", conditionTypes(sub), []string{"Observed", "Ready", "CatalogSourcesUnhealthy"})
}

func TestKind07_EachFollowsItsOwnApproval(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("by-consent", "1.0.0", "1.1.0")
	other, automatic := fixture.Operator{Package: "other-consent", Version: "1.0.0"}, fixture.Operator{Package: "no-consent", Version: "1.0.0"}
	n := shared.Tenant(t, append(v, other, automatic)...)
	n.Subscribe("by-consent", rig.Manual, rig.Starting(v[0].Name()))
	n.Subscribe(other.Package, rig.Manual)
	n.Subscribe(automatic.Package)
	n.AwaitLatest(automatic.Package, automatic.Name())
	offer := n.AwaitOffer("by-consent", v[0].Name())
	rig.Want(n, "Ready", rig.Get[subscription](n, "by-consent").Status.GetCondition(davit.ConditionReady).Reason, davit.ReasonRequiresApproval)
	rig.Want(n, "steps shown before approval", len(offer.Status.Plan), 5)
	n.WantCSVs(automatic.Name())

	n.Approve(offer)
	offer = n.AwaitOffer("by-consent", v[1].Name())
	sub := n.AwaitCondition("by-consent", davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, offer.Name, v[1].Name())
	rig.Want(n, "ready while an upgrade waits", rig.Is(sub, davit.ConditionReady), true)
	rig.Want(n, "the other's approval", n.AwaitOffer(other.Package, other.Name()).Spec.Approved, false)
	n.WantCSVs(v[0].Name(), automatic.Name())
}

func TestKind07_DependencyTakesTheStrictestApproval(t *testing.T) {
	t.Parallel()
	db := fixture.Chain("tied-db", "1.0.0", "1.1.0")
	app := fixture.Operator{Package: "tied-app", Version: "1.0.0", Requires: map[string]string{"tied-db": ">=1.0.0"}}
	n := shared.Tenant(t, db[0], app)
	n.Subscribe("tied-app", rig.Manual)
	offer := n.AwaitOffer("tied-app", app.Name())
	rig.Want(n, "the plan's CSVs", offer.Spec.ClusterServiceVersionNames, []string{app.Name(), db[0].Name()})
	n.Approve(offer)
	n.AwaitLatest("tied-app", app.Name())

	shared.Publish(n, db[1])
	const dependency = "tied-db-stable-tree-olm"
	held := n.AwaitCondition(dependency, davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, "Manual Subscription tied-app")
	n.Approve(rig.Get[installPlan](n, held.Status.InstallPlanRef.Name))
	n.AwaitLatest(dependency, db[1].Name())
}

func TestKind07_OfferedUpgradeIsNotBlamedForASlowDependency(t *testing.T) {
	t.Parallel()
	takes := func(seconds int32) func(*csv) {
		return func(c *csv) { c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.MinReadySeconds = seconds }
	}
	db := fixture.Operator{Package: "slow-db", Version: "1.0.0", EditCSV: takes(500)}
	app := fixture.Chain("quick-app", "1.0.0", "1.1.0")
	app[0].Requires = map[string]string{db.Package: ">=1.0.0"}
	n := shared.Tenant(t, append(app, db)...)
	n.Subscribe("quick-app", rig.Manual, rig.Starting(app[0].Name()))
	n.Approve(n.AwaitOffer("quick-app", app[0].Name()))
	ready := n.AwaitCondition("quick-app", davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, app[1].Name()).Status.GetCondition(davit.ConditionReady)
	rig.Want(n, "Ready", ready.Reason+": "+ready.Message, "Installing: waiting for the pods of "+db.Name())

	rig.Edit(n, db.Name(), takes(0))
	n.AwaitCondition("quick-app", davit.ConditionReady, davit.ReasonRunning, app[0].Name())
}

func TestKind08_StalePlanIsSuperseded(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("outdated", "1.0.0", "2.0.0")
	n := runningTenant(t, v[0])
	rig.Edit(n, "outdated", func(sub *subscription) { rig.Manual(sub.Spec) })
	n.AwaitLatest("outdated", v[0].Name())
	shared.Publish(n, v[1])
	offer := n.AwaitOffer("outdated", v[1].Name())

	// Other content under the same version is another plan, and the old content goes.
	content, invalid := plan.Read(offer)
	if invalid != nil {
		t.Fatal(invalid)
	}
	v[1].Image = "registry.invalid/outdated:fixed"
	shared.Publish(n, v[1])
	rig.AwaitGone[installPlan](n, offer.Name)
	rig.AwaitGone[corev1.Secret](&rig.Namespace{TB: t, Client: n.Client, Name: rig.Global}, store.ChunkName(content.Items[0].Digest, 0))
	offer = n.AwaitOffer("outdated", v[1].Name())

	fix := fixture.Operator{Package: "outdated", Version: "2.0.1", Replaces: "1.0.0", EditCSV: func(c *csv) { c.Spec.Skips = []string{v[1].Name()} }}
	shared.Publish(n, fix)
	rig.AwaitGone[installPlan](n, offer.Name)
	offer = n.AwaitOffer("outdated", fix.Name())

	rig.Edit(n, "outdated", func(sub *subscription) { sub.Spec.InstallPlanApproval = v1alpha1.ApprovalAutomatic })
	n.AwaitLatest("outdated", fix.Name())
	rig.AwaitGone[installPlan](n, offer.Name)
	awaitRevisions(n, "outdated", "Install 1.0.0", "Upgrade 2.0.1")
}

func TestKind08_ApprovalDoesNotCarryOver(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "swapped", Version: "1.0.0"}
	n := shared.Tenant(t)
	api := fixture.Operator{Package: "swapped-api"}
	o.EditCSV = func(c *csv) {
		c.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: api.Group(), Version: "v1", Kind: "Widget"}}
	}
	n.Create(api.CRD())
	shared.Publish(n, o)
	n.Subscribe(o.Package, rig.Manual)
	approved := n.AwaitOffer(o.Package, o.Name())

	// It is approved but cannot start, and then the catalog changes what it would install.
	n.Delete(api.CRD())
	rig.AwaitGone[crd](n, api.CRD().Name)
	n.Approve(approved)
	n.AwaitBlocked(o.Package, finding.KindNotServed)
	o.EditCSV = nil
	shared.Publish(n, o)
	rig.AwaitGone[installPlan](n, approved.Name)
	rig.Want(n, "the successor's approval", n.AwaitOffer(o.Package, o.Name()).Spec.Approved, false)
	n.WantCSVs()
}
