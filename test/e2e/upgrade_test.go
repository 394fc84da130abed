package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/test/rig"
)

// storedBundle returns the key of the first Secret that holds a plan's first bundle.
func storedBundle(n *rig.Namespace, ip *installPlan) client.ObjectKey {
	n.Helper()
	p, invalid := plan.Read(ip)
	if invalid != nil {
		n.Fatal(invalid)
	}
	return client.ObjectKey{Namespace: rig.Global, Name: store.ChunkName(p.Items[0].Digest, 0)}
}

func awaitCollected(n *rig.Namespace, key client.ObjectKey) {
	n.Helper()
	rig.AwaitGone[corev1.Secret](&rig.Namespace{TB: n.TB, Client: n.Client, Name: key.Namespace}, key.Name)
}

func TestUpgradeGoesHopByHop(t *testing.T) {
	t.Parallel()
	versions := chain("hops", "1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0", "1.6.0")
	n := shared.Tenant(t, versions[0])
	n.Subscribe("hops")
	n.AwaitLatest("hops", versions[0].Name())
	first, deployment := storedBundle(n, &n.Plans()[0]), rig.Get[appsv1.Deployment](n, "hops")

	shared.Publish(n, versions[1:]...)
	n.AwaitLatest("hops", "hops.v1.6.0")
	n.WantCSVs("hops.v1.6.0")
	var kept []string
	for _, ip := range n.Plans() {
		kept = append(kept, fmt.Sprint(ip.Spec.Generation, ip.Spec.ClusterServiceVersionNames))
	}
	want(t, "the plans kept", kept, []string{"3 [hops.v1.2.0]", "4 [hops.v1.3.0]", "5 [hops.v1.4.0]", "6 [hops.v1.5.0]", "7 [hops.v1.6.0]"})
	want(t, "the Deployment is taken over in place", rig.Get[appsv1.Deployment](n, "hops").UID, deployment.UID)
	awaitCollected(n, first)

	// The record outlives the Subscription and its plans, and goes with the namespace.
	last := storedBundle(n, &n.Plans()[4])
	n.Delete(&subscription{ObjectMeta: n.Meta("hops")})
	sandboxtest.Eventually(t, "the plans to go", func() error {
		if plans := n.Plans(); len(plans) > 0 {
			return fmt.Errorf("%d are left", len(plans))
		}
		return nil
	})
	s := &store.Store{Namespace: rig.Global, Cached: n.Client, Direct: n.Client}
	record, err := s.Record(t.Context(), n.Name, "hops")
	n.Must(err)
	want(t, "revisions", fmt.Sprint(len(record.Revisions), " ", record.Latest().Number, " ", record.Latest().CSV), "5 7 hops.v1.6.0")
	content, err := s.Get(t.Context(), record.Revisions[0].Digest)
	n.Must(err)
	want(t, "the oldest stored bundle", content.Bundle.CSV.Name, "hops.v1.2.0")
	n.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
	awaitCollected(n, last)
}

