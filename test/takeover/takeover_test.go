package takeover

import (
	"errors"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manager"
	"github.com/davit/davit/test/rig"
)

const packagesAPI = "v1.packages.operators.coreos.com"

func shop(version, replaces string) fixture.Operator {
	op := fixture.Operator{Package: "shop", Version: version, Replaces: replaces}
	return op.WithWebhooks(v1alpha1.ValidatingAdmissionWebhook, v1alpha1.MutatingAdmissionWebhook, v1alpha1.ConversionWebhook).Edited(func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.ClusterPermissions = []v1alpha1.StrategyDeploymentPermissions{{
			ServiceAccountName: "shop", Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}},
		}}
	})
}

func multi(pkg string, versions ...string) []fixture.Operator {
	chain := fixture.Chain(pkg, versions...)
	for i := range chain {
		chain[i] = chain[i].Edited(func(c *csv) {
			c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeMultiNamespace, Supported: true})
		})
	}
	return chain
}

// story is one cluster from OLM to davit and back.
type story struct {
	*world
	// OLM has finished in operators, and holds team back for the sake of the Manual "careful".
	operators, team olm
	offered         []fixture.Operator
	before          map[string]string
}

var running = []string{"shop", "gauges", "careful", "eager", "settled"}

func TestTakeOverAndHandBack(t *testing.T) {
	t.Parallel()
	s := &story{world: newWorld(t)}
	for _, chapter := range []func(){
		s.underOLM, s.refused, s.unreadableCatalog, s.takeOver, s.heldUpgrades, s.upgradeAndRollBack, s.uninstall, s.olmComesBack, s.handBack,
	} {
		if chapter(); t.Failed() {
			return
		}
	}
}

func (s *story) underOLM() {
	home := s.home.group()
	home.Create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "olm"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: home.Name, Name: "olm"}},
	})
	home.Create(&networkingv1.NetworkPolicy{ObjectMeta: home.Meta("deny-all"), Spec: networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Ingress", "Egress"}}})
	home.controller("olm-operator", "olm", 2, "--protectedCopiedCSVNamespaces", "console")
	home.controller("catalog-operator", "olm", 1, "--namespace", home.Name)
	home.install(fixture.Operator{Package: "packageserver", Version: "0.1.0"}.WithAPIService("packages.operators.coreos.com"))

	first := shop("1.0.0", "")
	first.EditCRD = func(c *crd) { c.Annotations = map[string]string{"example.com/first": "only"} }
	gauges := fixture.Operator{Package: "gauges", Version: "1.0.0"}.WithAPIService("reports.gauges.example.com")
	careful, eager, settled, newcomer := multi("careful", "1.0.0", "2.0.0"), multi("eager", "1.0.0", "2.0.0", "3.0.0"), multi("settled", "1.0.0"), multi("newcomer", "1.0.0")
	s.offered = slices.Concat([]fixture.Operator{first, gauges}, careful, eager, settled, newcomer)
	home.offer(s.offered...)
	home.source("examples", "READY")

	s.operators = s.namespace("operators").group()
	s.operators.plan("install-done", v1alpha1.InstallPlanPhaseComplete, map[*subscription]string{
		s.operators.subscribed(first): first.Name(), s.operators.subscribed(gauges): gauges.Name(),
	})
	// Anyone may use OLM's label.
	s.namespace("annex").controller("olm-operator", "tenant", 1)
	s.team = s.namespace("team", "annex", "team").group()
	s.team.plan("install-waiting", v1alpha1.InstallPlanPhaseRequiresApproval, map[*subscription]string{
		s.team.subscribed(careful[0], rig.Manual): careful[1].Name(), s.team.subscribed(eager[0]): eager[1].Name(),
		s.team.subscribed(settled[0]): settled[0].Name(), s.team.Subscribe("newcomer"): newcomer[0].Name(),
	})
	s.before = s.snapshot(running...)
}

func (s *story) wantRefusal(err error) {
	s.Helper()
	if f, is := errors.AsType[*finding.Finding](err); !is || f.Code != finding.OLMRunning || !strings.HasPrefix(f.Object, "Deployment olm/") {
		s.Fatalf("the manager ended with %v, want OLMRunning", err)
	}
}

func (s *story) wantReplicas(olmOperator, catalogOperator int32) {
	s.Helper()
	replicas := func(name string) int32 { return *rig.Get[appsv1.Deployment](s.home.Namespace, name).Spec.Replicas }
	rig.Want(s.home.Namespace, "OLM's replicas", []int32{replicas("olm-operator"), replicas("catalog-operator")}, []int32{olmOperator, catalogOperator})
}

func (s *story) refused() {
	s.wantRefusal(manager.Run(s.Context(), s.ManagerConfig, s.Options))
	out := s.begin(append(slices.Clone(setupArgs), "--dry-run")...)(0,
		"scale Deployment olm/olm-operator from 2 to 0", "adopt 5 CSVs", "the CSV olm/packageserver.v0.1.0", "InstallPlan team/install-waiting", "NetworkPolicy",
		"OLM holds back namespace team, because Subscription careful is Manual",
		"eager: eager.v1.0.0 to eager.v2.0.0 is offered once as a Manual plan", "newcomer: nothing to newcomer.v1.0.0 is offered once", "careful.v2.0.0 stays Manual")
	if strings.Contains(out, "annex/olm-operator") || strings.Contains(out, "settled:") {
		s.Error("it names the tenant's Deployment, or an operator that has no upgrade")
	}
	s.begin(append(slices.Clone(setupArgs), "--ignore-catalog", "examples")...)(1, "names no CatalogSource", "olm/examples")
	rig.AwaitGone[appsv1.Deployment](s.home.Namespace, "davit-manager")
}

// versions has the resource version of each object of OLM's kinds.
func (s *story) versions() map[string]string {
	out := map[string]string{}
	for _, kind := range []string{"Subscription", "InstallPlan", "ClusterServiceVersion", "CatalogSource", "OperatorGroup"} {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "operators.coreos.com/v1alpha1", Kind: kind + "List"}}
		if kind == "OperatorGroup" {
			list.APIVersion = "operators.coreos.com/v1"
		}
		s.home.Must(s.client.List(s.Context(), list))
		for _, o := range list.Items {
			out[kind+" "+o.Namespace+"/"+o.Name] = o.ResourceVersion
		}
	}
	return out
}

