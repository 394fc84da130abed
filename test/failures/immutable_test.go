package failures

import (
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func reselected(o fixture.Operator) fixture.Operator {
	return deploying(o, func(d *appsv1.DeploymentSpec) {
		d.Selector.MatchLabels, d.Template.Labels = map[string]string{"name": o.Package}, map[string]string{"name": o.Package}
	})
}

// awaitOnlyPodsOf returns once the namespace has one ReplicaSet and one pod, with that label.
func awaitOnlyPodsOf(n *rig.Namespace, label string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the old pods to go", func() error {
		var sets appsv1.ReplicaSetList
		var pods corev1.PodList
		n.List(&sets)
		n.List(&pods)
		if len(sets.Items) != 1 || len(pods.Items) != 1 || pods.Items[0].Labels[label] == "" {
			return fmt.Errorf("there are %d ReplicaSets and %d pods", len(sets.Items), len(pods.Items))
		}
		return nil
	})
}

func TestKind16_ChangedSelector(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("reselected", "1.0.0", "2.0.0")
	v[1] = reselected(v[1])
	n := shared.Tenant(t, v[0])
	mark := runAtRest(n, v[0])
	old := rig.Get[appsv1.Deployment](n, "reselected")
	operand := &corev1.ConfigMap{ObjectMeta: n.Meta("operand")}
	operand.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: old.Name, UID: old.UID}}
	n.Create(operand)
	rig.Edit(n, "reselected", func(sub *subscription) { rig.Manual(sub.Spec) })
	n.AwaitLatest("reselected", v[0].Name())

	shared.Publish(n, v[1])
	offer := n.AwaitOffer("reselected", v[1].Name())
	declared := "Deployment " + n.Name + "/reselected, whose spec.selector cannot change, so it is deleted and created anew"
	if text := preview(n, "reselected"); !strings.Contains(text, declared) {
		t.Errorf("the preview has %s", text)
	}
	shared.Writes.WantPrevented(n, mark, "reselected")

	n.Approve(offer)
	n.AwaitLatest("reselected", v[1].Name())
	wantWarning(n, declared)
	awaitOnlyPodsOf(n, "name")
	rig.Want(n, "the owners of what the old Deployment owned", len(rig.Get[corev1.ConfigMap](n, "operand").OwnerReferences), 0)

	rig.Edit(n, "reselected", func(sub *subscription) {
		sub.Spec.InstallPlanApproval = v1alpha1.ApprovalAutomatic
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, davit.AnnotationMove, "2.0.0->1.0.0")
	})
	rig.AwaitGone[csv](n, v[1].Name())
	n.AwaitSucceeded(v[0].Name())
	wantWarning(n, declared)
	awaitOnlyPodsOf(n, "app")
}

func TestKind16_SelectorAsAnAccount(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("undeletable", "1.0.0", "2.0.0")
	binding := func(role string) []string {
		return []string{
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: " + role + "}}",
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: bound}, roleRef: {kind: Role, name: " + role + "}}",
		}
	}
	v[0], v[1] = shipping(v[0], binding("one")...), shipping(reselected(v[1]), binding("two")...)
	n := shared.Namespace(t, v[0])
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta("installer")})
	n.Create(&rbacv1.Role{ObjectMeta: n.Meta("installer"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "create", "update"}},
	}})
	n.Create(&rbacv1.RoleBinding{
		ObjectMeta: n.Meta("installer"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "installer"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "installer"}},
	})
	group := &operatorGroup{ObjectMeta: n.Meta("own")}
	group.Spec.TargetNamespaces, group.Spec.ServiceAccountName = []string{n.Name}, "installer"
	n.Create(group)
	mark := runAtRest(n, v[0])

	shared.Publish(n, v[1])
	awaitPrevented(n, mark, v[1], finding.ImmutableField, "2 problems", "spec.selector", "roleRef", "installer may not delete it")
	rig.Edit(n, "installer", func(role *rbacv1.Role) { role.Rules[0].Verbs = append(role.Rules[0].Verbs, "delete") })
	n.AwaitLatest("undeletable", v[1].Name())
	awaitOnlyPodsOf(n, "name")
}

func serviceAt(name, spec string) string {
	return "{apiVersion: v1, kind: Service, metadata: {name: " + name + "}, spec: {ports: [{name: web, port: 80}], " + spec + "}}"
}

