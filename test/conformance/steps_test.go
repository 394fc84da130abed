package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// upgradeThrough publishes the operators, and returns once the last one runs.
func upgradeThrough(n *rig.Namespace, operators ...fixture.Operator) {
	n.Helper()
	last := operators[len(operators)-1]
	n.Publish(operators...)
	n.AwaitLatest(last.Package, last.Name())
}

// awaitAccountMay returns once an account of n may, or may not, get a core resource in a namespace.
func awaitAccountMay(n *rig.Namespace, account, resource, namespace string, want bool) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprintf("access of %s to %s to be %t", account, resource, want), func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + n.Name + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: resource, Namespace: namespace},
		}}
		if n.Create(review); review.Status.Allowed != want {
			return fmt.Errorf("it is not: %s", review.Status.Reason)
		}
		return nil
	})
}

func getRule(resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: resources, Verbs: []string{"get"}}
}

// reading has o ask to get core resources in its namespace, and others everywhere.
func reading(o fixture.Operator, local, global []string) fixture.Operator {
	o.EditCSV = func(c *csv) {
		strategy := &c.Spec.InstallStrategy.StrategySpec
		strategy.Permissions[0].Rules = []rbacv1.PolicyRule{getRule(local...)}
		if len(global) > 0 {
			strategy.ClusterPermissions = []v1alpha1.StrategyDeploymentPermissions{{ServiceAccountName: o.Package, Rules: []rbacv1.PolicyRule{getRule(global...)}}}
		}
	}
	return o
}

func Test70_AccountKeepsBothOwners(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "heir", "1.0.0", "2.0.0")
	install(n, v[0])
	// The new version cannot start, so the old one stays.
	v[1].Image = "registry.invalid/heir:missing"
	n.Publish(v...)
	rig.Await(n, v[0].Package, func(account *corev1.ServiceAccount) bool {
		var owners []string
		for _, ref := range account.OwnerReferences {
			owners = append(owners, ref.Name)
		}
		slices.Sort(owners)
		return slices.Equal(owners, []string{v[0].Name(), v[1].Name()})
	})
}

func Test71_75_79_80_81_ObjectsFollowAnUpgrade(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "shipper", "1.0.0", "2.0.0")
	for i := range v {
		v[i].Manifests = map[string]string{
			"service.yaml": fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {ports: [{name: web, port: %d}]}}", 80+i),
			"same.yaml":    fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: same}, data: {key%d: value}}", i),
			"renamed.yaml": fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: renamed-%d}}", i),
			"secret.yaml":  "{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: sample}}",
		}
	}
	install(n, v[0])
	address := rig.Get[corev1.Service](n, "front").Spec.ClusterIP
	rig.Get[corev1.ConfigMap](n, "renamed-0")
	rig.Edit(n, v[0].Name(), func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "EDITED"}}
	})
	edited := func(d *appsv1.Deployment) bool {
		return slices.ContainsFunc(d.Spec.Template.Spec.Containers[0].Env, func(e corev1.EnvVar) bool { return e.Name == "EDITED" })
	}
	rig.Await(n, v[0].Package, edited)

	upgradeThrough(n, v...)
	service := rig.Get[corev1.Service](n, "front").Spec
	rig.Want(n, "the Service", fmt.Sprint(service.ClusterIP, len(service.Ports), service.Ports[0].Port), fmt.Sprint(address, 1, 81))
	rig.Want(n, "the edit is there", edited(rig.Get[appsv1.Deployment](n, v[0].Package)), false)
	rig.Want(n, "the ConfigMap", rig.Get[corev1.ConfigMap](n, "same").Data, map[string]string{"key1": "value"})
	rig.AwaitGone[corev1.ConfigMap](n, "renamed-0")
	rig.Get[corev1.ConfigMap](n, "renamed-1")
	rig.Get[corev1.Secret](n, "token")

	n.Delete(&csv{ObjectMeta: n.Meta(v[1].Name())})
	rig.AwaitGone[corev1.ConfigMap](n, "same")
	rig.AwaitGone[corev1.Secret](n, "token")
}

