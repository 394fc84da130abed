package failures

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/test/rig"
)

// recordOf returns the record of a package with its Secret, or an empty one and nil.
func recordOf(n *rig.Namespace, pkg string) (*store.Record, *corev1.Secret) {
	n.Helper()
	var secrets corev1.SecretList
	n.Must(n.Client.List(n.Context(), &secrets, client.InNamespace(rig.Global), client.MatchingLabels{davit.Prefix + "namespace": n.Name}))
	for i := range secrets.Items {
		var record store.Record
		if n.Must(json.Unmarshal(secrets.Items[i].Data["record"], &record)); record.Package == pkg {
			return &record, &secrets.Items[i]
		}
	}
	return &store.Record{}, nil
}

func awaitRevisions(n *rig.Namespace, pkg string, want ...string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the record of "+pkg, func() error {
		var got []string
		record, _ := recordOf(n, pkg)
		for _, revision := range record.Revisions {
			got = append(got, string(revision.Action)+" "+revision.Version)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("it has %q, want %q", got, want)
		}
		return nil
	})
}

func podUIDs(n *rig.Namespace) []types.UID {
	n.Helper()
	var pods corev1.PodList
	n.List(&pods)
	var uids []types.UID
	for _, pod := range pods.Items {
		uids = append(uids, pod.UID)
	}
	return uids
}

func awaitWithout(n *rig.Namespace, name string, condition v1alpha1.SubscriptionConditionType) {
	n.Helper()
	rig.Await(n, name, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionReady) && !rig.Is(sub, condition) })
}

func TestKind01_NewSubscriptionAdoptsALeftoverCSV(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("leftover", "1.0.0", "1.1.0")
	n := shared.Tenant(t, v[0])
	n.Subscribe("leftover")
	n.Delete(n.AwaitLatest("leftover", v[0].Name()))
	pods := podUIDs(n)
	n.Subscribe("leftover")
	sub := n.AwaitLatest("leftover", v[0].Name())

	// A status write that was missed has the same effect.
	n.Must(n.Client.Status().Patch(n.Context(), sub, client.RawPatch(types.MergePatchType, []byte(`{"status": {"installedCSV": null, "currentCSV": null, "installPlanRef": null}}`))))
	n.AwaitLatest("leftover", v[0].Name())
	rig.Want(n, "the Deployment's generation", rig.Get[appsv1.Deployment](n, "leftover").Generation, 1)
	rig.Want(n, "pods", podUIDs(n), pods)

	twin := &subscription{ObjectMeta: n.Meta("a-twin"), Spec: sub.Spec}
	n.Create(twin)
	n.AwaitBlocked(twin.Name, finding.DuplicateSubscription, n.Name+"/leftover")
	shared.Publish(n, v[1])
	n.AwaitLatest("leftover", v[1].Name())
	awaitRevisions(n, "leftover", "Install 1.0.0", "Upgrade 1.1.0")
}

// The role has a name that davit would not give it, as OLM's have.
func TestKind01_AdoptedOperatorIsRecordedAsItRunsAndHealed(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "foundling", Version: "1.0.0", Manifests: map[string]string{
		"kept.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}, data: {from: bundle}}",
		"never.yaml": "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: never}, " +
			"roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: ServiceAccount, name: foundling}]}",
	}}
	n := shared.Tenant(t, o)
	kept := &corev1.ConfigMap{ObjectMeta: n.Meta("kept")}
	kept.Labels = map[string]string{render.LabelManaged: "true"}
	n.Create(kept)
	n.ByHand(o)
	n.AwaitSucceeded(o.Name())
	pods := podUIDs(n)

	n.Subscribe(o.Package)
	awaitRevisions(n, o.Package, "Adopt 1.0.0")
	awaitEvent(n, o.Package, heal.ReasonAdopted, o.Name())
	rig.Want(n, "CannotHeal", rig.Is(n.AwaitLatest(o.Package, o.Name()), davit.ConditionCannotHeal), false)
	wantRestored[corev1.ConfigMap](n, o, "kept")
	rig.Want(n, "roles that adoption made", len(generated[rbacv1.RoleList](n)), 0)

	wantRestored[corev1.ServiceAccount](n, o, o.Package)
	n.Delete(&rbacv1.RoleBinding{ObjectMeta: n.Meta("by-hand-" + o.Name() + "-" + o.Package)})
	awaitEvent(n, o.Name(), heal.ReasonRestored, "RoleBinding "+n.Name+"/"+o.Name())
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "pods", podUIDs(n), pods)
	rig.Want(n, "writes of what was never there", shared.Writes.Mentioning(0, n.Name+"/rolebindings/never"), []string{})
}

