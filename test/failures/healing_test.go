package failures

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

func listsNodes(c *csv) {
	strategy := &c.Spec.InstallStrategy.StrategySpec
	strategy.ClusterPermissions = []v1alpha1.StrategyDeploymentPermissions{{
		ServiceAccountName: strategy.Permissions[0].ServiceAccountName,
		Rules:              []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}}},
	}}
}

const bundledMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {from: bundle}}"

// awaitEvent waits for one about the named object of the namespace.
func awaitEvent(n *rig.Namespace, about, reason, fragment string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the Event "+reason+" with "+fragment, func() error {
		var events corev1.EventList
		n.List(&events, client.MatchingFields{"involvedObject.name": about, "reason": reason})
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, fragment) }) {
			return fmt.Errorf("there are %d others", len(events.Items))
		}
		return nil
	})
}

// generated returns the names of the roles or bindings that davit made for the namespace's CSVs.
func generated[L any, P interface {
	*L
	client.ObjectList
}](n *rig.Namespace) []string {
	n.Helper()
	kind, err := n.Client.GroupVersionKindFor(P(new(L)))
	n.Must(err)
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind)
	n.Must(n.Client.List(n.Context(), list, client.MatchingLabels{render.LabelOwnerNamespace: n.Name}, client.HasLabels{render.LabelPermissionsHash}))
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

// wantRestored deletes an object of o, and returns it once it is back and that has been told.
func wantRestored[T any, P rig.Object[T]](n *rig.Namespace, o fixture.Operator, name string) P {
	n.Helper()
	old := rig.Get[T, P](n, name)
	kind, err := n.Client.GroupVersionKindFor(old)
	n.Must(err)
	n.Delete(old)
	back := rig.Await(n, name, func(live P) bool { return live.GetUID() != old.GetUID() })
	awaitEvent(n, o.Name(), heal.ReasonRestored, finding.Ref(kind.Kind, old.GetNamespace(), name))
	return back
}

// runningTenant returns a tenant in which o runs.
func runningTenant(tb testing.TB, o fixture.Operator) *rig.Namespace {
	tb.Helper()
	n := shared.Tenant(tb, o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	return n
}

// noneOf returns a quota that admits no more of a resource, once it is in force.
func noneOf(n *rig.Namespace, name corev1.ResourceName) *corev1.ResourceQuota {
	n.Helper()
	n.Create(&corev1.ResourceQuota{ObjectMeta: n.Meta("none"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{name: resource.MustParse("0")}}})
	return rig.Await(n, "none", func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) > 0 })
}

func TestKind22_DeletedObjectsComeBackWithTheCatalogGone(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "phoenix", Version: "1.0.0", EditCSV: listsNodes, Manifests: map[string]string{
		"map.yaml":      bundledMap,
		"secret.yaml":   "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: sesame}}",
		"service.yaml":  "{apiVersion: v1, kind: Service, metadata: {name: metrics}, spec: {ports: [{port: 80}]}}",
		"budget.yaml":   "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget}, spec: {maxUnavailable: 1}}",
		"reader.yaml":   "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: phoenix-reader}}",
		"priority.yaml": "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: phoenix}, value: 7}",
	}}
	n := shared.Tenant(t)
	n.Catalog, n.CatalogNamespace = "own", n.Name
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	n.Delete(&v1alpha1.CatalogSource{ObjectMeta: n.Meta(n.Catalog)})
	n.Delete(&n.Plans()[0])
	n.AwaitBlocked(o.Package, finding.CatalogNotFound)
	before := n.AwaitSucceeded(o.Name())

	account := wantRestored[corev1.ServiceAccount](n, o, o.Package)
	rig.Want(n, "the account's owner", account.OwnerReferences[0].UID, before.UID)
	role, clusterRole := generated[rbacv1.RoleList](n)[0], generated[rbacv1.ClusterRoleList](n)[0]
	wantRestored[rbacv1.Role](n, o, role)
	wantRestored[rbacv1.RoleBinding](n, o, role)
	rig.Want(n, "rules", wantRestored[rbacv1.ClusterRole](n, o, clusterRole).Rules, before.Spec.InstallStrategy.StrategySpec.ClusterPermissions[0].Rules)
	wantRestored[rbacv1.ClusterRoleBinding](n, o, clusterRole)
	wantRestored[rbacv1.ClusterRole](n, o, "phoenix-reader")
	rig.Want(n, "data", wantRestored[corev1.ConfigMap](n, o, "settings").Data["from"], "bundle")
	rig.Want(n, "the key", string(wantRestored[corev1.Secret](n, o, "key").Data["key"]), "sesame")
	wantRestored[corev1.Service](n, o, "metrics")
	wantRestored[policyv1.PodDisruptionBudget](n, o, "budget")
	wantRestored[schedulingv1.PriorityClass](n, o, "phoenix")
	rig.Want(n, "the CSV's phases", n.AwaitSucceeded(o.Name()).Status.Conditions, before.Status.Conditions)

	// Without a Subscription too, but never a CRD.
	n.Delete(&subscription{ObjectMeta: n.Meta(o.Package)})
	n.Delete(o.CRD())
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	wantRestored[corev1.ConfigMap](n, o, "settings")
	rig.AwaitGone[crd](n, o.CRD().Name)
}