func TestUpgradeReplacesObjectsAndPermissions(t *testing.T) {
	t.Parallel()
	v := chain("changes", "1.0.0", "2.0.0")
	v[0].EditCSV = needsNodes
	v[0].Manifests = map[string]string{"a.yaml": configMap("kept", "1"), "b.yaml": configMap("old", "1")}
	v[1].Manifests = map[string]string{"a.yaml": configMap("kept", "2"), "b.yaml": configMap("new", "2")}
	v[1].Replaces = ""
	v[1].EditCSV = func(c *csv) {
		c.Annotations = map[string]string{"olm.skipRange": "<2.0.0"}
		c.Spec.Replaces = "changes.v1.9.0"
		c.Spec.Skips = []string{"changes.v1.0.0"}
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Name = "renamed"
	}
	n := shared.Tenant(t, v[0])
	n.Subscribe("changes")
	n.AwaitLatest("changes", v[0].Name())
	rig.Edit(n, "kept", func(cm *corev1.ConfigMap) { cm.Data["mine"] = "yes" })

	shared.Publish(n, v[1])
	n.AwaitLatest("changes", v[1].Name())
	want(t, "spec.replaces", rig.Get[csv](n, v[1].Name()).Spec.Replaces, v[0].Name())
	rig.AwaitGone[corev1.ConfigMap](n, "old")
	rig.AwaitGone[appsv1.Deployment](n, "changes")
	want(t, "data", rig.Get[corev1.ConfigMap](n, "kept").Data, map[string]string{"key": "2", "mine": "yes"})
	rig.Await(n, "changes", func(sa *corev1.ServiceAccount) bool { return len(owners(sa)) == 1 && owners(sa)[0] == v[1].Name() })
	awaitAccess(n, "changes", false, listNodes)
	awaitAccess(n, "changes", true, listWidgets(v[1], n.Name))
}

func TestDependantWaitsForItsProvidersHops(t *testing.T) {
	t.Parallel()
	db := chain("hopping-db", "1.0.0", "2.0.0", "3.0.0", "4.0.0")
	app := fixture.Operator{Package: "hopping-app", Version: "1.0.0", Requires: map[string]string{"hopping-db": ">=4.0.0"}}
	n := shared.Tenant(t, append(db, app)...)
	n.Subscribe("hopping-db", rig.Starting(db[0].Name()))
	n.Subscribe("hopping-app")
	rig.Await(n, "hopping-app", func(sub *subscription) bool {
		if rig.Is(sub, davit.ConditionBlocked) {
			t.Fatalf("blocked on the way: %s", sub.Status.GetCondition(davit.ConditionBlocked).Message)
		}
		return rig.Is(sub, davit.ConditionReady)
	})
	n.AwaitLatest("hopping-db", db[3].Name())
}

func TestRefusedUpgradeStopsOnlyItself(t *testing.T) {
	t.Parallel()
	db := chain("refused-db", "1.0.0", "2.0.0")
	db[1].EditCSV = func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }
	app := fixture.Operator{Package: "refused-app", Version: "1.0.0", Requires: map[string]string{"refused-db": ">=1.0.0"}}
	n := shared.Tenant(t, db[0], db[1], app)
	n.Subscribe("refused-db", rig.Starting(db[0].Name()))
	sub := n.AwaitBlocked("refused-db", finding.KubernetesTooOld, db[1].Name(), "9.0.0")
	want(t, "the old version runs on", rig.Is(sub, davit.ConditionReady), true)
	n.Subscribe("refused-app")
	n.AwaitLatest("refused-app", app.Name())
	n.WantCSVs(app.Name(), db[0].Name())
}

func TestDeletingTheNewCSVRevivesTheOld(t *testing.T) {
	t.Parallel()
	v := chain("revived", "1.0.0", "2.0.0")
	v[1].Image = "registry.invalid/revived:missing"
	n := shared.Tenant(t, v...)
	n.Subscribe("revived", rig.Starting(v[0].Name()))
	n.AwaitBlocked("revived", finding.PodImageUnavailable, v[1].Image)
	n.AwaitPhase(v[0].Name(), v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced)

	n.Delete(&csv{ObjectMeta: n.Meta(v[1].Name())})
	n.AwaitSucceeded(v[0].Name())
	n.AwaitBlocked("revived", finding.CSVDeleted, v[1].Name())
	want(t, "image", rig.Get[appsv1.Deployment](n, "revived").Spec.Template.Spec.Containers[0].Image, "registry.invalid/revived:v1.0.0")
}

func widget(n *rig.Namespace, o fixture.Operator, name, size string) *unstructured.Unstructured {
	w := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o.Group() + "/v1", "kind": "Widget", "spec": map[string]any{"size": size}}}
	w.SetNamespace(n.Name)
	w.SetName(name)
	return w
}

