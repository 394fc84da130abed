package addons

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/test/rig"
)

type crd = apiextensionsv1.CustomResourceDefinition

func TestOwnNamespaceAndCRD(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	namespace, name := "{apiVersion: v1, kind: Namespace, metadata: {name: NAME-own}}", u.own("widgets.NAME.example.com")
	small := widgets("type: integer, maximum: 5")

	u.apply(1, []string{
		widget("NAME-own", 9), small, namespace, settings("bad_name", "", "namespace: NAME-own"), settings("typed", "count: 3", "namespace: NAME-own"),
		settings("lost", "", "namespace: NAME-absent"), "{apiVersion: absent.example.com/v1, kind: Gadget, metadata: {name: one}}",
	}, "Widget NAME-own/one", "spec.size", "ConfigMap NAME-own/bad_name", "ConfigMap NAME-own/typed", "create the namespace NAME-absent", "Gadget one, and the cluster does not serve")
	wantAbsent[crd](u.Namespace, name)

	u.apply(0, []string{widget("NAME-own", 4), small, namespace}, "is ready")
	u.apply(1, []string{widget("NAME-own", 2), widgets("type: integer, maximum: 3"), namespace}, "rejects 1 of its objects")
	u.apply(1, []string{strings.Replace(small, "name: v1", "name: v2", 1), namespace}, "drops v1", "risk of data loss")

	// Even when asked, what holds an object of the set stays.
	u.run(0, widget("NAME-own", 4), "addon apply NAME - --prune All", "Namespace NAME-own stays")
	u.run(0, settings("only", ""), "addon apply NAME - --prune Safe", "- Widget NAME-own/one", "widgets.NAME.example.com stays")
	x := u.await("NAME", davit.AddonReady)
	u.wantState(x, "Namespace NAME-own", davit.ObjectKept)
	u.wantState(x, "CustomResourceDefinition "+name, davit.ObjectKept)

	u.run(0, "", "addon remove NAME --delete-data")
	wantAbsent[crd](u.Namespace, name)
	wantAbsent[corev1.Namespace](u.Namespace, u.own("NAME-own"))
	var stored corev1.SecretList
	if u.in(rig.Global).List(&stored, client.MatchingLabels{addon.LabelContentOf: u.Name}); len(stored.Items) > 0 {
		t.Errorf("%d Secrets are left", len(stored.Items))
	}
}

func TestPruningWaitsForHealth(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	claim := "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"
	u.run(0, server("web", "1")+"\n---\n"+settings("old", "")+"\n---\n"+claim, "addon apply NAME - -n NAME --no-wait")
	u.await("NAME", davit.AddonProgressing, "waits for 1 object", "PersistentVolumeClaim NAME/data")
	bound := rig.Get[corev1.PersistentVolumeClaim](u.Namespace, "data")
	bound.Status.Phase = corev1.ClaimBound
	u.Must(u.Client.Status().Update(t.Context(), bound))
	u.run(0, "", "wait addon/NAME", "is ready at revision 1")

	u.apply(1, []string{server("web", "missing")}, "cannot pull the image registry.invalid/web:missing", "davit rollback addon/NAME")
	x := u.await("NAME", davit.AddonFailed)
	if s := x.Status; s.RequestedRevision != 2 || s.CompletedRevision != 1 {
		t.Errorf("the status is %+v", s)
	}
	u.wantState(x, "ConfigMap NAME/old", davit.ObjectPruning)
	rig.Get[configMap](u.Namespace, "old")
	u.run(1, "", "explain NAME", "[PodImageUnavailable]", "once the rest is healthy")
	u.run(0, "", "addon list", "Failed")
	u.run(0, "", "rollback addon/NAME", "is ready at revision 3")

	// A selector cannot change, so the Deployment makes way.
	u.apply(0, []string{strings.ReplaceAll(server("web", "2"), "app: web", "tier: web")}, "deleted and created anew", "PersistentVolumeClaim NAME/data stays")
	wantAbsent[configMap](u.Namespace, "old")
	u.run(0, "", "addon remove NAME")
	wantAbsent[deployment](u.Namespace, "web")
	if rig.Get[corev1.PersistentVolumeClaim](u.Namespace, "data").DeletionTimestamp != nil {
		t.Error("the claim is being deleted")
	}
}