func TestKind22_DeletedDeploymentReturns(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "redeployed", Version: "1.0.0"}
	n := runningTenant(t, o)
	old := rig.Get[appsv1.Deployment](n, o.Package)
	n.Delete(old)
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.UID != old.UID && d.Status.AvailableReplicas == 1 })
	n.AwaitSucceeded(o.Name())
}

func TestKind22_PausedOperatorIsLeftAlone(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "napping", Version: "1.0.0"}
	n := runningTenant(t, o)
	rig.Edit(n, o.Package, func(sub *subscription) { sub.Annotations = map[string]string{davit.AnnotationPaused: "true"} })
	n.Delete(&corev1.ServiceAccount{ObjectMeta: n.Meta(o.Package)})
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.Paused), "ServiceAccount "+n.Name+"/napping", "remove the annotation")
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	rig.AwaitGone[corev1.ServiceAccount](n, o.Package)

	rig.Edit(n, o.Package, func(sub *subscription) { sub.Annotations = nil })
	rig.Await[corev1.ServiceAccount](n, o.Package, nil)
	awaitWithout(n, o.Package, davit.ConditionCannotHeal)
}

func TestKind22_NothingComesBackForACSVThatGoesOrANamesake(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "departed", Version: "1.0.0", EditCSV: listsNodes, Manifests: map[string]string{"map.yaml": bundledMap}}
	n := runningTenant(t, o)
	clusterRole := generated[rbacv1.ClusterRoleList](n)[0]
	mark := shared.Writes.Mark()
	n.Delete(&subscription{ObjectMeta: n.Meta(o.Package)})
	n.Must(n.Client.Delete(n.Context(), &csv{ObjectMeta: n.Meta(o.Name())}, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	rig.AwaitGone[csv](n, o.Name())
	rig.AwaitGone[corev1.ServiceAccount](n, o.Package)
	rig.AwaitGone[corev1.ConfigMap](n, "settings")

	// The record outlives the CSV, and is not for whoever takes its name.
	n.ByHand(o)
	failed := n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	rig.Want(n, "it says that there is no record", strings.Contains(failed.Status.Message, "no record"), true)
	rig.AwaitGone[rbacv1.ClusterRoleBinding](n, clusterRole)
	restoring := slices.DeleteFunc(shared.Writes.Mentioning(mark, clusterRole, n.Name+"/configmaps", n.Name+"/serviceaccounts"), func(line string) bool {
		return strings.HasPrefix(line, http.MethodDelete)
	})
	rig.Want(n, "writes", restoring, []string{})
}

// The namespace controller lets seconds pass before it deletes the CSV.
func TestKind22_NothingComesBackInATerminatingNamespace(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "evicted", Version: "1.0.0", EditCSV: listsNodes}
	n := runningTenant(t, o)
	binding := generated[rbacv1.ClusterRoleBindingList](n)[0]
	mark := shared.Writes.Mark()
	n.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
	n.Must(client.IgnoreNotFound(n.Client.Delete(n.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: binding}})))
	rig.AwaitGone[csv](n, o.Name())
	rig.Want(n, "writes", shared.Writes.Mentioning(mark, "PATCH /apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"+binding), []string{})
}