func TestKind16_ServiceKeepsItsAddress(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("addressed", "1.0.0", "2.0.0")
	v[0] = shipping(v[0], serviceAt("given", ""), serviceAt("fixed", "clusterIP: 10.96.0.201"))
	v[1] = shipping(v[1], serviceAt("given", "clusterIP: 10.96.0.202, selector: {new: one}"), serviceAt("fixed", ""), serviceAt("adopted", ""))
	n := shared.Tenant(t, v[0])
	runAtRest(n, v[0])
	// Apply would keep this port beside the new one of the same name.
	n.Create(&corev1.Service{ObjectMeta: n.Meta("adopted"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "web", Port: 8443}}}})
	identities := func() (all []string) {
		for _, name := range []string{"given", "fixed", "adopted"} {
			service := rig.Get[corev1.Service](n, name)
			all = append(all, string(service.UID), service.Spec.ClusterIP)
		}
		return all
	}
	before := identities()

	shared.Publish(n, v[1])
	n.AwaitLatest("addressed", v[1].Name())
	rig.Want(n, "the UIDs and addresses", identities(), before)
	rig.Want(n, "the new selector", rig.Get[corev1.Service](n, "given").Spec.Selector, map[string]string{"new": "one"})
	rig.Want(n, "the ports", rig.Get[corev1.Service](n, "adopted").Spec.Ports, []corev1.ServicePort{{Name: "web", Protocol: "TCP", Port: 80, TargetPort: intstr.FromInt32(80)}})
	wantWarning(n, "/given, which keeps its spec.clusterIP "+before[1])
}

func TestKind16_RecreatesWhatHoldsNoState(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("remade", "1.0.0", "2.0.0")
	for i, c := range []struct{ role, secret string }{{"view", "Opaque"}, {"edit", "example.com/token"}} {
		v[i] = shipping(v[i],
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: remade}, roleRef: {kind: ClusterRole, name: "+c.role+"}}",
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, immutable: true, data: {role: "+c.role+"}}",
			"{apiVersion: v1, kind: Secret, metadata: {name: typed}, type: "+c.secret+", stringData: {a: b}}",
			fmt.Sprintf("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: remade}, value: %d}", i+1))
	}
	n := shared.Tenant(t, v[0])
	runAtRest(n, v[0])
	shared.Publish(n, v[1])
	n.AwaitLatest("remade", v[1].Name())
	rig.Want(n, "the role", rig.Get[rbacv1.ClusterRoleBinding](n, "remade").RoleRef.Name, "edit")
	rig.Want(n, "the data", rig.Get[corev1.ConfigMap](n, "frozen").Data["role"], "edit")
	rig.Want(n, "the type", rig.Get[corev1.Secret](n, "typed").Type, "example.com/token")
	rig.Want(n, "the priority", rig.Get[schedulingv1.PriorityClass](n, "remade").Value, 2)
	wantWarning(n, "whose roleRef cannot", "whose data cannot", "whose type cannot", "whose value cannot")
}

func TestKind16_UnsafeToRecreate(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("unsafe-change", "1.0.0", "2.0.0")
	secret := func(kind string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: keys}, type: " + kind + "}"
	}
	v[0] = shipping(v[0], serviceAt("api", ""), secret("Opaque"))
	v[1] = shipping(v[1], serviceAt("api", "clusterIP: None"), secret("example.com/keys"))
	v[1].EditCRD = func(c *crd) { c.Spec.Scope = apiextensionsv1.ClusterScoped }
	n := shared.Tenant(t, v[0])
	mark := runAtRest(n, v[0])
	keys := rig.Get[corev1.Secret](n, "keys")
	keys.Data = map[string][]byte{"key": []byte("generated")}
	n.Must(n.Client.Patch(t.Context(), keys, client.Merge, client.FieldOwner("its-operator")))

	shared.Publish(n, v[1])
	awaitPrevented(n, mark, v[1], finding.ImmutableField, "3 problems", "spec.scope", "its objects would go", "/api, whose spec.clusterIPs[0]", `data that "its-operator" wrote`)
	n.AwaitSucceeded(v[0].Name())

	for _, object := range []client.Object{keys, rig.Get[corev1.Service](n, "api"), v[0].CRD()} {
		consent := `{"metadata": {"annotations": {"` + davit.AnnotationRecreate + `": "true"}}}`
		n.Must(n.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(consent))))
	}
	rig.Await(n, "unsafe-change", func(sub *subscription) bool {
		return strings.HasPrefix(sub.Status.GetCondition(davit.ConditionBlocked).Message, v[1].Name()+": has CustomResourceDefinition")
	})
	v[1].EditCRD = nil
	shared.Publish(n, v[1])
	n.AwaitLatest("unsafe-change", v[1].Name())
	rig.Want(n, "the address", rig.Get[corev1.Service](n, "api").Spec.ClusterIP, corev1.ClusterIPNone)
}

func TestKind16_OwnWebhookWouldRefuseTheNewPods(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("locked-out", "1.0.0", "2.0.0")
	v[0] = v[0].WithWebhooks(v1alpha1.ValidatingAdmissionWebhook).Edited(func(c *csv) {
		rule := &c.Spec.WebhookDefinitions[0].Rules[0]
		rule.APIGroups, rule.Resources = []string{""}, []string{"pods"}
	})
	n := shared.Tenant(t, v[0])
	runAtRest(n, v[0])
	shared.Publish(n, reselected(v[1]))
	n.AwaitBlocked("locked-out", finding.ImmutableField, "spec.selector", "its own webhook validate."+v[0].Group())
	n.WantCSVs(v[0].Name())
	rig.Edit(n, v[0].Name(), func(c *csv) { c.Spec.WebhookDefinitions[0].FailurePolicy = new(admissionv1.Ignore) })
	n.AwaitLatest("locked-out", v[1].Name())
}