func TestHealingAndPausing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	secret := func(password string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {password: " + password + "}}"
	}
	has := func(key, value string) func(*configMap) bool {
		return func(c *configMap) bool { return c.Data[key] == value }
	}
	u.apply(0, []string{settings("a", "ours: one, dropped: soon"), secret("hunter2")})
	rig.Edit(u.Namespace, "a", func(c *configMap) { c.Data["ours"], c.Data["theirs"] = "edited", "kept" })
	rig.Await(u.Namespace, "a", has("ours", "one"))
	rig.Edit(u.Namespace, "keys", func(s *corev1.Secret) { s.Data = nil })
	rig.Await(u.Namespace, "keys", func(s *corev1.Secret) bool { return string(s.Data["password"]) == "hunter2" })

	out := u.apply(0, []string{settings("a", "ours: two"), secret("hunter3")}, `data.password: "(hidden)" -> "(hidden, changed)"`, "- data.dropped")
	out += u.run(0, strings.Replace(secret("hunter4"), "stringData", "stringdata", 1), "plan addon/NAME -", `has no field "stringdata"`)
	if strings.Contains(out, "hunter") || strings.Contains(out, "aHVudGVy") {
		t.Errorf("the plan shows a password:\n%s", out)
	}
	if got := fmt.Sprint(rig.Get[configMap](u.Namespace, "a").Data); got != "map[ours:two theirs:kept]" {
		t.Errorf("the data is %s", got)
	}

	// While a revision is refused, the one before is still cared for.
	u.submit("NAME", settings("bad_name", ""))
	u.await("NAME", davit.AddonBlocked, "bad_name")
	u.Delete(rig.Get[configMap](u.Namespace, "a"))
	rig.Await(u.Namespace, "a", has("ours", "two"))
	u.run(0, "", "rollback addon/NAME", "is ready at revision 4")

	u.run(0, "", "addon pause NAME", "is paused")
	u.Delete(rig.Get[configMap](u.Namespace, "a"))
	u.await("NAME", davit.AddonPaused, "ConfigMap NAME/a")
	u.apply(0, []string{settings("a", "ours: three")}, "is paused")
	u.run(1, "", "wait addon/NAME", "davit addon resume NAME")
	wantAbsent[configMap](u.Namespace, "a")
	u.run(0, "", "addon resume NAME", "is ready at revision 5")

	for range 12 {
		rig.Await(u.Namespace, "a", has("ours", "three"))
		rig.Edit(u.Namespace, "a", func(c *configMap) { c.Data["ours"] = "contested" })
		if x := rig.Await(u.Namespace, u.Name, func(x *davit.Addon) bool {
			return x.Status.State == davit.AddonFailed || has("ours", "three")(rig.Get[configMap](u.Namespace, "a"))
		}); x.Status.State == davit.AddonFailed {
			break
		}
	}
	u.await("NAME", davit.AddonFailed, "each time it is restored")
	u.run(0, "", "addon remove NAME --keep-objects")
	rig.Get[configMap](u.Namespace, "a")
}

