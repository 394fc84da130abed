package failures

import (
	"fmt"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// subscribeWith creates a Subscription that has annotations from the start.
func subscribeWith(n *rig.Namespace, pkg string, annotations map[string]string, edits ...func(*v1alpha1.SubscriptionSpec)) {
	n.Helper()
	sub := &subscription{ObjectMeta: n.Meta(pkg), Spec: &v1alpha1.SubscriptionSpec{CatalogSource: n.Catalog, CatalogSourceNamespace: n.CatalogNamespace, Package: pkg}}
	sub.Annotations = annotations
	for _, edit := range edits {
		edit(sub.Spec)
	}
	n.Create(sub)
}

// steer sets an annotation of a Subscription, or removes it if value is empty.
func steer(n *rig.Namespace, name, key, value string) {
	n.Helper()
	rig.Edit(n, name, func(sub *subscription) {
		if metav1.SetMetaDataAnnotation(&sub.ObjectMeta, key, value); value == "" {
			delete(sub.Annotations, key)
		}
	})
}

func awaitHeld(n *rig.Namespace, o fixture.Operator, code finding.Code, fragments ...string) *subscription {
	n.Helper()
	n.AwaitLatest(o.Package, o.Name())
	return n.AwaitCondition(o.Package, davit.ConditionUpgradeHeld, string(code), fragments...)
}

func TestRangeHoldsInstallsAndUpgrades(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("ranged", "1.0.0", "1.1.0", "1.2.0", "2.0.0")
	n := shared.Tenant(t, v...)
	subscribeWith(n, "ranged", map[string]string{davit.AnnotationVersion: "1.0.0"})
	awaitHeld(n, v[0], finding.HeldByRange, v[3].Name())

	steer(n, "ranged", davit.AnnotationVersion, "<2.0.0")
	awaitHeld(n, v[2], finding.HeldByRange, "<2.0.0")

	// A range does not downgrade, and the move that it names does.
	steer(n, "ranged", davit.AnnotationVersion, "<1.2.0")
	n.AwaitBlocked("ranged", finding.VersionOutOfRange, "1.2.0->1.1.0")
	steer(n, "ranged", davit.AnnotationMove, "1.2.0->1.1.0")
	awaitHeld(n, v[1], finding.HeldByRange)
	n.WantCSVs(v[1].Name())
}

func TestMalformedAnnotationBlocks(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("misspelt", "1.0.0", "1.1.0")
	n := shared.Tenant(t, v...)
	mark := shared.Writes.Mark()
	subscribeWith(n, "misspelt", map[string]string{davit.AnnotationVersion: "one", davit.Prefix + "pasued": "true"})
	n.AwaitBlocked("misspelt", finding.InvalidAnnotation, davit.AnnotationVersion, `"one"`, "pasued")
	shared.Writes.WantPrevented(n, mark, "misspelt")

	steer(n, "misspelt", davit.AnnotationVersion, "1.0.0")
	steer(n, "misspelt", davit.Prefix+"pasued", "")
	awaitHeld(n, v[0], finding.HeldByRange)

	// A pin that breaks does not let go.
	steer(n, "misspelt", davit.AnnotationVersion, "=>1")
	rig.Want(n, "the installed CSV", n.AwaitBlocked("misspelt", finding.InvalidAnnotation).Status.InstalledCSV, v[0].Name())
	rig.Want(n, "plans", len(n.Plans()), 1)
}

func TestApprovalInAdvance(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("ahead", "1.0.0", "1.1.0", "2.0.0")
	n := shared.Tenant(t, v...)
	subscribeWith(n, "ahead", map[string]string{davit.AnnotationApprove: "<2.0.0"}, rig.Manual, rig.Starting(v[0].Name()))
	waiting := n.AwaitOffer("ahead", v[2].Name())
	n.WantCSVs(v[1].Name())

	steer(n, "ahead", davit.AnnotationApprove, "<=2.0.0")
	rig.Want(n, "the plan that ran", n.AwaitLatest("ahead", v[2].Name()).Status.InstallPlanRef.UID, waiting.UID)
}

func TestPauseHoldsUpgrades(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("resting", "1.0.0", "1.1.0")
	n := shared.Tenant(t, v...)
	subscribeWith(n, "resting", map[string]string{davit.AnnotationPaused: "true"}, rig.Starting(v[0].Name()))
	awaitHeld(n, v[0], finding.Paused)
	rig.Want(n, "plans", len(n.Plans()), 1)

	steer(n, "resting", davit.AnnotationPaused, "")
	n.AwaitLatest("resting", v[1].Name())
}

func TestKind05_DeadEnd(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("deadend", "1.0.0", "2.0.0", "3.0.0")
	v[2].EditCSV = func(c *csv) { c.Spec.Skips = []string{v[1].Name()} }
	n := shared.Tenant(t, v[0])
	n.Subscribe("deadend")
	n.AwaitLatest("deadend", v[0].Name())

	// Paused, so that it never sees 2.0.0 without 3.0.0.
	steer(n, "deadend", davit.AnnotationPaused, "true")
	awaitHeld(n, v[0], finding.Paused)
	shared.Publish(n, v[1], v[2])
	steer(n, "deadend", davit.AnnotationPaused, "")
	awaitHeld(n, v[0], finding.NoUpgradeEdge, v[2].Name(), "no upgrade edge", "--to 3.0.0 --move", "1.0.0->3.0.0")

	steer(n, "deadend", davit.AnnotationMove, "1.0.0->3.0.0")
	sub := n.AwaitLatest("deadend", v[2].Name())
	n.WantCSVs(v[2].Name())
	rig.Want(n, "held, with the move still there", rig.Is(sub, davit.ConditionUpgradeHeld), false)
}

func TestKind05_TwoHeads(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("forked", "1.0.0", "1.1.0", "1.2.0")
	n := shared.Namespace(t)
	n.Catalog, n.CatalogNamespace = "own", n.Name
	n.Group("own", n.Name)
	n.Publish(v[0])
	n.Subscribe("forked", rig.Channel("stable"))
	n.AwaitLatest("forked", v[0].Name())

	index := `{"schema": "olm.package", "name": "forked", "defaultChannel": "sound"}
{"schema": "olm.channel", "package": "forked", "name": "sound", "entries": [{"name": "forked.v1.0.0"}]}
{"schema": "olm.channel", "package": "forked", "name": "stable", "entries": [{"name": "forked.v1.0.0"},
 {"name": "forked.v1.1.0", "replaces": "forked.v1.0.0"}, {"name": "forked.v1.2.0", "replaces": "forked.v1.0.0"}]}`
	for _, o := range v {
		index += fmt.Sprintf(`{"schema": "olm.bundle", "package": "forked", "name": %q, "image": "registry.invalid/bundle",
 "properties": [{"type": "olm.package", "value": {"packageName": "forked", "version": %q}}]}`, o.Name(), o.Version)
	}
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, map[string][]byte{"index.json": []byte(index)})
	n.Upload(n.Catalog, dir)
	sub := n.AwaitBlocked("forked", finding.CatalogContentDropped, v[1].Name(), v[2].Name())
	rig.Want(n, "ready", rig.Is(sub, davit.ConditionReady), true)
}

