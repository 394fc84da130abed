package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

type crd = apiextensionsv1.CustomResourceDefinition

func want[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func owners(object metav1.Object) []string {
	var names []string
	for _, ref := range object.GetOwnerReferences() {
		names = append(names, ref.Name)
	}
	return names
}

// awaitAccess waits until RBAC gives the answer, for an account of n, in a namespace.
func awaitAccess(n *rig.Namespace, account string, allowed bool, attributes authorizationv1.ResourceAttributes) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprintf("access to %+v to be %t", attributes, allowed), func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + n.Name + ":" + account, ResourceAttributes: &attributes,
		}}
		if n.Create(review); review.Status.Allowed != allowed {
			return fmt.Errorf("the answer is %+v", review.Status)
		}
		return nil
	})
}

func listWidgets(o fixture.Operator, namespace string) authorizationv1.ResourceAttributes {
	return authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "list", Group: o.Group(), Resource: "widgets"}
}

var listNodes = authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"}

func needsNodes(c *csv) {
	strategy := &c.Spec.InstallStrategy.StrategySpec
	strategy.ClusterPermissions = []v1alpha1.StrategyDeploymentPermissions{{
		ServiceAccountName: strategy.Permissions[0].ServiceAccountName,
		Rules:              []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}}},
	}}
}

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: elsewhere}, data: {key: %q}}", name, value)
}

func TestInstallWritesWhatOLMsUsersRead(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "plain", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Annotations = map[string]string{"shared": "from the CSV"}
		d := &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0]
		d.Label, d.Spec.Template.Annotations = map[string]string{"declared": "yes"}, map[string]string{"shared": "from the pod"}
	}}
	n := shared.Tenant(t, o)
	n.Subscribe("plain")
	sub := n.AwaitLatest("plain", o.Name())

	ip := rig.Get[installPlan](n, sub.Status.InstallPlanRef.Name)
	want(t, "the plan's phase", ip.Status.Phase, v1alpha1.InstallPlanPhaseComplete)
	want(t, "Installed", ip.Status.GetCondition(v1alpha1.InstallPlanInstalled).Status, corev1.ConditionTrue)
	want(t, "the plan's owners", owners(ip), []string{"plain"})
	var steps []string
	for _, step := range ip.Status.Plan {
		steps = append(steps, step.Resource.Kind+" "+string(step.Status))
	}
	want(t, "steps", steps, []string{"ClusterServiceVersion Created", "CustomResourceDefinition Created", "ServiceAccount Created", "Role Created", "RoleBinding Created"})
	want(t, "the old reference", sub.Status.Install.UID, ip.UID)
	want(t, "CatalogSourcesUnhealthy", sub.Status.GetCondition(v1alpha1.SubscriptionCatalogSourcesUnhealthy).Reason, v1alpha1.AllCatalogSourcesHealthy)

	c := n.AwaitSucceeded(o.Name())
	var phases []string
	for _, condition := range c.Status.Conditions {
		phases = append(phases, string(condition.Phase)+"/"+string(condition.Reason))
	}
	want(t, "phases", phases, []string{
		"Pending/RequirementsUnknown", "InstallReady/AllRequirementsMet", "Installing/InstallSucceeded", "Installing/InstallWaiting", "Succeeded/InstallSucceeded",
	})
	want(t, "targets", c.Annotations["olm.targetNamespaces"], n.Name)
	if properties := c.Annotations["operatorframework.io/properties"]; !strings.Contains(properties, `"packageName":"plain"`) {
		t.Errorf("properties are %s", properties)
	}

	d := rig.Get[appsv1.Deployment](n, "plain")
	want(t, "the Deployment's owners", owners(d), []string{o.Name()})
	want(t, "labels", []string{d.Labels["olm.owner"], d.Labels["olm.owner.namespace"], d.Labels["olm.managed"], d.Labels["declared"]}, []string{o.Name(), n.Name, "true", "yes"})
	pod := d.Spec.Template
	want(t, "pod annotations", []string{pod.Annotations["shared"], pod.Annotations["olm.operatorGroup"]}, []string{"from the CSV", "own"})
	want(t, "env", pod.Spec.Containers[0].Env, []corev1.EnvVar{{Name: "OPERATOR_CONDITION_NAME", Value: o.Name()}})
	want(t, "the group's namespaces", rig.Get[operatorsv1.OperatorGroup](n, "own").Status.Namespaces, []string{n.Name})
	awaitAccess(n, "plain", true, listWidgets(o, n.Name))
	awaitAccess(n, "plain", false, listWidgets(o, "default"))
}