func TestWriteModes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Create(&configMap{ObjectMeta: u.Meta("present"), Data: map[string]string{"theirs": "x"}})
	revision := func(data string) []string {
		return []string{
			settings("once", data, mode(davit.WriteCreateOnly)), settings("ensured", data, "labels: {addonmanager.kubernetes.io/mode: EnsureExists}"),
			settings("reconciled", data, "labels: {addonmanager.kubernetes.io/mode: Reconcile}"),
			settings("present", data, mode(davit.WriteUpdateOnly)), settings("absent", data, mode(davit.WriteUpdateOnly)),
			settings("whole", data, mode(davit.WriteReplace)), settings("anew", data, mode(davit.WriteRecreate)),
		}
	}
	u.apply(0, revision("v: a"))
	u.wantState(u.await("NAME", davit.AddonReady), "ConfigMap NAME/absent", davit.ObjectSkipped)
	rig.Edit(u.Namespace, "whole", func(c *configMap) { c.Data["theirs"] = "x" })
	first := rig.Get[configMap](u.Namespace, "anew").UID

	u.apply(0, revision("v: b"), "- data.theirs")
	for name, want := range map[string]string{"once": "v:a", "ensured": "v:a", "reconciled": "v:b", "present": "theirs:x v:b", "whole": "v:b", "anew": "v:b"} {
		if got := fmt.Sprint(rig.Get[configMap](u.Namespace, name).Data); got != "map["+want+"]" {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
	wantAbsent[configMap](u.Namespace, "absent")
	if rig.Get[configMap](u.Namespace, "anew").UID == first {
		t.Error("anew was not recreated")
	}
	u.Delete(rig.Get[configMap](u.Namespace, "ensured"))
	rig.Await[configMap](u.Namespace, "ensured", nil)

	u.apply(0, []string{strings.Replace(settings("other", ""), " data:", " dat:", 1)}, `has no field "dat"`)
	for _, name := range []string{"once", "ensured", "present"} {
		rig.Get[configMap](u.Namespace, name)
	}
	wantAbsent[configMap](u.Namespace, "reconciled")
}

func TestJobGatesWhatFollows(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	revision := func(tag string) []string {
		return []string{`{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {davit.dev/gate: "true"}}, spec: {backoffLimit: 0, ttlSecondsAfterFinished: 0,
  template: {spec: {restartPolicy: Never, serviceAccountName: migrate, containers: [{name: main, image: "registry.invalid/migrate:` + tag + `"}]}}}}`,
			settings("after", "tag: t"+tag), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: migrate}}"}
	}
	u.apply(1, revision("crash"), "Job NAME/migrate", "Job Failed")
	u.wantState(u.await("NAME", davit.AddonFailed), "ConfigMap NAME/after", davit.ObjectWaiting)
	wantAbsent[configMap](u.Namespace, "after")
	if rig.Get[batchv1.Job](u.Namespace, "migrate").Spec.TTLSecondsAfterFinished != nil {
		t.Error("the failed Job would be deleted, and run again")
	}
	u.apply(0, revision("1"))
	rig.Await(u.Namespace, "migrate", func(j *batchv1.Job) bool { return ptr.Deref(j.Spec.TTLSecondsAfterFinished, 0) == 300 })

	u.submit("NAME", strings.Join(revision("crash"), "\n---\n"))
	u.await("NAME", davit.AddonFailed, "Job NAME/migrate")
	u.run(0, "", "rollback addon/NAME", "- Job NAME/migrate", "+ Job NAME/migrate")
	if again := rig.Get[batchv1.Job](u.Namespace, "migrate"); again.Status.Succeeded != 1 {
		t.Errorf("after the rollback, the Job has the status %+v", again.Status)
	}

	// A Job that has run is not run again, as after its time to live.
	u.Must(u.Client.Delete(t.Context(), rig.Get[batchv1.Job](u.Namespace, "migrate"), client.PropagationPolicy("Background")))
	u.apply(0, append(revision("1"), settings("more", "")))
	wantAbsent[batchv1.Job](u.Namespace, "migrate")
}

