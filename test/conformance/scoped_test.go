package conformance

import (
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

const installer = "installer"

// scopedTenant is a tenant whose group names an account without rights.
func scopedTenant(t *testing.T) *rig.Namespace {
	t.Helper()
	n := namespace(t)
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta(installer)})
	group := &operatorGroup{ObjectMeta: n.Meta("group")}
	group.Spec.TargetNamespaces, group.Spec.ServiceAccountName = []string{n.Name}, installer
	n.Create(group)
	return n
}

func ruleFor(verbs, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Split(verbs, ","), APIGroups: []string{group}, Resources: resources}
}

// installerRules are enough for o in its own namespace. They allow no patch.
func installerRules(o fixture.Operator) []rbacv1.PolicyRule {
	return append(o.CSV().Spec.InstallStrategy.StrategySpec.Permissions[0].Rules,
		ruleFor("create", v1alpha1.GroupName, "clusterserviceversions", "subscriptions"), ruleFor("create,update", "", "serviceaccounts"),
		ruleFor("create,update", rbacv1.GroupName, "roles", "rolebindings"), ruleFor("create,update", "apps", "deployments"))
}

// grantInstaller gives the account of n rules in a namespace, or with "" in all.
func grantInstaller(n *rig.Namespace, namespace string, rules ...rbacv1.PolicyRule) {
	n.Helper()
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: n.Name, Name: installer}}
	meta := metav1.ObjectMeta{Namespace: namespace, GenerateName: "grant-"}
	if namespace != "" {
		role := &rbacv1.Role{ObjectMeta: meta, Rules: rules}
		n.Create(role)
		n.Create(&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role.Name}})
		return
	}
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: n.Name, UID: rig.Get[corev1.Namespace](n, n.Name).UID}}
	role := &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}
	n.Create(role)
	n.Create(&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}})
}

// awaitLacking returns once the Subscription's refusal has that text.
func awaitLacking(n *rig.Namespace, name, text string) {
	n.Helper()
	rig.Await(n, name, func(sub *subscription) bool {
		blocked := sub.Status.GetCondition(davit.ConditionBlocked)
		return blocked.Reason == string(finding.AccountLacksRights) && strings.Contains(blocked.Message, text)
	})
}

func wantNothingInstalled(n *rig.Namespace, o fixture.Operator) {
	n.Helper()
	n.WantCSVs()
	err := admin.Get(n.Context(), client.ObjectKey{Name: o.CRD().Name}, &crd{})
	rig.Want(n, "the CRD is absent", apierrors.IsNotFound(err), true)
}

func Test93_94_95_96_RefusalListsEveryRight(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	v := versions(n, "bound", "1.0.0", "2.0.0")
	n.Publish(v[0])
	n.Subscribe(v[0].Package)
	n.AwaitBlocked(v[0].Package, finding.AccountLacksRights, "in "+n.Name+" [create on clusterserviceversions.operators.coreos.com, deployments.apps, "+
		"rolebindings.rbac.authorization.k8s.io, roles.rbac.authorization.k8s.io, serviceaccounts] [get,list,watch on widgets."+v[0].Group()+"]. Next")
	wantNothingInstalled(n, v[0])
	rig.Want(n, "the number of plans", len(n.Plans()), 0)
	awaitPlanEvent(n, v[0].Package, string(finding.AccountLacksRights))

	// Nothing here is for CRDs.
	grantInstaller(n, n.Name, installerRules(v[0])...)
	sub := n.AwaitLatest(v[0].Package, v[0].Name())
	rig.Want(n, "the plan's account", awaitPlanComplete(n, sub.Status.InstallPlanRef.Name).Status.AttenuatedServiceAccountRef.Name, installer)

	pulling := []corev1.LocalObjectReference{{Name: "added-by-hand"}}
	rig.Edit(n, v[0].Package, func(a *corev1.ServiceAccount) { a.ImagePullSecrets = pulling })
	upgradeThrough(n, v[0], withField(v[1], "more", crdSchema{Type: "string"}))
	rig.Want(n, "the new field", widgetFields(rig.Get[crd](n, v[0].CRD().Name))["more"].Type, "string")
	rig.Want(n, "the account's pull secrets", rig.Get[corev1.ServiceAccount](n, v[0].Package).ImagePullSecrets, pulling)
}