func TestDependenciesComeInOnePlan(t *testing.T) {
	t.Parallel()
	app := fixture.Operator{Package: "dep-app", Version: "1.0.0", Requires: map[string]string{"dep-db": "<2.0.0"}}
	n := shared.Tenant(t, append(chain("dep-db", "1.0.0", "2.0.0"), app)...)
	n.Subscribe("dep-app")
	n.AwaitLatest("dep-app", app.Name())
	want(t, "the dependency's phase once the dependant is ready", rig.Get[csv](n, "dep-db.v1.0.0").Status.Phase, v1alpha1.CSVPhaseSucceeded)

	generated := n.AwaitCondition("dep-db-stable-tree-olm", davit.ConditionUpgradeHeld, string(finding.RequiredByDependant), "dep-app", "2.0.0")
	plans := n.Plans()
	want(t, "plans", len(plans), 1)
	want(t, "the plan's CSVs", plans[0].Spec.ClusterServiceVersionNames, []string{"dep-app.v1.0.0", "dep-db.v1.0.0"})
	want(t, "generated by", generated.Annotations["olm.generated-by"], plans[0].Name)
	want(t, "its plan", generated.Status.InstallPlanRef.Name, plans[0].Name)
	want(t, "its spec", *generated.Spec, v1alpha1.SubscriptionSpec{
		CatalogSource: "tree", CatalogSourceNamespace: "olm", Package: "dep-db", Channel: "stable",
		StartingCSV: "dep-db.v1.0.0", InstallPlanApproval: v1alpha1.ApprovalAutomatic,
	})

	// A user's Subscription takes the generated one's place, and its operator.
	before := rig.Get[csv](n, "dep-db.v1.0.0")
	n.Subscribe("dep-db")
	rig.AwaitGone[subscription](n, generated.Name)
	n.AwaitLatest("dep-db", "dep-db.v1.0.0")
	want(t, "the CSV's UID", rig.Get[csv](n, "dep-db.v1.0.0").UID, before.UID)

	// Without the dependant, nothing holds the dependency back.
	n.Delete(&subscription{ObjectMeta: n.Meta("dep-app")})
	n.Delete(&csv{ObjectMeta: n.Meta(app.Name())})
	n.AwaitLatest("dep-db", "dep-db.v2.0.0")
}

func TestOtherManifestsComeAndGoWithTheCSV(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "extras", Version: "1.0.0", EditCSV: needsNodes, Manifests: map[string]string{
		"cm.yaml":       configMap("settings", "1"),
		"secret.yaml":   "{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {key: value}}",
		"pdb.yaml":      "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget}, spec: {maxUnavailable: 1}}",
		"priority.yaml": "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: extras}, value: 7}",
		"reader.yaml":   "{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: ClusterRole, metadata: {name: extras-reader}, rules: []}",
		"sample.yaml":   "{apiVersion: iam.example.com/v1, kind: Role, metadata: {name: sample}}",
		// Server-side apply cannot represent an unknown field.
		"service.yaml": "{apiVersion: v1, kind: Service, metadata: {name: metrics}, spec: {ports: [{port: 80}], colour: red}}",
	}}
	n := shared.Tenant(t, o)
	n.Subscribe("extras")
	sub := n.AwaitLatest("extras", o.Name())
	for _, object := range []client.Object{
		rig.Get[corev1.ConfigMap](n, "settings"), rig.Get[corev1.Secret](n, "token"),
		rig.Get[policyv1.PodDisruptionBudget](n, "budget"), rig.Get[corev1.Service](n, "metrics"),
	} {
		want(t, "owners of "+object.GetName(), owners(object), []string{o.Name()})
	}
	want(t, "owner label", rig.Get[schedulingv1.PriorityClass](n, "extras").Labels["olm.owner"], o.Name())
	ip := rig.Get[installPlan](n, sub.Status.InstallPlanRef.Name)
	want(t, "warning", ip.Status.GetCondition("Warnings").Reason, v1alpha1.InstallPlanConditionReason(finding.ManifestIgnored))
	if !slices.ContainsFunc(ip.Status.Plan, func(s *v1alpha1.Step) bool { return s.Resource.Kind == "BundleSecret" }) {
		t.Error("the Secret has no BundleSecret step")
	}
	awaitAccess(n, "extras", true, listNodes)

	// The operator outlives its Subscription, and the plan does not.
	n.Delete(sub)
	rig.AwaitGone[installPlan](n, ip.Name)
	n.Delete(n.AwaitSucceeded(o.Name()))
	rig.AwaitGone[csv](n, o.Name())
	rig.AwaitGone[appsv1.Deployment](n, "extras")
	rig.AwaitGone[corev1.ConfigMap](n, "settings")
	rig.AwaitGone[corev1.Secret](n, "token")
	rig.AwaitGone[corev1.ServiceAccount](n, "extras")
	var roles rbacv1.ClusterRoleList
	n.List(&roles, client.MatchingLabels{"olm.owner.namespace": n.Name, "olm.owner.kind": v1alpha1.ClusterServiceVersionKind})
	want(t, "ClusterRoles left", len(roles.Items), 0)
	awaitAccess(n, "extras", false, listNodes)
	rig.Get[crd](n, o.CRD().Name)
	rig.Get[rbacv1.ClusterRole](n, "extras-reader")
}