func TestKind01_RecordComesBeforeTheFirstUpgrade(t *testing.T) {
	t.Parallel()
	for pkg, from := range map[string]int{"listed-heir": 0, "dropped-heir": 1} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			v := fixture.Chain(pkg, "1.0.0", "2.0.0")
			n := shared.Tenant(t, v[from:]...)
			v[0].Image = "registry.invalid/" + pkg + ":patched"
			n.ByHand(v[0])
			n.AwaitSucceeded(v[0].Name())
			n.Subscribe(pkg)
			n.AwaitLatest(pkg, v[1].Name())
			awaitRevisions(n, pkg, "Adopt 1.0.0", "Upgrade 2.0.0")
			rig.Want(n, "plans", len(n.Plans()), 1)

			// What comes back is what ran, and not what the catalog has.
			steer(n, pkg, davit.AnnotationMove, "2.0.0->1.0.0")
			awaitRevisions(n, pkg, "Adopt 1.0.0", "Upgrade 2.0.0", "Rollback 1.0.0")
			n.AwaitSucceeded(v[0].Name())
			rig.Want(n, "the image", rig.Get[appsv1.Deployment](n, pkg).Spec.Template.Spec.Containers[0].Image, v[0].Image)
		})
	}
}

func TestKind01_RecordIsCompletedOnceTheCatalogHasTheBundle(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "uncatalogued", Version: "1.0.0"}
	n := shared.Tenant(t)
	n.ByHand(o)
	n.Subscribe(o.Package, rig.Starting(o.Name()))
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.PartialRecord), o.Name())
	wantRestored[corev1.ServiceAccount](n, o, o.Package)

	shared.Publish(n, o)
	awaitRevisions(n, o.Package, "Adopt 1.0.0", "Adopt 1.0.0")
	awaitWithout(n, o.Package, davit.ConditionCannotHeal)
}

func TestKind01_AdoptionGrantsNothing(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "pretender", Version: "1.0.0", EditCSV: listsNodes}
	n := shared.Tenant(t, o)
	mark := shared.Writes.Mark()
	made := n.ByHand(o) // That gives it no cluster role.
	n.Subscribe(o.Package)
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.NoRecord), "has not started")
	n.AwaitBlocked(o.Package, finding.RequirementsNotMet, "nodes", "no record")
	awaitRevisions(n, o.Package)

	// Nor does it get the rights of the catalog's bundle by asking for less.
	rig.Edit(n, made.Name, func(c *csv) { c.Spec.InstallStrategy.StrategySpec.ClusterPermissions = nil })
	awaitRevisions(n, o.Package, "Adopt 1.0.0")
	rig.Edit(n, made.Name, listsNodes)
	n.AwaitBlocked(o.Package, finding.RequirementsNotMet, "nodes")
	wantRestored[corev1.ServiceAccount](n, o, o.Package)
	rig.Want(n, "writes of cluster roles", shared.Writes.Mentioning(mark, "/clusterroles/"+o.Name(), "/clusterrolebindings/"+o.Name()), []string{})
}

func TestKind01_DoubtfulMatchIsNamed(t *testing.T) {
	t.Parallel()
	for pkg, tc := range map[string]struct {
		// byHand are versions that run. The catalog has 1.0.0 and 2.0.0.
		byHand []string
		edit   func(*csv)
		says   string
	}{
		"doubt-twins":    {byHand: []string{"1.0.0", "2.0.0"}, says: "but so is doubt-twins.v2.0.0"},
		"doubt-stranger": {byHand: []string{"0.5.0"}, says: "the catalog does not know it"},
		"doubt-version":  {byHand: []string{"2.0.0"}, edit: func(c *csv) { c.Spec.Version.Patch = 7 }, says: "has the version 2.0.7, but the catalog's bundle of that name has 2.0.0"},
	} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			n := shared.Tenant(t, fixture.Chain(pkg, "1.0.0", "2.0.0")...)
			var last string
			for _, version := range tc.byHand {
				last = n.ByHand(fixture.Operator{Package: pkg, Version: version, EditCSV: tc.edit}).Name
			}
			n.Subscribe(pkg, rig.Manual)
			sub := n.AwaitBlocked(pkg, finding.AdoptionDoubtful, tc.says, "spec.startingCSV")
			rig.Want(n, "installedCSV", sub.Status.InstalledCSV, "")
			rig.Want(n, "plans", len(n.Plans()), 0)

			rig.Edit(n, pkg, func(sub *subscription) { sub.Spec.StartingCSV = last })
			rig.Await(n, pkg, func(sub *subscription) bool {
				return sub.Status.InstalledCSV == last && sub.Status.GetCondition(davit.ConditionBlocked).Reason != string(finding.AdoptionDoubtful)
			})
		})
	}
}