func Test93_95_HandWrittenPlanIsBoundToo(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	writePlan(n, "by-hand", inlineStep(n, "", plainConfigMap), inlineStep(n, "",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: wide}, rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]}"))
	refused := awaitInstalledReason(n, "by-hand", v1alpha1.InstallPlanReasonInstallCheckFailed, "[create on configmaps, roles.rbac.authorization.k8s.io] [get on secrets]")
	for _, step := range refused.Status.Plan {
		rig.Want(n, step.Resource.Kind, step.Status, v1alpha1.StepStatusUnknown)
	}
	grantInstaller(n, n.Name, ruleFor("create", "", "configmaps"), ruleFor("create,escalate", rbacv1.GroupName, "roles"))
	awaitPlanComplete(n, "by-hand")
}

func Test97_98_CSVRecovers(t *testing.T) {
	t.Parallel()
	for name, remedy := range map[string]func(*rig.Namespace){
		"rights are granted": func(n *rig.Namespace) { grantInstaller(n, n.Name, ruleFor("create", "apps", "deployments")) },
		"no account is named": func(n *rig.Namespace) {
			rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.ServiceAccountName = "" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := scopedTenant(t)
			o := operator(n, "bound")
			n.ByHand(o)
			n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonComponentFailedNoRetry)
			remedy(n)
			n.AwaitSucceeded(o.Name())
		})
	}
}

func Test98_SubscriptionResumesWithoutTheAccount(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	o := operator(n, "bound")
	n.Delete(&corev1.ServiceAccount{ObjectMeta: n.Meta(installer)})
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.ServiceAccountNotFound, installer)
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta(installer)})
	n.AwaitBlocked(o.Package, finding.AccountLacksRights)
	rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.ServiceAccountName = "" })
	n.AwaitLatest(o.Package, o.Name())
}

func TestScopedPlanIsDryRun(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	o := operator(n, "bound")
	grantInstaller(n, n.Name, installerRules(o)...)
	n.Create(&corev1.ResourceQuota{ObjectMeta: n.Meta("none"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"count/deployments.apps": resource.MustParse("0")}}})
	rig.Await(n, "none", func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) > 0 })
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.QuotaExceeded, "Deployment "+n.Name+"/"+o.Package, "quota")
	wantNothingInstalled(n, o)
}

func TestScopedPromotionNeedsRightsInTheTargets(t *testing.T) {
	t.Parallel()
	n, target := scopedTenant(t), namespace(t)
	o := operator(n, "bound")
	o.EditCSV = func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules = []rbacv1.PolicyRule{getRule("secrets")}
		c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeMultiNamespace, Supported: true})
	}
	grantInstaller(n, n.Name, installerRules(o)...)
	retarget := func(targets ...string) {
		rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.TargetNamespaces = targets })
	}
	retarget(n.Name, target.Name)
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.AccountLacksRights, "in "+target.Name+" [create on rolebindings.rbac.authorization.k8s.io, roles.rbac.authorization.k8s.io] [get on secrets]")
	retarget(n.Name)
	n.AwaitLatest(o.Package, o.Name())

	// Nor does a group that widens afterwards give more, even to an account that may write roles there.
	grantInstaller(n, target.Name, ruleFor("create", rbacv1.GroupName, "roles", "rolebindings"))
	retarget(n.Name, target.Name)
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonComponentFailedNoRetry)
	awaitAccountMay(n, o.Package, "secrets", target.Name, false)
	grantInstaller(n, target.Name, getRule("secrets"))
	n.AwaitSucceeded(o.Name())
	awaitAccountMay(n, o.Package, "secrets", target.Name, true)
}

func TestScopedLabelsPromoteNothing(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	o := reading(operator(n, "bound"), []string{"pods"}, nil)
	// The account may promote anything, so only davit's choice of roles is on trial.
	grantInstaller(n, "", append(installerRules(o), ruleFor("create,update,escalate,bind", rbacv1.GroupName, "clusterroles", "clusterrolebindings"))...)
	install(n, o)
	labelled := n.Meta("labelled")
	labelled.Labels = map[string]string{"olm.managed": "true", "olm.owner": o.Name(), "olm.owner.namespace": n.Name, "olm.owner.kind": v1alpha1.ClusterServiceVersionKind}
	n.Create(&rbacv1.Role{ObjectMeta: labelled, Rules: []rbacv1.PolicyRule{getRule("secrets")}})
	n.Create(&rbacv1.RoleBinding{ObjectMeta: labelled, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: labelled.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: o.Package}}})
	rig.Edit(n, o.Name(), func(c *csv) { c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules[0] = getRule("pods", "secrets") })

	rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.TargetNamespaces = nil })
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.Spec.Template.Annotations["olm.targetNamespaces"] == "" })
	awaitAccountMay(n, o.Package, "pods", "default", true)
	awaitAccountMay(n, o.Package, "secrets", "default", false)
}