func TestBundleLargerThanARequest(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "large", Version: "1.0.0", Manifests: map[string]string{}}
	noise := make([]byte, 700<<10)
	for i := range 5 {
		_, _ = rand.Read(noise)
		name := fmt.Sprint("part-", i)
		o.Manifests[name+".yaml"] = configMap(name, base64.StdEncoding.EncodeToString(noise))
	}
	o.EditCRD = func(c *crd) { c.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = strings.Repeat("long ", 220_000) }
	n := shared.Tenant(t, o)
	n.Subscribe("large")
	n.AwaitLatest("large", o.Name())
	want(t, "the last part", rig.Get[corev1.ConfigMap](n, "part-4").Data["key"] == base64.StdEncoding.EncodeToString(noise), true)
}

func TestGroupForAllNamespacesExtendsPermissions(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "global", Version: "1.0.0"}
	n := shared.Namespace(t, o)
	n.Group("all")
	n.Subscribe("global")
	n.AwaitLatest("global", o.Name())
	targets, annotated := rig.Get[appsv1.Deployment](n, "global").Spec.Template.Annotations["olm.targetNamespaces"]
	want(t, "targets", fmt.Sprint(targets, annotated), fmt.Sprint("", true))
	awaitAccess(n, "global", true, listWidgets(o, "default"))
	awaitAccess(n, "global", true, authorizationv1.ResourceAttributes{Verb: "watch", Resource: "namespaces"})

	// A rule that someone adds to the CSV, and grants in the namespace, goes no further.
	secrets := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list"}}
	rig.Edit(n, o.Name(), func(c *csv) {
		p := &c.Spec.InstallStrategy.StrategySpec.Permissions[0]
		p.Rules = append(p.Rules, secrets)
	})
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	grant(n, "global", secrets)
	n.AwaitSucceeded(o.Name())
	awaitAccess(n, "global", true, authorizationv1.ResourceAttributes{Namespace: n.Name, Verb: "list", Resource: "secrets"})
	awaitAccess(n, "global", false, authorizationv1.ResourceAttributes{Namespace: "default", Verb: "list", Resource: "secrets"})

	rig.Edit(n, "all", func(g *operatorsv1.OperatorGroup) { g.Spec.TargetNamespaces = []string{n.Name} })
	awaitAccess(n, "global", false, listWidgets(o, "default"))
	rig.Await(n, "global", func(d *appsv1.Deployment) bool { return d.Spec.Template.Annotations["olm.targetNamespaces"] == n.Name })
	n.AwaitLatest("global", o.Name())
}

func grant(n *rig.Namespace, account string, rules ...rbacv1.PolicyRule) {
	n.Helper()
	n.Create(&rbacv1.Role{ObjectMeta: n.Meta("by-hand"), Rules: rules})
	n.Create(&rbacv1.RoleBinding{
		ObjectMeta: n.Meta("by-hand"),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "by-hand"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: account}},
	})
}

func TestConfigReachesTheDeployment(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "configured", Version: "1.0.0"}
	n := shared.Tenant(t, o)
	level := func(value string) corev1.EnvVar { return corev1.EnvVar{Name: "LEVEL", Value: value} }
	sub := n.Subscribe("configured", func(spec *v1alpha1.SubscriptionSpec) {
		spec.Config = &v1alpha1.SubscriptionConfig{Env: []corev1.EnvVar{level("1")}, Annotations: map[string]string{"team": "a"}}
	})
	n.AwaitLatest("configured", o.Name())
	env := func(d *appsv1.Deployment) []corev1.EnvVar { return d.Spec.Template.Spec.Containers[0].Env }
	d := rig.Get[appsv1.Deployment](n, "configured")
	want(t, "env", env(d)[0], level("1"))
	want(t, "generation: the first pod has the config", d.Generation, 1)
	want(t, "annotation", d.Annotations["team"], "a")

	rig.Edit(n, "configured", func(sub *subscription) { sub.Spec.Config.Env[0].Value = "2" })
	rig.Await(n, "configured", func(d *appsv1.Deployment) bool { return env(d)[0] == level("2") })
	n.Delete(sub)
	rig.Await(n, "configured", func(d *appsv1.Deployment) bool { return len(env(d)) == 1 && d.Annotations["team"] == "" })
	n.AwaitSucceeded(o.Name())
}

func TestDeletedCSVStaysDeletedUntilItsPlanIs(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "undone", Version: "1.0.0"}
	n := shared.Tenant(t, o)
	n.Subscribe("undone")
	first := n.AwaitLatest("undone", o.Name()).Status.InstallPlanRef.Name
	n.Delete(&csv{ObjectMeta: n.Meta(o.Name())})
	sub := n.AwaitBlocked("undone", finding.CSVDeleted, first)
	want(t, "state", sub.Status.State, v1alpha1.SubscriptionStateUpgradePending)
	n.WantCSVs()

	n.Delete(&installPlan{ObjectMeta: n.Meta(first)})
	second := n.AwaitLatest("undone", o.Name()).Status.InstallPlanRef.Name
	if second == first {
		t.Errorf("the second install reuses the plan name %s", first)
	}
	n.Delete(&installPlan{ObjectMeta: n.Meta(second)})
	sub = n.AwaitCondition("undone", v1alpha1.SubscriptionInstallPlanMissing, v1alpha1.ReferencedInstallPlanNotFound)
	want(t, "ready without its plan", rig.Is(sub, davit.ConditionReady), true)
}
