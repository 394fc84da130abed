package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/tenancy"
)

var hooked = shop.WithWebhooks(v1alpha1.ValidatingAdmissionWebhook, v1alpha1.MutatingAdmissionWebhook, v1alpha1.ConversionWebhook).WithAPIService("status.example.com")

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func trusting(ca string) Setting {
	return Setting{
		Group:        tenancy.Group{Targets: []string{corev1.NamespaceAll}},
		Certificates: map[string]certificate.Rotation{"shop": {Current: certificate.Serving{CA: []byte(ca)}}},
	}
}

func TestServiceHasEachPortOnce(t *testing.T) {
	csv := hooked.CSV()
	csv.Spec.WebhookDefinitions[0].ContainerPort = 0
	csv.Spec.WebhookDefinitions[1].ContainerPort, csv.Spec.WebhookDefinitions[1].TargetPort = 8443, new(intstr.FromString("https"))
	servers := Servers(csv)
	var got []string
	for _, p := range servers[0].Service().Spec.Ports {
		got = append(got, fmt.Sprintf("%s: %d to %s", p.Name, p.Port, &p.TargetPort))
	}
	wantEqual(t, "servers", len(servers), 1)
	wantEqual(t, "ports", got, []string{"9443: 9443 to 9443", "443: 443 to 443", "8443: 8443 to https"})
	wantEqual(t, "the Service of a name with dots", ServiceName("a.b"), "a-b-service")
}

func TestSecretFormat1(t *testing.T) {
	sample := map[string][]byte{
		"tls.crt": []byte("cert"), "tls.key": []byte("key"), "olmCAKey": []byte("ca"),
		"davit.v1.next.crt": []byte("next cert"), "davit.v1.next.key": []byte("next key"), "davit.v1.next-ca.crt": []byte(",next ca"),
		"davit.v1.previous-ca.crt": []byte(",previous ca"),
	}
	server, r := Servers(hooked.CSV())[0], Rotation(&corev1.Secret{Data: sample})
	wantEqual(t, "what was read", []string{string(r.Current.Key), string(r.Next.Key), string(r.Bundle())}, []string{"key", "next key", "ca,next ca,previous ca"})
	wantEqual(t, "what is written", server.Secret(r).Data, sample)
	settled := certificate.Rotation{Current: r.Current}
	wantEqual(t, "keys outside a rotation", len(server.Secret(settled).Data), 3)
	wantEqual(t, "olmcahash, which only the current CA moves", CAHash(r), CAHash(settled))
}

func TestCertificateDisplacesMountsAtItsPaths(t *testing.T) {
	csv := hooked.CSV()
	pod := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec
	pod.Volumes = []corev1.Volume{{Name: "cert"}, {Name: "shared"}}
	pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "cert", MountPath: "/tmp/k8s-webhook-server/serving-certs/"}}
	pod.Containers = append(pod.Containers, corev1.Container{VolumeMounts: []corev1.VolumeMount{
		{Name: "shared", MountPath: "/apiserver.local.config/certificates"}, {Name: "shared", MountPath: "/data"},
	}})
	before := csv.DeepCopy()
	got := Deployments(csv, trusting("ca"))[0].Spec.Template.Spec
	var volumes []string
	for _, v := range got.Volumes {
		volumes = append(volumes, v.Name)
	}
	both := []corev1.VolumeMount{
		{Name: "apiservice-cert", MountPath: "/apiserver.local.config/certificates"}, {Name: "webhook-cert", MountPath: "/tmp/k8s-webhook-server/serving-certs"},
	}
	wantEqual(t, "volumes", volumes, []string{"shared", "apiservice-cert", "webhook-cert"})
	wantEqual(t, "the first container's mounts", got.Containers[0].VolumeMounts, both)
	wantEqual(t, "the second's", got.Containers[1].VolumeMounts, append([]corev1.VolumeMount{{Name: "shared", MountPath: "/data"}}, both...))
	wantEqual(t, "the CSV", csv.Spec.InstallStrategy, before.Spec.InstallStrategy)
}