func TestKind06_ClashOverAnAPI(t *testing.T) {
	t.Parallel()
	needed := fixture.Operator{Package: "clashneeded", Version: "1.0.0"}
	rival := fixture.Operator{Package: "clashrival", Version: "1.0.0"}
	rival.EditCSV = func(c *csv) { c.Spec.CustomResourceDefinitions = needed.CSV().Spec.CustomResourceDefinitions }
	rival.EditCRD = func(c *crd) { *c = *needed.CRD() }
	top := fixture.Operator{Package: "clashtop", Version: "1.0.0", Requires: map[string]string{needed.Package: ">=1.0.0"}}
	n := shared.Tenant(t, needed, rival, top)
	n.Subscribe(rival.Package)
	n.AwaitLatest(rival.Package, rival.Name())

	n.Subscribe(top.Package)
	n.AwaitCondition(top.Package, v1alpha1.SubscriptionResolutionFailed, "ConstraintsNotSatisfiable", top.Name(), needed.Name(), rival.Name(), needed.Group())
	n.WantCSVs(rival.Name())
	rig.Want(n, "plans", len(n.Plans()), 1)
}

func TestKind06_DependencyDoesNotFitTheGroup(t *testing.T) {
	t.Parallel()
	needed := fixture.Operator{Package: "misfitneeded", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.InstallModes = []v1alpha1.InstallMode{{Type: v1alpha1.InstallModeTypeAllNamespaces, Supported: true}}
	}}
	top := fixture.Operator{Package: "misfittop", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.CustomResourceDefinitions.Required = needed.CSV().Spec.CustomResourceDefinitions.Owned
	}}
	n := shared.Tenant(t, needed, top)
	mark := shared.Writes.Mark()
	n.Subscribe(top.Package)
	n.AwaitBlocked(top.Package, finding.UnsupportedInstallMode, top.Name(), "requires "+needed.Name(), "AllNamespaces")
	shared.Writes.WantPrevented(n, mark, "misfit")

	// A provider that serves the namespace from elsewhere meets the requirement.
	elsewhere := shared.Namespace(t)
	elsewhere.Group("all")
	elsewhere.Subscribe(needed.Package)
	n.AwaitLatest(top.Package, top.Name())
	var subs v1alpha1.SubscriptionList
	n.List(&subs)
	rig.Want(n, "Subscriptions", len(subs.Items), 1)
}
