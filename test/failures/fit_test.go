package failures

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

func amountOf(name corev1.ResourceName, amount string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(amount)}
}

func requesting(o fixture.Operator, amount string) fixture.Operator {
	return deploying(o, func(d *appsv1.DeploymentSpec) {
		d.Template.Spec.Containers[0].Resources.Requests = amountOf("cpu", amount)
	})
}

// setQuota makes or changes the quota "team", and returns once it is in force.
func setQuota(n *rig.Namespace, hard corev1.ResourceList) {
	n.Helper()
	q := &corev1.ResourceQuota{ObjectMeta: n.Meta("team"), Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	if n.Client.Create(n.Context(), q) != nil {
		rig.Edit(n, "team", func(q *corev1.ResourceQuota) { q.Spec.Hard = hard })
	}
	rig.Await(n, "team", func(q *corev1.ResourceQuota) bool {
		return quota.Equals(q.Status.Hard, hard) && len(q.Status.Used) == len(hard)
	})
}

func TestQuotaIsSummedOverThePlan(t *testing.T) {
	t.Parallel()
	db, o := requesting(first("summed-db"), "600m"), requesting(first("summed"), "600m")
	o.Requires = map[string]string{db.Package: ">=1.0.0"}
	n := shared.Tenant(t, db, o)
	setQuota(n, amountOf("requests.cpu", "1"))
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.QuotaExceeded, "ResourceQuota "+n.Name+"/team", "requests.cpu 1200m (0 of 1 used)", "Deployment "+n.Name+"/summed-db")
	setQuota(n, amountOf("requests.cpu", "1200m"))
	n.AwaitLatest(o.Package, o.Name())
}

func TestQuotaLeavesNoRoomToRollOut(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("cramped", "1.0.0", "2.0.0")
	n := shared.Tenant(t, v[0])
	setQuota(n, amountOf("pods", "1"))
	mark := runAtRest(n, v[0])
	shared.Publish(n, v[1])
	awaitPrevented(n, mark, v[1], finding.QuotaExceeded, "pods 1 (1 of 1 used)", "starts a new pod before it ends an old one")

	shared.Publish(n, deploying(v[1], func(d *appsv1.DeploymentSpec) { d.Strategy.Type = appsv1.RecreateDeploymentStrategyType }))
	n.AwaitLatest("cramped", v[1].Name())
}

func TestPodsMeetLimitsAndPodSecurity(t *testing.T) {
	t.Parallel()
	o := requesting(first("unrestricted"), "10m")
	n := shared.Tenant(t, o)
	const enforce = "pod-security.kubernetes.io/enforce"
	rig.Edit(n, n.Name, func(ns *corev1.Namespace) { ns.Labels[enforce] = "restricted" })
	setQuota(n, amountOf("limits.memory", "1Gi"))
	n.Create(&corev1.LimitRange{ObjectMeta: n.Meta("floor"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, Min: amountOf("cpu", "100m")}}}})
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.PodSecurityViolated, "3 problems", `"restricted:latest"`, "allowPrivilegeEscalation",
		"LimitRange "+n.Name+"/floor", "cpu request 10m", "must all specify limits.memory")

	rig.Edit(n, n.Name, func(ns *corev1.Namespace) { ns.Labels[enforce] = "baseline" })
	rig.Edit(n, o.Package, func(sub *subscription) {
		sub.Spec.Config = &v1alpha1.SubscriptionConfig{Resources: &corev1.ResourceRequirements{Requests: amountOf("cpu", "100m"), Limits: amountOf("memory", "1Gi")}}
	})
	n.AwaitLatest(o.Package, o.Name())
}

func TestMissingPriorityClassIsAWarning(t *testing.T) {
	t.Parallel()
	o := deploying(first("classless"), func(d *appsv1.DeploymentSpec) { d.Template.Spec.PriorityClassName = "made-later" })
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	wantWarning(n, "start only once there is PriorityClass made-later")
}

func TestFieldReport_ClusterIPOutOfRange(t *testing.T) {
	t.Parallel()
	o := shipping(first("pinned-ip"), serviceAt("dns", "clusterIP: 172.30.0.10"), serviceAt("near", "clusterIP: 10.96.0.203"))
	n := shared.Tenant(t, o)
	holder := &corev1.Service{ObjectMeta: n.Meta("holder"), Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.203", Ports: []corev1.ServicePort{{Port: 80}}}}
	n.Create(holder)
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.AddressUnavailable, "Service "+n.Name+"/dns", "172.30.0.10", "10.96.0.0/16", "10.96.0.203 is another Service's")

	// With two ranges, a dry run would try each address in either of them.
	n.Delete(holder)
	n.Create(&networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "second"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{"172.30.0.0/24"}}})
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "the address", rig.Get[corev1.Service](n, "dns").Spec.ClusterIP, "172.30.0.10")
}

func settingsWith(value string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: " + value + "}}"
}

