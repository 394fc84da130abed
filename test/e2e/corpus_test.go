package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// TestRealOperators installs the head of every starter package. It is not
// parallel with the rest, since indexing takes all cores.
func TestRealOperators(t *testing.T) {
	fixture.Long(t)
	w := ownWorld(t, map[string]string{"starter": filepath.Join(fixture.Corpus(t, "starter"), "operators")})
	tenant := func(t *testing.T) *rig.Namespace {
		n := rig.NewNamespace(t, w.Client, "starter")
		n.Group("own", n.Name)
		return n
	}
	global := func(t *testing.T) *rig.Namespace {
		n := rig.NewNamespace(t, w.Client, "starter")
		n.Group("own")
		return n
	}
	// These go again, because other versions of their CRDs follow.
	for _, c := range []struct {
		namespace          func(*testing.T) *rig.Namespace
		pkg, channel, head string
	}{
		{global, "authorino-operator", "", "authorino-operator.v0.16.0"},
		{tenant, "prometheus", "", "prometheusoperator.0.56.3"},
		{tenant, "strimzi-kafka-operator", "strimzi-1.x", "strimzi-cluster-operator.v1.2.0"},
	} {
		t.Run(c.head, func(t *testing.T) {
			n := c.namespace(t)
			n.Subscribe(c.pkg, rig.Channel(c.channel))
			n.AwaitLatest(c.pkg, c.head)
			uninstall(n, n.AwaitSucceeded(c.head))
		})
	}
	var running []*rig.Namespace
	for _, c := range []struct {
		namespace             func(*testing.T) *rig.Namespace
		pkg, head             string
		dependencies          []string
		deployments, webhooks int
	}{
		{global, "argocd-operator", "argocd-operator.v0.18.0", nil, 1, 0},
		{global, "cert-manager", "cert-manager.v1.16.5", nil, 3, 2},
		{global, "community-kubevirt-hyperconverged", "kubevirt-hyperconverged-operator.v1.18.1", nil, 12, 8},
		{tenant, "etcd", "etcdoperator.v0.9.4", nil, 1, 0},
		{tenant, "grafana-operator", "grafana-operator.v5.24.0", nil, 1, 0},
		{global, "kuadrant-operator", "kuadrant-operator.v0.11.1", []string{"authorino-operator.v0.13.0", "dns-operator.v0.6.0", "limitador-operator.v0.11.0"}, 5, 0},
		{tenant, "rabbitmq-messaging-topology-operator", "rabbitmq-messaging-topology-operator.v1.19.3", []string{"rabbitmq-cluster-operator.v2.22.3"}, 2, 15},
	} {
		t.Run(c.head, func(t *testing.T) {
			n := c.namespace(t)
			n.Subscribe(c.pkg)
			n.AwaitLatest(c.pkg, c.head)
			for _, name := range append(c.dependencies, c.head) {
				n.AwaitSucceeded(name)
			}
			var deployments appsv1.DeploymentList
			n.List(&deployments)
			want(t, "Deployments and admission webhooks", []int{len(deployments.Items), admissionWebhooks(n)}, []int{c.deployments, c.webhooks})
			running = append(running, &rig.Namespace{Client: n.Client, Name: n.Name})
		})
	}
	t.Run("pelorus with its pinned dependencies", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("pelorus-operator")
		n.AwaitLatest("pelorus-operator", "pelorus-operator.v0.0.9")
		all := []string{"grafana-operator.v4.8.0", "pelorus-operator.v0.0.9", "prometheusoperator.0.47.0"}
		for _, name := range all {
			n.AwaitSucceeded(name)
		}
		var subs v1alpha1.SubscriptionList
		n.List(&subs)
		for _, sub := range subs.Items {
			n.AwaitLatest(sub.Name, sub.Status.InstalledCSV)
		}
		n.WantCSVs(all...)
		plans := n.Plans()
		want(t, "Subscriptions and plans", []int{len(subs.Items), len(plans)}, []int{3, 1})
		want(t, "the plan's CSVs", plans[0].Spec.ClusterServiceVersionNames, all)
	})
	t.Run("keycloak through every hop", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("keycloak-operator", rig.Channel("fast"), rig.Starting("keycloak-operator.v26.6.0"))
		// Each hop has its own time.
		for hop := range 7 {
			rig.Await(n, "keycloak-operator", func(sub *subscription) bool { return sub.Status.InstallPlanGeneration > hop })
		}
		sub := n.AwaitLatest("keycloak-operator", "keycloak-operator.v26.7.1")
		want(t, "plans made, one for each of 26.6.0 to 26.6.4, 26.7.0 and 26.7.1", sub.Status.InstallPlanGeneration, 7)
		n.WantCSVs("keycloak-operator.v26.7.1")
	})
	t.Run("strimzi at the head of its default channel", func(t *testing.T) {
		n := tenant(t)
		n.Subscribe("strimzi-kafka-operator")
		n.AwaitLatest("strimzi-kafka-operator", "strimzi-cluster-operator.v0.51.0")
	})
	t.Run("no writes at rest", func(t *testing.T) {
		for _, n := range running {
			n.TB = t
		}
		w.Namespace(t, chain("marker", "1.0.0", "1.1.0")...)
		probe(t, w, 0, running...)
		want(t, "writes", probe(t, w, w.Writes.Mark(), running...), []string{})
	})
}