func (s *story) unreadableCatalog() {
	s.home.source("private", "READY")
	s.home.source("dead", "TRANSIENT_FAILURE")
	before := s.versions()
	out := s.setup()(1, "cannot read every catalog", "CatalogSource olm/private", "OLM still runs")
	if strings.Contains(out, "olm/dead") {
		s.Error("a catalog that OLM cannot read either stands in the way")
	}
	s.wantReplicas(2, 1)
	rig.Want(s.home.Namespace, "the versions of OLM's objects after a trial", s.versions(), before)
}

func (s *story) takeOver() {
	s.setup("--ignore-catalog", "olm/private")(0, "CatalogSource olm/examples: 6 packages", "down under OLM too", "OLM has stopped", "davit runs")
	s.wantReplicas(0, 0)
	home := s.home.Namespace
	if args := rig.Get[appsv1.Deployment](home, "davit-manager").Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, "--protected-copied-csv-namespaces=console") {
		s.Errorf("OLM's setting is not among %v", args)
	}
	rig.Get[networkingv1.NetworkPolicy](home, "davit-manager")
	rig.Await(home, packagesAPI, func(api *apiregistrationv1.APIService) bool { return api.Spec.Service.Name == "davit-api" })
	rig.AwaitGone[csv](home, "packageserver.v0.1.0")
	rig.AwaitGone[appsv1.Deployment](home, "packageserver")
	rig.AwaitGone[corev1.Pod](home, "examples")
	rig.AwaitGone[corev1.Service](home, "examples")
	rig.AwaitGone[installPlan](s.team.Namespace, "install-waiting")

	for n, packages := range map[*rig.Namespace][]string{s.operators.Namespace: {"shop", "gauges"}, s.team.Namespace: {"careful", "eager", "settled"}} {
		for _, pkg := range packages {
			awaitAdopted(n, pkg)
		}
	}
	if ref := rig.Get[subscription](s.operators.Namespace, "shop").Status.InstallPlanRef; ref == nil || ref.Name != "install-done" {
		s.Errorf("the Subscription refers to %v, want OLM's plan", ref)
	}
	rig.Await(s.namespace("annex").Namespace, "eager.v1.0.0", func(c *csv) bool { return c.Status.Reason == v1alpha1.CSVReasonCopied })
	s.team.AwaitOffer("careful", "careful.v2.0.0")
	s.team.AwaitOffer("newcomer", "newcomer.v1.0.0")
	s.team.AwaitCondition("eager", davit.ConditionUpgradeHeld, davit.ReasonRequiresApproval, "eager.v2.0.0", "this once")
	rig.Await(s.team.Namespace, "settled", func(sub *subscription) bool { return sub.Annotations[davit.AnnotationHeldAt] == "" })
	s.wantUnchanged("after the takeover", s.before, running...)

	// Neither another setup nor another manager finds anything left to do.
	if out := s.setup()(0, "davit runs"); strings.Contains(out, "OLM") {
		s.Error("setup takes over again")
	}
	s.wantUnchanged("after a second setup", s.before, running...)
	for _, ip := range s.team.Plans() {
		rig.Want(home, "the approval of "+ip.Name, ip.Spec.Approved, false)
	}
}