// It restarts the manager, and so runs before the parallel tests do.
func TestSettledAddonSeesNoWrites(t *testing.T) {
	u := newUser(t)
	set := []string{
		server("web", "1"), widgets("type: integer"), widget("NAME", 1), settings("whole", "a: b", mode(davit.WriteReplace)),
		settings("a", ""), settings("b", ""), settings("c", ""), settings("d", ""),
		"{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}",
		"{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {a: b}}",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NAME}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`,
	}
	u.apply(0, set)
	rig.Edit(u.Namespace, "web", func(d *deployment) { d.Spec.Replicas = new(int32(2)) })
	rig.Await(u.Namespace, "web", func(d *deployment) bool { return d.Status.AvailableReplicas == 2 })
	u.await("NAME", davit.AddonReady)
	u.Must(shared.StopManager())

	// The one write that this asks for shows that the new manager has looked at all.
	u.Delete(rig.Get[configMap](u.Namespace, "d"))
	mark, dryRuns := shared.Writes.Mark(), len(shared.Writes.DryRuns(u.Name))
	shared.StartManager()
	rig.Await[configMap](u.Namespace, "d", nil)
	newUser(t).run(0, "", "plan addon/"+u.Name, "nothing to write", "11 objects unchanged")
	got := strings.Join(shared.Writes.Mentioning(mark, u.Name), "\n")
	if got = strings.TrimSuffix(got, u.own("\nPATCH /apis/davit.dev/v1alpha1/addons/NAME/status")); got != u.own("PATCH /api/v1/namespaces/NAME/configmaps/d") || len(shared.Writes.DryRuns(u.Name)) > dryRuns {
		t.Errorf("the manager wrote:\n%s\nand tried %v", got, shared.Writes.DryRuns(u.Name)[dryRuns:])
	}
	if d := rig.Get[deployment](u.Namespace, "web"); *d.Spec.Replicas != 2 || len(d.OwnerReferences) > 0 {
		t.Errorf("the Deployment has %d replicas and the owners %v", *d.Spec.Replicas, d.OwnerReferences)
	}

	// Nor does removing davit, down to its CRD, take the objects along.
	u.Delete(rig.Get[crd](u.Namespace, "addons.davit.dev"))
	rig.AwaitGone[crd](u.Namespace, "addons.davit.dev")
	u.Must(shared.StopManager())
	shared.StartManager()
	newUser(t)
	u.apply(0, set, "is ready at revision 1")
	if rig.Get[deployment](u.Namespace, "web").Status.AvailableReplicas != 2 {
		t.Error("the Deployment is not the one from before")
	}
}

func TestRepairByHandCompletesNoRevision(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("NAME", server("web", "missing"))
	u.await("NAME", davit.AddonFailed)
	u.run(0, "", "addon pause NAME")
	rig.Edit(u.Namespace, "web", func(d *deployment) { d.Spec.Template.Spec.Containers[0].Image = "registry.invalid/web:1" })
	if s := u.await("NAME", davit.AddonPaused, "differ from revision 1").Status; s.CompletedRevision != 0 || s.History[0].Completed {
		t.Errorf("the status is %+v", s)
	}
}

func TestPartOfAWorkload(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	theirs := &deployment{}
	u.Must(yaml.Unmarshal([]byte(server("web", "1")), theirs))
	theirs.Namespace = u.Name
	u.Create(theirs)
	u.apply(0, []string{"{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, " + mode(davit.WriteUpdateOnly) + "}, spec: {replicas: 2}}"}, "spec.replicas: 1 -> 2")
	rig.Want(u.Namespace, "the replicas", *rig.Get[deployment](u.Namespace, "web").Spec.Replicas, 2)
}

func TestDeletedWhilePaused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.apply(0, []string{settings("a", "")})
	u.run(0, "", "addon pause NAME")
	u.run(0, "", "wait addon/NAME", "is paused")
	u.Delete(rig.Get[davit.Addon](u.Namespace, u.Name))
	u.await("NAME", davit.AddonPaused, "is not deleted while")
	u.run(1, "", "explain addon/NAME", "is being removed, but is paused")
	u.run(0, "", "addon resume NAME", "Add-on NAME is removed.")
	wantAbsent[configMap](u.Namespace, "a")
}

func TestWaitFollowsAllAtOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.submit("NAME-slow", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	u.submit("NAME-bad", settings("bad_name", ""))
	if out := u.run(1, "", "wait addon/NAME-slow addon/NAME-bad", "Addon NAME-bad", "bad_name"); strings.Contains(out, "while waiting") {
		t.Errorf("it timed out:\n%s", out)
	}
}