func Test72_73_74_PermissionsFollowTheVersion(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "reader", "1.0.0", "2.0.0", "3.0.0")
	v[0] = reading(v[0], []string{"pods"}, []string{"nodes"})
	v[1] = reading(v[1], []string{"pods", "secrets"}, []string{"nodes", "persistentvolumes"})
	v[2] = reading(v[2], []string{"pods"}, []string{"nodes"})
	account := v[0].Package
	for i, wide := range []bool{false, true, false} {
		if i == 0 {
			install(n, v[0])
		} else {
			upgradeThrough(n, v[:i+1]...)
		}
		awaitAccountMay(n, account, "pods", n.Name, true)
		awaitAccountMay(n, account, "pods", "default", false)
		awaitAccountMay(n, account, "nodes", "", true)
		awaitAccountMay(n, account, "secrets", n.Name, wide)
		awaitAccountMay(n, account, "persistentvolumes", "", wide)
	}

	n.Delete(&subscription{ObjectMeta: n.Meta(account)})
	n.Delete(&csv{ObjectMeta: n.Meta(v[2].Name())})
	rig.AwaitGone[corev1.ServiceAccount](n, account)
	for _, kind := range []string{"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"} {
		sandboxtest.Eventually(t, "each "+kind+" to go", func() error {
			left := &metav1.PartialObjectMetadataList{}
			left.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(kind + "List"))
			n.Must(admin.List(t.Context(), left, client.MatchingLabels{"olm.owner.namespace": n.Name, "olm.owner.kind": v1alpha1.ClusterServiceVersionKind}))
			if len(left.Items) > 0 {
				return fmt.Errorf("%s is left", left.Items[0].Name)
			}
			return nil
		})
	}
}

// serveKind defines a kind of another project, unless the cluster has it. It stays, since tests share it.
func serveKind(n *rig.Namespace, group, kind string) {
	n.Helper()
	c := fixture.Operator{}.CRD()
	c.Spec.Group, c.Spec.Names = group, apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: strings.ToLower(kind) + "s"}
	c.Name, c.Annotations = c.Spec.Names.Plural+"."+group, map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, for a test"}
	c.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	n.Must(client.IgnoreAlreadyExists(admin.Create(n.Context(), c)))
	rig.Await(n, c.Name, func(c *crd) bool { return apihelpers.IsCRDConditionTrue(c, apiextensionsv1.Established) })
}

func Test77_78_OtherKindsAreCreated(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	serveKind(n, "autoscaling.k8s.io", "VerticalPodAutoscaler")
	serveKind(n, "monitoring.coreos.com", "PrometheusRule")
	serveKind(n, "monitoring.coreos.com", "ServiceMonitor")
	o := operator(n, "kinds")
	o.Manifests = map[string]string{}
	for i, rest := range []string{
		"apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {maxUnavailable: 1}",
		"apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 1",
		"apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, spec: {targetRef: {kind: Deployment, name: any}}",
		"apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {matchLabels: {app: none}}}",
		"apiVersion: monitoring.coreos.com/v1, kind: PrometheusRule, spec: {}",
		"apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, spec: {selector: {}, endpoints: []}",
	} {
		o.Manifests[fmt.Sprint(i, ".yaml")] = fmt.Sprintf("{metadata: {name: %s}, %s}", n.Name, rest)
	}
	install(n, o)
	for _, manifest := range o.Manifests {
		object := &unstructured.Unstructured{}
		n.Must(yaml.Unmarshal([]byte(manifest), object))
		n.Must(admin.Get(t.Context(), client.ObjectKey{Namespace: n.Name, Name: n.Name}, object))
		rig.Want(n, "olm.managed of the "+object.GetKind(), object.GetLabels()["olm.managed"], "true")
		n.Delete(object)
	}
}

func TestPlanReplacesACopyOfItsCSV(t *testing.T) {
	t.Parallel()
	source, n := namespace(t), tenant(t)
	source.Group("group", n.Name)
	o := operator(n, "twin")
	// With an API of its own it could not run twice for one namespace.
	o.EditCSV = func(c *csv) {
		c.Spec.CustomResourceDefinitions.Owned = nil
		c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeSingleNamespace, Supported: true})
	}
	install(source, o)
	copied := rig.Await(n, o.Name(), (*csv).IsCopied)

	own := install(n, o)
	rig.Want(n, "the CSV is the copy", own.IsCopied() || own.UID == copied.UID, false)
	rig.Want(n, "the Deployment's owner", rig.Get[appsv1.Deployment](n, o.Package).OwnerReferences[0].UID, own.UID)
	source.AwaitSucceeded(o.Name())
}
