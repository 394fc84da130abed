package failures

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// leaveBehind creates a CRD that converts through the Service lost-service, which does not exist.
func leaveBehind(n *rig.Namespace, c *crd) *crd {
	n.Helper()
	c.Spec.Conversion = render.Conversion(&v1alpha1.WebhookDescription{DeploymentName: "lost", AdmissionReviewVersions: []string{"v1"}}, n.Name, nil)
	n.Create(c)
	return c
}

func TestKind19_NoServerAndNoneInTheBundle(t *testing.T) {
	t.Parallel()
	o := withWidgets(fixture.Operator{Package: "serverless", Version: "1.0.0"}, sizedWidgets, "v1alpha1", "v1")
	n := shared.Tenant(t)
	subscribeAhead(n, "serverless")
	left := leaveBehind(n, o.CRD())
	stored := widgets{n, o, "v1"}
	stored.put("kept", "{spec: {size: s}}")

	mark := shared.Writes.Mark()
	shared.Publish(n, o)
	n.AwaitBlocked("serverless", finding.ConversionUnavailable, left.Name, "Service "+n.Name+"/lost-service: does not exist", "do not delete the CRD")
	n.Create(&corev1.Service{ObjectMeta: n.Meta("lost-service"), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "lost"}, Ports: []corev1.ServicePort{{Port: 443}}}})
	awaitBlockedBy(n, "serverless", "lost-service: has no ready endpoint")
	shared.Writes.WantPrevented(n, mark, "serverless")

	// With a server the install goes on, and leaves the webhook in place.
	server := o.CSV().Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec
	server.Selector.MatchLabels["app"], server.Template.Spec.ServiceAccountName = "lost", ""
	n.Create(&appsv1.Deployment{ObjectMeta: n.Meta("lost"), Spec: server})
	n.AwaitLatest("serverless", o.Name())
	rig.Want(n, "the conversion", rig.Get[crd](n, left.Name).Spec.Conversion, left.Spec.Conversion)
	stored.awaitSpec("kept", "{size: s}")
}