func TestScopedInstallAndAnotherOperatorsCRD(t *testing.T) {
	t.Parallel()
	n, owner := scopedTenant(t), tenant(t)
	v := versions(n, "shared", "1.0.0", "2.0.0")
	name := v[0].CRD().Name
	install(owner, v[0])
	grantInstaller(n, n.Name, installerRules(v[0])...)

	// The same CRD may be used, and that earns no say over it, whatever the bundle's annotations claim.
	v[0].EditCRD = func(c *crd) {
		c.Annotations = map[string]string{"operatorframework.io/installed-alongside-1": n.Name + "/" + v[0].Name()}
	}
	install(n, v[0])
	rig.Want(n, "the annotations", installedAlongside(n, v[0]), []string{owner.Name + "/" + v[0].Name()})
	owner.Delete(&subscription{ObjectMeta: owner.Meta(v[0].Package)})
	owner.Delete(&csv{ObjectMeta: owner.Meta(v[0].Name())})
	rig.AwaitGone[csv](owner, v[0].Name())

	n.Publish(v[0], withField(v[1], "more", crdSchema{Type: "string"}))
	awaitLacking(n, v[0].Package, "cluster-wide [update on customresourcedefinitions.apiextensions.k8s.io named "+name+"]")
	rig.Want(n, "the generation", rig.Get[crd](n, name).Generation, 1)
	update := ruleFor("update", apiextensionsv1.GroupName, "customresourcedefinitions")
	update.ResourceNames = []string{name}
	grantInstaller(n, "", update)
	n.AwaitLatest(v[0].Package, v[1].Name())
	rig.Want(n, "the new field", widgetFields(rig.Get[crd](n, name))["more"].Type, "string")
}

func TestScopedCRDsThatNeedMore(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	administrators, calling, shadowing := operator(n, "admins"), operator(n, "calling"), operator(n, "shadowing")
	n.Create(administrators.CRD())
	calling.EditCRD = func(c *crd) {
		c.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: n.Name, Name: "none"}},
		}}
	}
	shadow := shadowing.CRD()
	shadow.Name, shadow.Spec.Group = "widgets."+rbacv1.GroupName, rbacv1.GroupName
	shadowing.Manifests = map[string]string{"shadow.yaml": string(fixture.YAML(t, shadow))}
	all := []fixture.Operator{withField(administrators, "more", crdSchema{Type: "string"}), calling, shadowing}
	n.Publish(all...)
	for _, o := range all {
		grantInstaller(n, n.Name, installerRules(o)...)
		n.Subscribe(o.Package)
	}
	awaitLacking(n, administrators.Package, "rights: cluster-wide [update on customresourcedefinitions.apiextensions.k8s.io named "+administrators.CRD().Name+"]")
	awaitLacking(n, calling.Package, "rights: cluster-wide [create on customresourcedefinitions.apiextensions.k8s.io] [patch on")
	n.AwaitBlocked(shadowing.Package, finding.ReservedCRD, shadow.Name)
	wantNothingInstalled(n, calling)
}

func TestScopedOperatorWithWebhooks(t *testing.T) {
	t.Parallel()
	n := scopedTenant(t)
	rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.TargetNamespaces = nil })
	o := operator(n, "served").WithWebhooks(v1alpha1.ValidatingAdmissionWebhook, v1alpha1.ConversionWebhook)
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.AccountLacksRights, "validatingwebhookconfigurations", "tokenreviews", "in kube-system", "patch on customresourcedefinitions")

	grantInstaller(n, "", append(installerRules(o), ruleFor("create,update", "", "secrets", "services"),
		ruleFor("create,escalate,bind", rbacv1.GroupName, "roles", "clusterroles", "clusterrolebindings"),
		ruleFor("create,update", "admissionregistration.k8s.io", "validatingwebhookconfigurations"),
		ruleFor("create,patch", apiextensionsv1.GroupName, "customresourcedefinitions"))...)
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "the conversion", rig.Get[crd](n, o.CRD().Name).Spec.Conversion.Strategy, apiextensionsv1.WebhookConverter)
}