func TestKind22_RestoresFromTheRecordAndNotFromAnEditedCSV(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "greedy", Version: "1.0.0"}
	n := runningTenant(t, o)
	role := rig.Get[rbacv1.Role](n, generated[rbacv1.RoleList](n)[0])
	rig.Edit(n, o.Name(), func(c *csv) { c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules[0].Verbs = []string{"*"} })
	n.AwaitBlocked(o.Package, finding.RequirementsNotMet, "undo the edit")
	rig.Want(n, "rules", wantRestored[rbacv1.Role](n, o, role.Name).Rules, role.Rules)
}

func TestKind22_GroupsAccountBoundsWhatIsRestored(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "bounded", Version: "1.0.0", Manifests: map[string]string{"map.yaml": bundledMap}}
	n := shared.Namespace(t, o)
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta("installer")})
	n.Create(&operatorGroup{ObjectMeta: n.Meta("own"), Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: []string{n.Name}, ServiceAccountName: "installer"}})
	binding := &rbacv1.RoleBinding{
		ObjectMeta: n.Meta("installer"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "installer"}},
	}
	n.Create(binding.DeepCopy())
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())

	n.Delete(binding)
	n.Delete(&corev1.ConfigMap{ObjectMeta: n.Meta("settings")})
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.RestoreFailed), "ConfigMap "+n.Name+"/settings", "system:serviceaccount:"+n.Name+":installer")
	n.Create(binding)
	rig.Await[corev1.ConfigMap](n, "settings", nil)
	awaitWithout(n, o.Package, davit.ConditionCannotHeal)
}

func TestKind22_RefusedAndContestedRestoresAreNamed(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "unwelcome", Version: "1.0.0", Manifests: map[string]string{"map.yaml": bundledMap}}
	n := runningTenant(t, o)
	quota, settings := noneOf(n, "configmaps"), &corev1.ConfigMap{ObjectMeta: n.Meta("settings")}
	n.Delete(settings)
	sub := n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.RestoreFailed), "quota")
	rig.Want(n, "Ready", rig.Is(sub, davit.ConditionReady), true)
	n.Delete(quota)

	for range 5 {
		n.Delete(rig.Await[corev1.ConfigMap](n, settings.Name, nil))
	}
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.RestoreContested), "ConfigMap "+n.Name+"/settings")
	rig.Await[corev1.ConfigMap](n, settings.Name, nil)
	awaitWithout(n, o.Package, davit.ConditionCannotHeal)
}

func TestKind22_SharedAccountGoesBackToAllItsOwners(t *testing.T) {
	t.Parallel()
	first := fixture.Operator{Package: "sharing-first", Version: "1.0.0"}
	second := fixture.Operator{Package: "sharing-second", Version: "1.0.0", EditCSV: func(c *csv) {
		strategy := &c.Spec.InstallStrategy.StrategySpec
		strategy.Permissions[0].ServiceAccountName, strategy.DeploymentSpecs[0].Spec.Template.Spec.ServiceAccountName = first.Package, first.Package
	}}
	n := runningTenant(t, first)
	shared.Publish(n, second)
	n.Subscribe(second.Package)
	n.AwaitLatest(second.Package, second.Name())
	old := rig.Get[corev1.ServiceAccount](n, first.Package)
	n.Delete(old)
	back := rig.Await(n, first.Package, func(a *corev1.ServiceAccount) bool { return a.UID != old.UID })
	rig.Want(n, "owners", len(back.OwnerReferences), 2)
}

