package setup

import (
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/api/marketplace"
	api "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// TestOnASandbox shares one, whose pods run no code.
func TestOnASandbox(t *testing.T) {
	t.Parallel()
	h, err := host.New()
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	c, err := rig.NewClient(h.Config)
	must(t, err)
	t.Run("SetupAndTeardown", func(t *testing.T) { testSetupAndTeardown(t, h, c) })
	t.Run("Defaults", func(t *testing.T) { testDefaults(t, h, c) })
	t.Run("LeavingTheMarketplace", func(t *testing.T) { testLeavingTheMarketplace(t, h, c) })
	t.Run("LeavingAddons", func(t *testing.T) { testLeavingAddons(t, h, c) })
}

func testSetupAndTeardown(t *testing.T, h *host.Host, c client.Client) {
	n := &rig.Namespace{TB: t, Client: c, Name: "davit"}
	run := func(args ...string) result { return davit(t, append(args, "--kubeconfig", h.Kubeconfig)...) }
	setup := func(args ...string) result {
		return run(append([]string{"setup", "--no-wait", "--public-catalog=false", "--default-groups=false"}, args...)...)
	}
	deployment := func() *appsv1.Deployment { return rig.Get[appsv1.Deployment](n, chart.Manager) }

	setup("-n", n.Name, "--dry-run").want(t, 0, "Would write Deployment davit/davit-manager")
	setup("-n", n.Name, "--monitoring").want(t, 1, "Prometheus Operator")
	setup("-n", n.Name, "--values", file(t, "volumeMounts: [{name: absent, mountPath: /a}]")).want(t, 1, "nothing was changed", "absent")
	rig.AwaitGone[corev1.Namespace](n, n.Name)
	rig.AwaitGone[rbacv1.ClusterRoleBinding](n, chart.Manager)

	// The namespace admits only restricted pods.
	setup("-n", n.Name, "--image=example.test/davit:1", "--replicas=2", "--env=A=b", "--file=ca.crt="+file(t, "PEM")).want(t, 0, "Setting up")
	rig.Want(n, "the level", rig.Get[corev1.Namespace](n, n.Name).Labels["pod-security.kubernetes.io/enforce"], "restricted")
	first := rig.Await(n, chart.Manager, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 2 })
	rig.Get[policyv1.PodDisruptionBudget](n, chart.Manager)
	setup().want(t, 0, "Updating davit in namespace davit")
	rig.Want(n, "the generation after a repeat", deployment().Generation, first.Generation)

	setup("--image=example.test/davit:2", "--replicas=1", "--global-namespace=marketplace").want(t, 0)
	run("catalog", "list").want(t, 0, "no catalogs in namespace marketplace")
	container := deployment().Spec.Template.Spec.Containers[0]
	rig.Want(n, "the image and the variable", []string{container.Image, container.Env[0].Value}, []string{"example.test/davit:2", "b"})
	rig.AwaitGone[policyv1.PodDisruptionBudget](n, chart.Manager)
	rig.Get[corev1.ConfigMap](n, "davit-files")
	setup("--reset-values").want(t, 0)
	rig.Want(n, "variables after a reset", len(deployment().Spec.Template.Spec.Containers[0].Env), 0)
	rig.AwaitGone[corev1.ConfigMap](n, "davit-files")

	setup("-n", "other").want(t, 1, "set up in namespace davit")
	keep := func(format, values string) {
		rig.Edit(n, "davit-setup", func(s *corev1.Secret) { s.StringData = map[string]string{"format": format, "values": values} })
	}
	keep("1", `{"createNamespace":true,"image":"example.test/kept:1"}`)
	setup("--dry-run").want(t, 0, "1 pod of example.test/kept:1")
	keep("2", "{}")
	setup().want(t, 1, "format", "--reset-values")
	n.Delete(&corev1.Secret{ObjectMeta: n.Meta("davit-setup")})
	setup().want(t, 1, "settings are not known")
	rig.Edit(n, chart.Manager, func(b *rbacv1.ClusterRoleBinding) {
		b.Annotations = map[string]string{"meta.helm.sh/release-name": "r"}
	})
	setup().want(t, 1, "helm upgrade")

	register := func(group, version, service string) *apiregistrationv1.APIService {
		api := &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: version + "." + group}, Spec: apiregistrationv1.APIServiceSpec{
			Group: group, Version: version, GroupPriorityMinimum: 1, VersionPriority: 1, Service: &apiregistrationv1.ServiceReference{Namespace: n.Name, Name: service},
		}}
		n.Create(api)
		return api
	}
	own, foreign := register("catalogs.davit.dev", "v1alpha1", chart.Service), register("packages.operators.coreos.com", "v1", "packageserver-service")
	n.Group("own", n.Name)
	run("teardown", "--dry-run").want(t, 0)
	deployment()
	run("teardown").want(t, 0, "helm -n davit uninstall r")
	rig.AwaitGone[apiregistrationv1.APIService](n, own.Name)
	rig.AwaitGone[appsv1.Deployment](n, chart.Manager)
	rig.AwaitGone[corev1.Service](n, chart.Service)
	rig.AwaitGone[corev1.ServiceAccount](n, chart.Manager)
	rig.AwaitGone[rbacv1.ClusterRoleBinding](n, chart.Manager)
	rig.Get[operatorsv1.OperatorGroup](n, "own")
	rig.Get[apiextensionsv1.CustomResourceDefinition](n, "subscriptions.operators.coreos.com")
	run("teardown", "-n", n.Name).want(t, 0, "not set up")
	n.Delete(foreign) // It fails unless teardown left it.
}