// awaitAdopted returns once the CSV controller is through with the operator, and finds it in order.
func awaitAdopted(n *rig.Namespace, pkg string) {
	n.Helper()
	rig.Await(n, pkg, func(d *appsv1.Deployment) bool { return d.Labels["davit.dev/inherited.v1"] != "" })
	c := rig.Await(n, pkg+".v1.0.0", func(c *csv) bool { return len(c.Status.RequirementStatus) > 0 })
	if last := c.Status.Conditions[len(c.Status.Conditions)-1]; last.Phase != v1alpha1.CSVPhaseSucceeded || last.Message == "all Deployments are available" {
		n.Errorf("%s went through the phases %v", c.Name, c.Status.Conditions)
	}
	sub := rig.Await(n, pkg, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionReady) })
	for _, trouble := range []v1alpha1.SubscriptionConditionType{davit.ConditionBlocked, davit.ConditionDrifted, davit.ConditionCannotHeal, v1alpha1.SubscriptionInstallPlanMissing} {
		if rig.Is(sub, trouble) {
			n.Errorf("%s has %v", pkg, sub.Status.GetCondition(trouble))
		}
	}
}

func (s *story) heldUpgrades() {
	// Only the hop that OLM held needs approval.
	s.davit("approve", "eager", "-n", "team")
	s.team.AwaitLatest("eager", "eager.v3.0.0")
	sub := rig.Await(s.team.Namespace, "eager", func(sub *subscription) bool { return sub.Annotations[davit.AnnotationHeldAt] == "" })
	rig.Want(s.team.Namespace, "the approval", sub.GetInstallPlanApproval(), v1alpha1.ApprovalAutomatic)
	s.awaitGone("eager.v1.0.0")
	s.team.WantCSVs("careful.v1.0.0", "eager.v3.0.0", "settled.v1.0.0")

	// What OLM promoted is withdrawn like davit's own.
	rig.Edit(s.team.Namespace, "group", func(g *operatorsv1.OperatorGroup) { g.Spec.TargetNamespaces = []string{"team"} })
	rig.AwaitGone[rbacv1.RoleBinding](s.namespace("annex").Namespace, "settled.v1.0.0-settled-OLMsHash")
	rig.Await(s.team.Namespace, "settled", func(d *appsv1.Deployment) bool { return d.Spec.Template.Annotations["olm.targetNamespaces"] == "team" })
}

func (s *story) wantWebhooksOf(owner string) {
	s.Helper()
	var all admissionv1.ValidatingWebhookConfigurationList
	s.home.Must(s.client.List(s.Context(), &all, client.MatchingLabels{"olm.webhook-description-generate-name": "validate.shop.example.com"}))
	if len(all.Items) != 1 || all.Items[0].Labels["olm.owner"] != owner {
		s.Errorf("want one webhook configuration, of %s, got %v", owner, all.Items)
	}
}

func (s *story) upgradeAndRollBack() {
	n := s.operators.Namespace
	// The preview has the names that exist.
	s.begin("uninstall", "shop", "--dry-run")(0, "Role operators/shop.v1.0.0-shop-OLMsHash", "ClusterRole shop.v1.0.0-shop-OLMsHash", "ClusterRoleBinding shop.v1.0.0-OLMsClusterHash")

	s.home.offer(append(s.offered, shop("2.0.0", "1.0.0"))...)
	n.AwaitLatest("shop", "shop.v2.0.0")
	s.awaitGone("shop.v1.0.0")
	s.wantWebhooksOf("shop.v2.0.0")
	live := rig.Get[crd](n, "widgets.shop.example.com")
	if _, kept := live.Annotations["example.com/first"]; kept || live.Spec.Conversion.Webhook == nil {
		s.Errorf("the CRD has the annotations %v and the conversion %v; want a webhook, and nothing of the first version", live.Annotations, live.Spec.Conversion)
	}

	s.davit("rollback", "shop")
	n.AwaitSucceeded("shop.v1.0.0")
	rig.AwaitGone[csv](n, "shop.v2.0.0")
	s.awaitGone("shop.v2.0.0")
	s.wantWebhooksOf("shop.v1.0.0")
	const secret = "Secret operators/shop-service-cert"
	rig.Want(n, "the certificate", s.snapshot("shop")[secret], s.before[secret])
}

