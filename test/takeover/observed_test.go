package takeover

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// TestObservedInstall starts the manager without setup, on the objects that a real OLM made for one install.
func TestObservedInstall(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(fixture.Root(t), "..", "shared", "observed")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("there are no observed objects:", err)
	}
	w := newWorld(t)
	o := w.namespace("operators")
	uids := map[types.UID]types.UID{}
	data, hash := o.issue("shop-service", "", ".svc", ".svc.cluster.local")
	// Owners come first. The catalog is an image that is not to be had, so a ConfigMap stands in.
	for _, file := range []string{
		"operatorgroup", "crd", "csv", "csv-copied", "operatorcondition", "rbac", "secret", "service", "deployment", "webhook", "subscription", "installplan", "operator",
	} {
		text, err := os.ReadFile(filepath.Join(dir, file+".yaml"))
		o.Must(err)
		docs, err := manifest.Documents(text)
		o.Must(err)
		for _, doc := range docs {
			o.replay(doc, uids, data, hash)
		}
	}
	o.awaitPods("shop")
	sub := rig.Get[subscription](o.Namespace, "shop")
	sub.Status.InstallPlanRef.UID = uids[sub.Status.InstallPlanRef.UID]
	o.status(sub)

	same := func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Selector.MatchLabels["generation"] = "a"
	}
	store, shop := fixture.Operator{Package: "store", Version: "1.0.0"}, fixture.Operator{Package: "shop", Version: "1.0.0"}.Edited(same)
	w.home.offer(store, shop)
	w.home.source("examples", "READY")
	o.subscribed(store)
	before, roles := w.snapshot("shop"), w.roleNames()

	w.StartManager()
	awaitAdopted(o.Namespace, "shop")
	rig.Await(o.Namespace, "shop.v1.0.0-shop-2R5YbWo67FwC4o39jsVpPQzF8M712alniP4bfB", func(r *rbacv1.ClusterRole) bool { return r.Labels["davit.dev/promoted"] != "" })
	rig.Await[rbacv1.ClusterRole](o.Namespace, "widgets.store.example.com-v1-view", nil)
	w.wantUnchanged("after the takeover", before, "shop")
	for _, name := range w.roleNames() {
		if !slices.Contains(roles, name) {
			t.Errorf("the ClusterRole %s is new", name)
		}
	}

	w.home.offer(store, shop, fixture.Operator{Package: "shop", Version: "2.0.0", Replaces: "1.0.0"}.Edited(same).WithWebhooks(v1alpha1.ValidatingAdmissionWebhook))
	o.AwaitLatest("shop", "shop.v2.0.0")
	w.awaitGone("shop.v1.0.0", "wbc2p")
}

// roleNames lists the ClusterRoles that OLM's labels mark, but for those of the made-up operator.
func (w *world) roleNames() (names []string) {
	var roles rbacv1.ClusterRoleList
	w.home.Must(w.client.List(w.Context(), &roles, client.MatchingLabels{"olm.managed": "true"}))
	for _, role := range roles.Items {
		if len(role.OwnerReferences) == 0 || role.OwnerReferences[0].Name != "widgets.store.example.com" {
			names = append(names, role.Name)
		}
	}
	return names
}

// replay creates an observed object, with the UIDs of this cluster and with a certificate for the placeholders.
func (o olm) replay(doc []byte, uids map[types.UID]types.UID, data map[string][]byte, hash string) {
	o.Helper()
	u := &unstructured.Unstructured{}
	o.Must(u.UnmarshalJSON(doc))
	delete(u.Object, "data")
	if hooks, has := u.Object["webhooks"].([]any); has {
		unstructured.RemoveNestedField(hooks[0].(map[string]any), "clientConfig", "caBundle")
	}
	decode := func() client.Object {
		blank, err := o.Client.Scheme().New(u.GroupVersionKind())
		o.Must(err)
		o.Must(yaml.Unmarshal(fixture.YAML(o.TB, u.Object), blank))
		return blank.(client.Object)
	}
	object, manager := decode(), "olm"
	switch typed := object.(type) {
	case *corev1.Secret:
		typed.Data, typed.Annotations["olmcahash"] = data, hash
	case *corev1.Service:
		typed.Spec.ClusterIP, typed.Spec.ClusterIPs = "", nil
	case *appsv1.Deployment:
		typed.Spec.Template.Annotations["olmcahash"] = hash
	case *admissionv1.ValidatingWebhookConfiguration:
		typed.Webhooks[0].ClientConfig.CABundle = data["olmCAKey"]
	case *crd, *corev1.ServiceAccount:
		manager = "catalog"
	}
	owners := object.GetOwnerReferences()
	for i := range owners {
		owners[i].UID = uids[owners[i].UID]
	}
	object.SetUID("")
	object.SetResourceVersion("")
	o.Must(o.Client.Create(o.Context(), object, client.FieldOwner(manager)))
	uids[u.GetUID()] = object.GetUID()
	if status, has := u.Object["status"]; has && u.GroupVersionKind().Group == v1alpha1.GroupName {
		patch, err := yaml.YAMLToJSON(fixture.YAML(o.TB, map[string]any{"status": status}))
		o.Must(err)
		o.Must(o.Client.Status().Patch(o.Context(), object, client.RawPatch(types.MergePatchType, patch)))
	}
}

func TestSetupRefusesWhereTheClusterKeepsOLM(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.home.Create(&crd{ObjectMeta: metav1.ObjectMeta{Name: "clusterversions.config.openshift.io"}, Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: "config.openshift.io", Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "ClusterVersion", Plural: "clusterversions"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
		}}},
	}})
	version := &unstructured.Unstructured{}
	w.home.Must(version.UnmarshalJSON([]byte(`{"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"},
		"status": {"capabilities": {"knownCapabilities": ["OperatorLifecycleManager"], "enabledCapabilities": ["OperatorLifecycleManager"]}}}`)))
	sandboxtest.Eventually(t, "the ClusterVersion", func() error { return w.client.Create(t.Context(), version) })
	w.begin(setupArgs...)(1, "cluster-version operator", "nothing was changed")
	rig.AwaitGone[appsv1.Deployment](w.home.Namespace, "davit-manager")

	unstructured.RemoveNestedField(version.Object, "status", "capabilities", "enabledCapabilities")
	w.home.Must(w.client.Update(t.Context(), version))
	w.davit(append(slices.Clone(setupArgs), "--dry-run")...)
}