func sizePattern(pattern string) func(*crd) {
	return func(c *crd) {
		size := c.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["size"]
		size.Pattern = pattern
		c.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["size"] = size
	}
}

func TestSchemaThatRejectsStoredObjectsIsRefused(t *testing.T) {
	t.Parallel()
	v := chain("schema", "1.0.0", "2.0.0")
	v[1].EditCRD = sizePattern("^[0-9]+$")
	n := shared.Tenant(t, v...)
	n.Subscribe("schema", rig.Manual, rig.Starting(v[0].Name()))
	n.Approve(n.AwaitOffer("schema", v[0].Name()))
	offer := n.AwaitOffer("schema", v[1].Name())

	// These appear after the plan was offered, so only its second check can see them.
	elsewhere := shared.Namespace(t)
	bad, hidden := widget(n, v[0], "bad", "private-value"), widget(elsewhere, v[0], "hidden", "large")
	n.Create(widget(n, v[0], "good", "1"))
	n.Create(bad)
	n.Create(hidden)
	n.Approve(offer)
	sub := n.AwaitBlocked("schema", finding.StoredObjectsInvalid, "rejects 2", n.Name+"/bad", "spec.size")
	for _, secret := range []string{"private-value", "hidden", elsewhere.Name} {
		if message := sub.Status.GetCondition(davit.ConditionBlocked).Message; strings.Contains(message, secret) {
			t.Errorf("the message gives away %q: %s", secret, message)
		}
	}
	n.WantCSVs(v[0].Name())

	// The approval holds once the cause is gone.
	n.Delete(bad)
	n.Delete(hidden)
	n.AwaitLatest("schema", v[1].Name())
}

func TestDroppingAStoredVersionIsRefused(t *testing.T) {
	t.Parallel()
	v := chain("versions", "1.0.0", "2.0.0", "3.0.0")
	ownV2 := func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = "v2" }
	v[1].EditCSV, v[2].EditCSV = ownV2, ownV2
	v[1].EditCRD = func(c *crd) {
		c.Spec.Versions = append(c.Spec.Versions, c.Spec.Versions[0])
		c.Spec.Versions[0].Storage, c.Spec.Versions[1].Name = false, "v2"
	}
	v[2].EditCRD = func(c *crd) { c.Spec.Versions[0].Name = "v2" }
	n := shared.Tenant(t, v...)
	n.Subscribe("versions", rig.Starting(v[0].Name()))
	sub := n.AwaitBlocked("versions", finding.StoredVersionRemoved, "risk of data loss", "v1")
	want(t, "installed", sub.Status.InstalledCSV, v[1].Name())

	live := rig.Get[crd](n, v[0].CRD().Name)
	live.Status.StoredVersions = []string{"v2"}
	n.Must(n.Client.Status().Update(t.Context(), live))
	n.AwaitLatest("versions", v[2].Name())
}

func TestSharedCRDIsNeverNarrowed(t *testing.T) {
	t.Parallel()
	v := chain("common", "1.0.0", "2.0.0")
	v[0].EditCRD = sizePattern("^small$")
	newer := shared.Tenant(t, v...)
	newer.Subscribe("common")
	newer.AwaitLatest("common", v[1].Name())

	older := shared.Tenant(t)
	older.Subscribe("common", rig.Manual, rig.Starting(v[0].Name()))
	offer := older.AwaitOffer("common", v[0].Name())
	older.Approve(offer)
	older.AwaitSucceeded(v[0].Name())
	live := rig.Get[crd](older, v[0].CRD().Name)
	want(t, "pattern", live.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["size"].Pattern, "")
	want(t, "CSVs that it is annotated for", len(render.Alongside(live)), 2)
	warning := rig.Get[installPlan](older, offer.Name).Status.GetCondition("Warnings")
	want(t, "the warning names the owner", strings.Contains(warning.Message, newer.Name+"/"+v[1].Name()), true)
}