func TestObjectOfAnotherOperator(t *testing.T) {
	t.Parallel()
	owner, alike, rival := shipping(first("shared-owner"), settingsWith("a")), shipping(first("shared-alike"), settingsWith("a")), shipping(first("shared-rival"), settingsWith("b"))
	n := shared.Tenant(t, owner, alike, rival)
	n.Create(&corev1.ConfigMap{ObjectMeta: n.Meta("settings"), Data: map[string]string{"mode": "nobody's"}})
	runAtRest(n, owner)
	mark := runAtRest(n, alike)
	rig.Want(n, "the owners", len(rig.Get[corev1.ConfigMap](n, "settings").OwnerReferences), 2)

	n.Subscribe(rival.Package)
	awaitPrevented(n, mark, rival, finding.OwnerConflict, "ConfigMap "+n.Name+"/settings", n.Name+"/"+owner.Name(), n.Name+"/"+alike.Name())
	for _, o := range []fixture.Operator{owner, alike} {
		n.Delete(rig.Get[subscription](n, o.Package))
		n.Delete(rig.Get[csv](n, o.Name()))
	}
	n.AwaitLatest(rival.Package, rival.Name())
}

func TestObjectsOfAControllerOrOfKubernetes(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("usurper", "1.0.0", "1.0.1")
	v[0] = shipping(v[0], settingsWith("b"), "{apiVersion: v1, kind: Secret, metadata: {name: going}}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: 'system:basic-user'}, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}")
	v[1] = shipping(v[1], settingsWith("b"))
	n := shared.Tenant(t, v[0])
	boss := &corev1.Secret{ObjectMeta: n.Meta("boss")}
	n.Create(boss)
	settings := &corev1.ConfigMap{ObjectMeta: n.Meta("settings"), Data: map[string]string{"mode": "a"}}
	settings.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: boss.Name, UID: boss.UID, Controller: new(true)}}
	n.Create(settings)
	going := &corev1.Secret{ObjectMeta: n.Meta("going")}
	going.Finalizers = []string{"example.com/hold"}
	n.Create(going)
	n.Delete(going)
	namesake := looseCRD(v[0].Group(), "Gadget")
	namesake.Spec.Names.ShortNames = []string{"widget"}
	n.Create(namesake)
	rig.Await(n, namesake.Name, func(c *crd) bool { return len(c.Status.AcceptedNames.ShortNames) > 0 })

	n.Subscribe("usurper")
	awaitPrevented(n, 0, v[0], finding.OwnerConflict, "whose name widget is taken by the CRD "+namesake.Name,
		"system:basic-user, which is one of Kubernetes' own", "belongs to Secret "+n.Name+"/boss", "still being deleted (finalizers: example.com/hold)")
	shared.Publish(n, v[1])
	n.Delete(boss)
	rig.AwaitGone[corev1.ConfigMap](n, "settings")
	n.Delete(namesake)
	n.AwaitLatest("usurper", v[1].Name())
}

func TestPodsMayNeedARightThatTheUpgradeBrings(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("entitled", "1.0.0", "2.0.0")
	v[1] = v[1].Edited(func(c *csv) {
		rules := &c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules
		*rules = append(*rules, rbacv1.PolicyRule{APIGroups: []string{"example.com"}, Resources: []string{"constraints"}, Verbs: []string{"use"}})
	})
	n := shared.Tenant(t, v[0])
	runAtRest(n, v[0])
	n.RequireWith("not usable by user or serviceaccount", "authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName)"+
		".group('example.com').resource('constraints').namespace(request.namespace).check('use').allowed()", "", "pods")
	shared.Publish(n, v[1])
	n.AwaitLatest("entitled", v[1].Name())
	wantWarning(n, "does not have its new rights yet")
}

func convertedBy(o fixture.Operator, ca string, reviewVersions ...string) fixture.Operator {
	o.EditCRD = func(c *crd) {
		c.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: reviewVersions,
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{CABundle: []byte(ca), Service: &apiextensionsv1.ServiceReference{Namespace: "system", Name: "webhook"}},
		}}
	}
	return o
}

func TestConversionStanzaOfAScaffold(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("scaffolded", "1.0.0", "2.0.0")
	n := shared.Tenant(t, convertedBy(v[0], "\n", "v1"))
	mark := runAtRest(n, v[0])
	shared.Publish(n, convertedBy(v[1], "\n"))
	awaitPrevented(n, mark, v[1], finding.DryRunRefused, "conversionReviewVersions")
	shared.Publish(n, convertedBy(v[1], "\n", "v1beta1"))
	n.AwaitLatest("scaffolded", v[1].Name())
}

func TestCRDThatIsNeverServedIsNamed(t *testing.T) {
	t.Parallel()
	o := convertedBy(first("unserved"), "\n", "v1")
	n := shared.Tenant(t, o)
	n.Create(o.CRD())
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.StepFailed, o.CRD().Name, "caBundle")
	rig.Edit(n, o.CRD().Name, func(c *crd) { c.Spec.Conversion.Webhook.ClientConfig.CABundle = nil })
	n.AwaitLatest(o.Package, o.Name())
}

func TestKind03_UnusableNameHoldsUpNoNeighbour(t *testing.T) {
	t.Parallel()
	misnamed := first("other").CRD()
	misnamed.Name = "a/b.example.com"
	bad := shipping(first("slashed"), string(fixture.YAML(t, misnamed)))
	good := first("unbothered")
	n := shared.Tenant(t, bad, good)
	n.Subscribe(bad.Package)
	awaitPrevented(n, 0, bad, finding.InvalidManifest, "a/b.example.com", "metadata.name")
	runAtRest(n, good)
}

func TestTwoDeploymentsOfOneName(t *testing.T) {
	t.Parallel()
	o := first("namesakes").Edited(func(c *csv) {
		declared := &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
		*declared = append(*declared, (*declared)[0])
		(*declared)[1].Spec.Replicas = new(int32(2))
	})
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.InvalidInstallStrategy, "two different Deployments named namesakes")
}