func TestCallers(t *testing.T) {
	csv := hooked.WithAPIService("status.example.com").CSV()
	csv.Spec.WebhookDefinitions[0].GenerateName = strings.Repeat("a", 62) + ".example.com"
	var kinds []string
	for _, caller := range Servers(csv)[0].Callers(trusting("ca")) {
		kinds = append(kinds, caller.GetObjectKind().GroupVersionKind().Kind)
		service, ca := Called(caller)
		wantEqual(t, "what is called", service+" "+string(ca), "shop-service ca")
		for _, value := range caller.GetLabels() {
			wantEqual(t, "faults of the label "+value, validation.IsValidLabelValue(value), nil)
		}
	}
	wantEqual(t, "kinds", kinds, []string{"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"})
}

func TestEditedWebhookLastsUntilItsDefinitionChanges(t *testing.T) {
	csv := hooked.CSV()
	desired := func(ca string) Resource { return Servers(csv)[0].Callers(trusting(ca))[0] }
	live := desired("old").(*admissionv1.ValidatingWebhookConfiguration)
	live.Webhooks[0].TimeoutSeconds = new(int32(3))
	if Update(live, desired("old")) != nil {
		t.Error("the edit causes a write")
	}
	rotated := Update(live, desired("new")).(*admissionv1.ValidatingWebhookConfiguration).Webhooks[0]
	wantEqual(t, "after a rotation", fmt.Sprintf("%d %s", *rotated.TimeoutSeconds, rotated.ClientConfig.CABundle), "3 new")
	csv.Spec.WebhookDefinitions[0].TimeoutSeconds = new(int32(7))
	wantEqual(t, "after a new definition", *Update(live, desired("old")).(*admissionv1.ValidatingWebhookConfiguration).Webhooks[0].TimeoutSeconds, 7)
}

func TestShippedConversionAndServiceGiveWay(t *testing.T) {
	o := hooked
	o.EditCRD = func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Annotations = map[string]string{"cert-manager.io/inject-ca-from": "system/cert", "kept": "yes"}
		crd.Spec.Conversion = Conversion(&v1alpha1.WebhookDescription{DeploymentName: "elsewhere"}, "system", []byte("shipped"))
	}
	op := rendered(t, "ns", o, "{apiVersion: v1, kind: Service, metadata: {name: shop-service}}")
	wantEqual(t, "the conversion", ConvertedBy(op.CRDs[0], op.CSV), &apiextensionsv1.WebhookClientConfig{
		Service: &apiextensionsv1.ServiceReference{Namespace: "ns", Name: "shop-service", Path: new("/convert"), Port: new(int32(fixture.ServingPort))},
	})
	wantEqual(t, "the annotations", op.CRDs[0].Annotations, map[string]string{"kept": "yes"})
	if len(op.Findings) != 1 || !op.Findings[0].Warning {
		t.Errorf("want one warning about the Service, got %v", op.Findings)
	}
	if ConvertedBy(op.CRDs[0], rendered(t, "other", o).CSV) != nil {
		t.Error("an install in another namespace passes for the converter")
	}
}

func TestDeferStorage(t *testing.T) {
	// The last version is the stored one.
	crd := func(versions ...string) *apiextensionsv1.CustomResourceDefinition {
		out := &apiextensionsv1.CustomResourceDefinition{}
		for i, name := range versions {
			out.Spec.Versions = append(out.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Storage: i == len(versions)-1})
		}
		return out
	}
	csv, next := types.NamespacedName{Namespace: "ns", Name: "shop.v2"}, crd("v1", "v2")
	DeferStorage(next, crd("v1"), csv)
	wantEqual(t, "storage", []bool{next.Spec.Versions[0].Storage, next.Spec.Versions[1].Storage}, []bool{true, false})
	wantEqual(t, "format 1", next.Annotations, map[string]string{"davit.dev/next-storage-version": "1/ns/shop.v2/v2"})
	if version, deferred := DeferredStorage(next, csv); version != "v2" || !deferred {
		t.Errorf("deferred: %q, %t", version, deferred)
	}
	if _, deferred := DeferredStorage(next, types.NamespacedName{Namespace: "ns", Name: "shop.v"}); deferred {
		t.Error("it is deferred for another CSV")
	}
	for _, versions := range [][]string{{"v2", "v1"}, {"v2"}} {
		next := crd(versions...)
		DeferStorage(next, crd("v1"), csv)
		wantEqual(t, "a CRD with nothing to defer", next, crd(versions...))
	}
}