// testDefaults has an empty registry on loopback stand in for the public catalog's.
func testDefaults(t *testing.T, h *host.Host, c client.Client) {
	global, operators := &rig.Namespace{TB: t, Client: c, Name: rig.Global}, &rig.Namespace{TB: t, Client: c, Name: "operators"}
	global.Group("mine", global.Name)
	h.Options.DefaultOperatorsNamespace, h.Options.DefaultCatalog = operators.Name, imagetest.Registry(t)+"/catalog:latest"
	awaitTurn := func(last string) {
		rig.Await(global, "cluster", func(config *operatorsv1.OLMConfig) bool {
			return slices.Contains(strings.Fields(config.Annotations["davit.dev/created-defaults.v1"]), last)
		})
	}
	h.StartManager()
	awaitTurn("olm/operatorhubio-catalog")
	rig.Await(operators, "global-operators", func(g *operatorsv1.OperatorGroup) bool { return slices.Equal(g.Status.Namespaces, []string{""}) })
	source := rig.Get[v1alpha1.CatalogSource](global, "operatorhubio-catalog")
	rig.Want(global, "the catalog", []string{source.Spec.Image, source.Spec.UpdateStrategy.RawInterval}, []string{h.Options.DefaultCatalog, "60m"})
	rig.AwaitGone[operatorsv1.OperatorGroup](global, "olm-operators") // It would have been the second.

	must(t, h.StopManager())
	global.Delete(source)
	h.Options.DefaultOperatorsNamespace = "openshift-operators"
	h.StartManager()
	awaitTurn("openshift-operators/global-operators")
	rig.AwaitGone[v1alpha1.CatalogSource](global, source.Name)
}

// testLeavingTheMarketplace has invalid objects, which get their finalizers and contact nothing.
func testLeavingTheMarketplace(t *testing.T, h *host.Host, c client.Client) {
	n := &rig.Namespace{TB: t, Client: c, Name: "market"}
	must(t, cluster.BootstrapMarketplace(t.Context(), c, n.Name))
	add := func(name string, finalizers ...string) {
		meta := metav1.ObjectMeta{Namespace: n.Name, Name: name, Finalizers: finalizers}
		n.Create(&marketplace.OperatorSource{ObjectMeta: meta, Spec: marketplace.OperatorSourceSpec{Type: marketplace.TypeAppRegistry}})
	}
	restart := func(namespaces ...string) {
		must(t, h.StopManager())
		h.Options.Marketplace.Namespaces = namespaces
		h.StartManager()
	}
	awaitFinalizers := func(each int) {
		rig.Await(n, "source", func(s *marketplace.OperatorSource) bool {
			return len(s.Finalizers) == each+1 && s.Finalizers[0] == "example.com/other"
		})
		rig.Await(n, "config", func(c *marketplace.CatalogSourceConfig) bool { return len(c.Finalizers) == each })
	}
	add("source", "example.com/other")
	n.Create(&marketplace.CatalogSourceConfig{ObjectMeta: n.Meta("config")})
	restart(n.Name)
	awaitFinalizers(1)
	restart()
	awaitFinalizers(0)
	restart(n.Name)
	awaitFinalizers(1)

	must(t, h.StopManager())
	add("foreign", marketplace.OperatorSourceFinalizer)
	davit(t, "teardown", "--kubeconfig", h.Kubeconfig).want(t, 0)
	awaitFinalizers(0)
	rig.Want(n, "the finalizers of what davit never served", len(rig.Get[marketplace.OperatorSource](n, "foreign").Finalizers), 1)
}

// testLeavingAddons runs while there is no manager, after one has made the CRD.
func testLeavingAddons(t *testing.T, h *host.Host, c client.Client) {
	n := &rig.Namespace{TB: t, Client: c}
	for _, name := range []string{"staying", "leaving"} {
		n.Create(&api.Addon{
			ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: []string{api.AddonFinalizer}}, Spec: api.AddonSpec{Digest: "sha256:" + strings.Repeat("0", 64)},
		})
	}
	n.Delete(rig.Get[api.Addon](n, "leaving"))
	davit(t, "teardown", "--kubeconfig", h.Kubeconfig).want(t, 0, "Add-on leaving was being removed")
	rig.AwaitGone[api.Addon](n, "leaving")
	rig.Want(n, "the finalizers of an Addon", len(rig.Get[api.Addon](n, "staying").Finalizers), 0)
}