func (s *story) uninstall() {
	// People delete the CSV first, and it must not come back.
	s.operators.Delete(rig.Get[csv](s.operators.Namespace, "gauges.v1.0.0"))
	s.operators.AwaitBlocked("gauges", finding.CSVDeleted)
	s.awaitGone("gauges")
	rig.AwaitGone[apiregistrationv1.APIService](s.home.Namespace, "v1.reports.gauges.example.com")

	s.davit("uninstall", "settled")
	s.awaitGone("settled")
}

func (s *story) olmComesBack() {
	rig.Edit(s.team.Namespace, "eager", func(sub *subscription) {
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, davit.AnnotationVersion, "<4.0.0")
	})
	s.team.Publish(fixture.Operator{Package: "local", Version: "1.0.0"})
	s.team.AwaitOffer("careful", "careful.v2.0.0")

	rig.Edit(s.home.Namespace, "catalog-operator", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(1)) })
	rig.AwaitGone[apiregistrationv1.APIService](s.home.Namespace, packagesAPI)
	rig.AwaitGone[apiregistrationv1.APIService](s.home.Namespace, "v1alpha1.catalogs.davit.dev")
	s.wantRefusal(s.StopManager())
}

func (s *story) handBack() {
	before := s.snapshot("shop", "careful", "eager")
	for _, name := range []string{"careful", "eager"} {
		rig.Edit(s.team.Namespace, name, func(sub *subscription) { metav1.SetMetaDataAnnotation(&sub.ObjectMeta, "olm.generated-by", "gone") })
	}
	migrating := rig.Get[crd](s.home.Namespace, "widgets.shop.example.com")
	conditions := len(migrating.Status.Conditions)
	migrating.Status.Conditions = append(migrating.Status.Conditions, apiextensionsv1.CustomResourceDefinitionCondition{Type: davit.ConditionMigrationFailed, Status: "True"})
	s.home.Must(s.client.Status().Update(s.Context(), migrating))
	s.begin("teardown", "--hand-back")(0,
		"team/eager Manual, since only davit.dev/version", "team/newcomer Manual, since only davit.dev/held-at", "operators/shop Manual",
		"CatalogSource team/examples", "OLM cannot read", "scale Deployment olm/olm-operator to 2", "the cluster is OLM's")
	s.begin("teardown", "--hand-back")(0, "the cluster is OLM's")
	s.wantReplicas(2, 1)
	s.wantUnchanged("after handing back", before, "shop", "careful", "eager")

	home := s.home.Namespace
	rig.Want(home, "the package server's API", rig.Get[csv](home, "packageserver.v0.1.0").Spec.APIServiceDefinitions.Owned[0].GetName(), packagesAPI)
	rig.AwaitGone[corev1.ConfigMap](home, "davit-takeover")
	rig.AwaitGone[networkingv1.NetworkPolicy](home, "davit-manager")
	rig.Want(home, "the catalog's conditions", len(rig.Get[v1alpha1.CatalogSource](home, "examples").Status.Conditions), 0)
	rig.Want(home, "the CRD's conditions", len(rig.Get[crd](home, migrating.Name).Status.Conditions), conditions)
	careful := rig.Get[subscription](s.team.Namespace, "careful")
	for _, ip := range s.team.Plans() {
		rig.Want(home, "the phase of "+ip.Name, ip.Status.Phase, v1alpha1.InstallPlanPhaseComplete)
		if ip.Spec.Generation > careful.Status.InstallPlanGeneration {
			s.Errorf("OLM could take %s for its next plan", ip.Name)
		}
	}
	// Only careful has lost its plan.
	rig.Want(home, "what generated the Subscriptions",
		[]string{careful.Annotations["olm.generated-by"], rig.Get[subscription](s.team.Namespace, "eager").Annotations["olm.generated-by"]}, []string{"", "gone"})
	var subs v1alpha1.SubscriptionList
	home.Must(s.client.List(s.Context(), &subs))
	for _, sub := range subs.Items {
		if status := sub.Status; len(status.Conditions) != 1 || status.Conditions[0].Type != v1alpha1.SubscriptionCatalogSourcesUnhealthy || status.CurrentCSV != status.InstalledCSV {
			s.Errorf("%s has the status %+v", sub.Name, status)
		}
		rig.Want(home, sub.Name+" being Manual", sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual, sub.Name != "gauges")
	}
}
