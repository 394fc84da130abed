package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// TestServing takes one operator with every kind of webhook and an APIService through its life.
func TestServing(t *testing.T) {
	t.Parallel()
	w := ownWorld(t, nil)
	v := chain("served", "1.0.0", "2.0.0", "3.0.0")
	first, second, doomed := withEveryCaller(v[0], "v1alpha1", "v1"), withEveryCaller(v[1], "v1alpha1", "v1", "v2"), withEveryCaller(v[2], "v1alpha1", "v1", "v2")
	doomed.Manifests = map[string]string{"doomed.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: doomed}}"}
	n := w.Namespace(t, append(chain("marker", "1.0.0", "1.1.0"), first)...)
	n.Group("own")
	n.Subscribe(first.Package)
	n.AwaitLatest(first.Package, first.Name())
	s := served{api: dynamic.NewForConfigOrDie(w.Config), group: first.Group(), namespace: n.Name}
	_, err := s.resource(s.group, "v1", "widgets").Create(t.Context(), s.widget("stored"), metav1.CreateOptions{})
	n.Must(err)
	secret := render.SecretName(first.Package)
	conversion := func(n *rig.Namespace) *apiextensionsv1.WebhookClientConfig {
		return rig.Get[apiextensionsv1.CustomResourceDefinition](n, first.CRD().Name).Spec.Conversion.Webhook.ClientConfig
	}
	// awaitNewCertificate requires pods with a certificate other than that of old, and callers that trust both.
	awaitNewCertificate := func(n *rig.Namespace, old *corev1.Secret) {
		rig.Await(n, first.Package, func(d *appsv1.Deployment) bool {
			return d.Spec.Template.Annotations[render.AnnotationCAHash] != old.Annotations[render.AnnotationCAHash] &&
				d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == d.Status.UpdatedReplicas
		})
		status := n.AwaitSucceeded(first.Name()).Status
		now := render.Rotation(rig.Get[corev1.Secret](n, secret))
		rig.Want(n, "certsRotateAt", status.CertsRotateAt.Unix(), now.Due().Unix())
		if trusted := conversion(n).CABundle; !bytes.Contains(trusted, now.Current.CA) || !bytes.Contains(trusted, render.Rotation(old).Current.CA) {
			n.Error("the CRD does not trust both the old CA and the new")
		}
	}
	step := func(name string, run func(*testing.T, *rig.Namespace)) {
		if !t.Run(name, func(t *testing.T) { run(t, &rig.Namespace{TB: t, Client: n.Client, Name: n.Name}) }) {
			t.FailNow()
		}
	}

	step("no call fails across a rotation", func(t *testing.T, n *rig.Namespace) {
		old := rig.Get[corev1.Secret](n, secret)
		defer s.keepCalling(t)()
		past := client.RawPatch(types.MergePatchType, []byte(`{"status": {"certsRotateAt": "2020-01-01T00:00:00Z"}}`))
		n.Must(n.Client.Status().Patch(t.Context(), &csv{ObjectMeta: n.Meta(first.Name())}, past))
		awaitNewCertificate(n, old)
	})
	step("a deleted Secret is replaced", func(t *testing.T, n *rig.Namespace) {
		old := rig.Get[corev1.Secret](n, secret)
		n.Delete(old)
		awaitNewCertificate(n, old)
		sandboxtest.Eventually(t, "calls to pass", func() error { return s.call(t.Context()) })
	})
	step("no writes at rest or after a restart", func(t *testing.T, n *rig.Namespace) {
		probe(t, w, 0, n)
		mark := w.Writes.Mark()
		n.Must(w.StopManager())
		w.StartManager()
		want(t, "writes", probe(t, w, mark, n), []string{})
	})
	step("an upgrade moves the stored version", func(t *testing.T, n *rig.Namespace) {
		w.Publish(n, second)
		n.AwaitLatest(second.Package, second.Name())
		rig.Await(n, second.CRD().Name, func(crd *apiextensionsv1.CustomResourceDefinition) bool {
			return slices.Equal(crd.Status.StoredVersions, []string{"v1", "v2"}) && !metav1.HasAnnotation(crd.ObjectMeta, render.AnnotationStorage)
		})
		rig.AwaitGone[csv](n, first.Name())
		want(t, "admission webhooks", admissionWebhooks(n), 2)
		sandboxtest.Eventually(t, "calls to pass", func() error { return s.call(t.Context()) })
	})
	step("a failed plan leaves the Service with the old version", func(t *testing.T, n *rig.Namespace) {
		w.Writes.Intercept(func(req *http.Request) *http.Response {
			if !strings.HasSuffix(req.URL.Path, "/configmaps/doomed") || req.URL.Query().Has("dryRun") {
				return nil
			}
			return &http.Response{
				StatusCode: http.StatusUnprocessableEntity, Request: req, Header: http.Header{"Content-Type": {"text/plain"}},
				Body: io.NopCloser(strings.NewReader("never")),
			}
		})
		w.Publish(n, doomed)
		rig.Await(n, doomed.Package, func(sub *subscription) bool { return rig.Is(sub, v1alpha1.SubscriptionInstallPlanFailed) })
		rig.Await(n, render.ServiceName(doomed.Package), func(s *corev1.Service) bool { return s.Labels[render.LabelOwner] == second.Name() })
		probe(t, w, 0, n)
		mark := w.Writes.Mark()
		probe(t, w, mark, n)
		want(t, "writes to its Service and Secret", w.Writes.Mentioning(mark, render.ServiceName(doomed.Package)), []string{})
		n.Must(s.call(t.Context()))
	})
}

// withEveryCaller stores the last of the API versions.
func withEveryCaller(o fixture.Operator, apiVersions ...string) fixture.Operator {
	o.EditCRD = func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions = slices.Repeat(crd.Spec.Versions, len(apiVersions))
		for i, name := range apiVersions {
			crd.Spec.Versions[i].Name, crd.Spec.Versions[i].Storage = name, i == len(apiVersions)-1
		}
	}
	return o.WithWebhooks(v1alpha1.ValidatingAdmissionWebhook, v1alpha1.MutatingAdmissionWebhook, v1alpha1.ConversionWebhook).
		WithAPIService("status." + o.Group())
}

// served uses such an operator through the API server.
type served struct {
	api              dynamic.Interface
	group, namespace string
}

func (s served) resource(group, version, name string) dynamic.ResourceInterface {
	return s.api.Resource(schema.GroupVersionResource{Group: group, Version: version, Resource: name}).Namespace(s.namespace)
}

func (s served) widget(name string) *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(schema.GroupVersionKind{Group: s.group, Version: "v1", Kind: "Widget"})
	widget.SetName(name)
	return widget
}

func (s served) call(ctx context.Context) error {
	_, admission := s.resource(s.group, "v1", "widgets").Create(ctx, s.widget("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	_, conversion := s.resource(s.group, "v1alpha1", "widgets").Get(ctx, "stored", metav1.GetOptions{})
	_, aggregation := s.resource("status."+s.group, "v1", "reports").List(ctx, metav1.ListOptions{})
	return errors.Join(admission, conversion, aggregation)
}

// keepCalling calls until it is stopped, and once more. The first call that fails, fails the test.
func (s served) keepCalling(t *testing.T) (stop func()) {
	calling, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- wait.PollUntilContextCancel(calling, 10*time.Millisecond, true, func(context.Context) (bool, error) { return false, s.call(t.Context()) })
	}()
	return func() {
		cancel()
		err := <-ended
		if errors.Is(err, context.Canceled) {
			err = s.call(t.Context())
		}
		if err != nil {
			t.Error(err)
		}
	}
}