// uninstall removes a namespace, and the CRDs of a CSV in it.
func uninstall(n *rig.Namespace, installed *csv) {
	n.Helper()
	n.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
	rig.AwaitGone[csv](n, installed.Name)
	for _, owned := range installed.Spec.CustomResourceDefinitions.Owned {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: owned.Name}}
		n.Must(client.IgnoreNotFound(n.Client.Delete(n.Context(), crd)))
	}
	for _, owned := range installed.Spec.CustomResourceDefinitions.Owned {
		rig.AwaitGone[apiextensionsv1.CustomResourceDefinition](n, owned.Name)
	}
}

// admissionWebhooks counts the configurations of a namespace's CSVs.
func admissionWebhooks(n *rig.Namespace) int {
	n.Helper()
	var validating admissionv1.ValidatingWebhookConfigurationList
	var mutating admissionv1.MutatingWebhookConfigurationList
	for _, list := range []client.ObjectList{&validating, &mutating} {
		n.Must(n.Client.List(n.Context(), list, client.MatchingLabels{"olm.owner.namespace": n.Name}))
	}
	return len(validating.Items) + len(mutating.Items)
}

// TestPerformanceAddonFollowsItsChannels has a conversion webhook, a stored
// object, and channels that only skipRange links.
func TestPerformanceAddonFollowsItsChannels(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	const pkg = "performance-addon-operator"
	field := fixture.Corpus(t, "field")
	w := ownWorld(t, map[string]string{"field": filepath.Join(field, "operators")})
	n := rig.NewNamespace(t, w.Client, "field")
	n.Group("all")
	n.Subscribe(pkg, rig.Channel("4.7"))
	n.AwaitLatest(pkg, pkg+".v4.7.0")

	sample, err := os.ReadFile(filepath.Join(field, "samples", "performance_profile.yaml"))
	n.Must(err)
	profile := &unstructured.Unstructured{}
	n.Must(yaml.Unmarshal(sample, profile))
	n.Create(profile)
	for _, channel := range []string{"4.8", "4.9", "4.10"} {
		rig.Edit(n, pkg, func(s *subscription) { s.Spec.Channel = channel })
		n.AwaitLatest(pkg, pkg+".v"+channel+".0")
		n.WantCSVs(pkg + ".v" + channel + ".0")
		crd := rig.Get[apiextensionsv1.CustomResourceDefinition](n, "performanceprofiles.performance.openshift.io")
		want(t, "the conversion", crd.Spec.Conversion.Strategy, apiextensionsv1.WebhookConverter)
		for _, version := range []string{"v1", "v2"} {
			got := &unstructured.Unstructured{}
			got.SetGroupVersionKind(profile.GroupVersionKind().GroupKind().WithVersion(version))
			n.Must(n.Client.Get(t.Context(), client.ObjectKeyFromObject(profile), got))
			isolated, _, _ := unstructured.NestedString(got.Object, "spec", "cpu", "isolated")
			want(t, "the profile's isolated CPUs in "+version, isolated, "1-3")
		}
	}
}