// The old version's pods go on while the new ones do not start.
func TestKind22_ReplacedVersionIsHealedWhileItExists(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("lingering", "1.0.0", "2.0.0")
	v[0].EditCSV, v[1].Image = listsNodes, "registry.invalid/lingering:missing"
	v[0].Manifests = map[string]string{"map.yaml": bundledMap}
	v[1].Manifests = map[string]string{"map.yaml": strings.Replace(bundledMap, "bundle", "newer", 1)}
	n := runningTenant(t, v[0])
	shared.Publish(n, v[1])
	n.AwaitBlocked("lingering", finding.PodImageUnavailable)
	wantRestored[rbacv1.ClusterRoleBinding](n, v[0], generated[rbacv1.ClusterRoleList](n)[0])
	settings := wantRestored[corev1.ConfigMap](n, v[1], "settings")
	rig.Want(n, "data", settings.Data["from"], "newer")
	rig.Want(n, "owners", len(settings.OwnerReferences), 2)
}

func TestKind22_LostBundleIsNamedAndALostRecordIsMadeAgain(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "amnesiac", Version: "1.0.0", Manifests: map[string]string{"map.yaml": bundledMap}}
	n := runningTenant(t, o)
	record, secret := recordOf(n, o.Package)
	n.Delete(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Global, Name: store.ChunkName(record.Latest().Digest, 0)}})
	n.Delete(&corev1.ConfigMap{ObjectMeta: n.Meta("settings")})
	n.AwaitCondition(o.Package, davit.ConditionCannotHeal, string(finding.RestoreFailed), "held a stored bundle and is gone")

	n.Delete(secret)
	awaitRevisions(n, o.Package, "Adopt 1.0.0")
	awaitWithout(n, o.Package, davit.ConditionCannotHeal)
	wantRestored[corev1.ServiceAccount](n, o, o.Package)
}

func TestHandEditsSurviveAndAreReported(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("drifting", "1.0.0", "2.0.0")
	n := runningTenant(t, v[0])
	edit := func(change func(*appsv1.Deployment)) {
		d := rig.Get[appsv1.Deployment](n, "drifting")
		patch := client.StrategicMergeFrom(d.DeepCopy())
		change(d)
		n.Must(n.Client.Patch(n.Context(), d, patch, client.FieldOwner("kubectl-edit")))
	}
	awaitDrift := func(text string) *subscription {
		return rig.Await(n, "drifting", func(sub *subscription) bool {
			return strings.Contains(sub.Status.GetCondition(davit.ConditionDrifted).Message, text+". Next")
		})
	}
	original := rig.Get[appsv1.Deployment](n, "drifting").Spec
	edit(func(d *appsv1.Deployment) {
		c := &d.Spec.Template.Spec.Containers[0]
		c.Image, c.ImagePullPolicy, c.Env = "registry.invalid/drifting:debug", corev1.PullAlways, []corev1.EnvVar{{Name: "TOKEN", Value: "sesame"}}
	})
	const container = "spec.template.spec.containers[operator]"
	awaitDrift("Deployment " + n.Name + "/drifting: was edited by kubectl-edit: " + container + ".env[OPERATOR_CONDITION_NAME] (removed), " +
		container + ".env[TOKEN], " + container + ".image, " + container + ".imagePullPolicy")
	awaitEvent(n, "drifting", string(finding.DeploymentEdited), container+".image")
	n.AwaitLatest("drifting", v[0].Name())
	rig.Want(n, "the image", rig.Get[appsv1.Deployment](n, "drifting").Spec.Template.Spec.Containers[0].Image, "registry.invalid/drifting:debug")

	edit(func(d *appsv1.Deployment) {
		d.Spec = original
		d.Spec.Template.Annotations["kubectl.kubernetes.io/restartedAt"] = "now"
	})
	awaitWithout(n, "drifting", davit.ConditionDrifted)

	scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 2}}
	n.Must(n.Client.SubResource("scale").Update(n.Context(), &appsv1.Deployment{ObjectMeta: n.Meta("drifting")}, client.WithSubResourceBody(scale)))
	awaitDrift(": spec.replicas")
	shared.Publish(n, v[1])
	n.AwaitLatest("drifting", v[1].Name())
	awaitWithout(n, "drifting", davit.ConditionDrifted)
}