func TestKind19_NoServerAndNoObjects(t *testing.T) {
	t.Parallel()
	o := withWidgets(fixture.Operator{Package: "objectless", Version: "1.0.0"}, sizedWidgets, "v1alpha1", "v1")
	n := shared.Tenant(t, o)
	left := leaveBehind(n, o.CRD())
	sandboxtest.Eventually(t, "the CRD to be served", func() error {
		return n.Client.List(t.Context(), &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": o.Group() + "/v1", "kind": "WidgetList"}})
	})
	n.Subscribe("objectless")
	n.AwaitLatest("objectless", o.Name())
	rig.Want(n, "the CRD's UID", awaitCRD(n, o, "v1alpha1 v1*; stored v1; None").UID, left.UID)
}

// An operator that converts serves all namespaces, and its CSV is copied to
// them, so these have a cluster to themselves.
func TestKind19_BundleBringsTheServer(t *testing.T) {
	t.Parallel()
	w := host.OwnWorld(t)
	everywhere := func(t *testing.T, operators ...fixture.Operator) *rig.Namespace {
		n := w.Namespace(t, operators...)
		n.Group("all")
		return n
	}

	// This is first, since copies would count as writes.
	t.Run("a leftover is checked and healed", func(t *testing.T) {
		o := withWidgets(fixture.Operator{Package: "reviving", Version: "1.0.0"}, "{spec: {type: object, properties: {size: {type: string, maxLength: 1}}}}", "v1alpha1", "v1").
			WithWebhooks(v1alpha1.ConversionWebhook)
		n := everywhere(t)
		subscribeAhead(n, "reviving")
		left := leaveBehind(n, withWidgets(o, sizedWidgets, "v1alpha1", "v1").CRD())
		stored := widgets{n, o, "v1"}
		stored.put("kept", "{spec: {size: large}}")
		mark := w.Writes.Mark()
		w.Publish(n, o)
		n.AwaitBlocked("reviving", finding.StoredObjectsInvalid, n.Name+"/kept (spec.size")
		w.Writes.WantPrevented(n, mark, "reviving")

		stored.put("kept", "{spec: {size: s}}")
		rig.Edit(n, left.Name, func(c *crd) { c.Labels = map[string]string{"look": "again"} })
		n.AwaitLatest("reviving", o.Name())
		wantCRDWarnings(n, "version v1alpha1: its conversion webhook has no server")
		rig.Want(n, "the CRD's UID", awaitCRD(n, o, "v1alpha1 v1*; stored v1; Webhook").UID, left.UID)
		widgets{n, o, "v1alpha1"}.awaitSpec("kept", "{size: s}")
	})

	t.Run("an upgrade introduces conversion", func(t *testing.T) {
		t.Parallel()
		v := fixture.Chain("introducing", "1.0.0", "2.0.0")
		v[1] = withWidgets(v[1], sizedWidgets, "v1", "v2").WithWebhooks(v1alpha1.ConversionWebhook)
		v[1].Image = "registry.invalid/introducing:missing"
		n := everywhere(t, v[0])
		n.Subscribe("introducing")
		n.AwaitLatest("introducing", v[0].Name())
		stored := widgets{n, v[0], "v1"}
		stored.put("kept", "{spec: {size: s}}")

		// While no new pod serves, the stored version is read and written as before.
		w.Publish(n, v[1])
		n.AwaitBlocked("introducing", finding.PodImageUnavailable)
		awaitCRD(n, v[0], "v1* v2; stored v1; Webhook")
		stored.put("kept", "{spec: {size: m}}")

		rig.Edit(n, v[1].Name(), func(c *csv) {
			c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].Image = "registry.invalid/introducing:found"
		})
		n.AwaitLatest("introducing", v[1].Name())
		awaitCRD(n, v[0], "v1 v2*; stored v1 v2; Webhook")
		widgets{n, v[0], "v2"}.awaitSpec("kept", "{size: m}")
	})

	t.Run("an upgrade ends conversion", func(t *testing.T) {
		t.Parallel()
		v := fixture.Chain("ending", "1.0.0", "2.0.0")
		v[0], v[1] = withWidgets(v[0], sizedWidgets, "v1alpha1*", "v1").WithWebhooks(v1alpha1.ConversionWebhook), withWidgets(v[1], sizedWidgets, "v1")
		n := everywhere(t, v...)
		n.Subscribe("ending", rig.Starting(v[0].Name()))
		n.AwaitBlocked("ending", finding.StoredVersionRemoved)
		widgets{n, v[0], "v1alpha1"}.put("kept", "{spec: {size: s}}")
		askForMigration(n, v[0], "true")
		n.AwaitLatest("ending", v[1].Name())
		awaitCRD(n, v[1], "v1*; stored v1; None")
		widgets{n, v[1], "v1"}.awaitSpec("kept", "{size: s}")
	})

	t.Run("performance-addon-operator", func(t *testing.T) {
		t.Parallel()
		const pkg = "performance-addon-operator"
		root := fixture.Corpus(t, "field")
		read := func(n *rig.Namespace, into any, name string) {
			data, err := os.ReadFile(filepath.Join(root, name))
			n.Must(err)
			n.Must(yaml.Unmarshal(data, into))
		}
		n := everywhere(t)
		left, profile := &crd{}, &unstructured.Unstructured{}
		read(n, left, "operators/"+pkg+"/4.9.0/manifests/performance.openshift.io_performanceprofiles_crd.yaml")
		read(n, profile, "samples/performance_profile.yaml")
		leaveBehind(n, left)
		sandboxtest.Eventually(t, "the profile to be stored", func() error { return n.Client.Create(t.Context(), profile) })
		converted := profile.DeepCopy()
		converted.SetAPIVersion("performance.openshift.io/v1")
		convert := func() error { return n.Client.Get(t.Context(), client.ObjectKeyFromObject(profile), converted) }
		if convert() == nil {
			t.Fatal("conversion works without its Service")
		}

		n.Catalog, n.CatalogNamespace = "field", n.Name
		n.Upload("field", filepath.Join(root, "operators"))
		n.Subscribe(pkg, rig.Channel("4.10"))
		n.AwaitLatest(pkg, pkg+".v4.10.0")
		sandboxtest.Eventually(t, "conversion to work", convert)
		rig.Want(n, "the profile's UID", converted.GetUID(), profile.GetUID())
		survivor := profile.DeepCopy()
		n.Must(n.Client.Get(t.Context(), client.ObjectKeyFromObject(profile), survivor))
		rig.Want(n, "the profile", survivor.Object, profile.Object)
	})
}
