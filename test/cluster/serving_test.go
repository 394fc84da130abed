//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func Test145_WebhooksAndAPIServiceOfARealOperator(t *testing.T) {
	s := start(t, "serving")
	old := servingOperator(s, "1.0.0", "", "v1alpha1", "v1")
	next := servingOperator(s, "1.1.0", "1.0.0", "v1alpha1", "v1", "v2")
	s.publish(old)
	s.Group("all")
	s.Subscribe(s.pkg)
	s.AwaitSucceeded(old.Name())

	c := caller{api: dynamic.NewForConfigOrDie(s.config), group: old.Group(), namespace: s.Name}
	// Nothing from here on is tried twice: Succeeded promises that the operator answers.
	_, err := c.widgets("v1alpha1").Create(t.Context(), c.widget("v1alpha1", "stored", "length", "small"), metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, c.widgets("v1").Delete(context.Background(), "stored", metav1.DeleteOptions{})) })

	step := func(name string, run func(*testing.T, *rig.Namespace)) {
		if !t.Run(name, func(t *testing.T) { run(t, &rig.Namespace{TB: t, Client: s.Client, Name: s.Name}) }) {
			t.FailNow()
		}
	}
	step("validation, mutation, conversion and the APIService answer", func(t *testing.T, _ *rig.Namespace) {
		for _, call := range c.calls() {
			must(t, call(t.Context()))
		}
	})

	step("no call fails while the certificate rotates", func(t *testing.T, n *rig.Namespace) {
		before, err := c.report(t.Context(), "serial")
		must(t, err)
		pod := awaitOnePod(n, "")
		defer c.keepCalling(t)()
		past := fmt.Appendf(nil, `{"status": {"certsRotateAt": %q}}`, time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
		csv := &v1alpha1.ClusterServiceVersion{ObjectMeta: n.Meta(old.Name())}
		must(t, n.Client.Status().Patch(t.Context(), csv, client.RawPatch(types.MergePatchType, past)))

		awaitOnePod(n, pod.Name)
		rig.Await(n, old.Name(), func(csv *v1alpha1.ClusterServiceVersion) bool {
			return csv.Status.Phase == v1alpha1.CSVPhaseSucceeded && csv.Status.CertsRotateAt != nil && csv.Status.CertsRotateAt.After(time.Now())
		})
		if after, err := c.report(t.Context(), "serial"); err != nil || after == before {
			t.Errorf("the certificate's serial number was %s, and is %s; error: %v", before, after, err)
		}
	})

	step("an upgrade serves its new version first and stores it last", func(t *testing.T, n *rig.Namespace) {
		pod := awaitOnePod(n, "")
		defer c.keepCalling(t)()
		s.publish(old, next)
		awaitStorageMove(n, next, "v2")
		if err := n.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), &corev1.Pod{}); !apierrors.IsNotFound(err) {
			t.Errorf("v2 is stored while the old pod, which cannot convert to it, is still there; error: %v", err)
		}
		n.AwaitLatest(s.pkg, next.Name())
		if restarts := awaitOnePod(n, pod.Name).Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("the new pod failed to start %d times", restarts)
		}
		if got, err := c.report(t.Context(), "operator"); err != nil || got != next.Name() {
			t.Errorf("the APIService is served by %q; error: %v", got, err)
		}
		must(t, c.wantStored(t.Context(), "v2", "capacity"))
		for _, call := range c.calls() {
			must(t, call(t.Context()))
		}
	})
}

// servingOperator has every kind of webhook and an APIService. It stores the last of the API versions.
func servingOperator(s *scene, version, replaces string, apiVersions ...string) fixture.Operator {
	o := fixture.Operator{Package: s.pkg, Version: version, Replaces: replaces, Image: s.image}
	o.EditCRD = func(crd *apiextensionsv1.CustomResourceDefinition) {
		type props = map[string]apiextensionsv1.JSONSchemaProps
		crd.Spec.Versions = nil
		for i, name := range apiVersions {
			field := map[string]string{"v1alpha1": "length", "v1": "size", "v2": "capacity"}[name]
			crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
				Name: name, Served: true, Storage: i == len(apiVersions)-1,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object", Properties: props{"spec": {Type: "object", Properties: props{field: {Type: "string"}}}},
				}},
			})
		}
	}
	o.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
		container := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0]
		container.Args = []string{"serve"}
		container.Env = []corev1.EnvVar{{Name: "GROUP", Value: o.Group()}, {Name: "VERSIONS", Value: strings.Join(apiVersions, ",")}}
		container.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Path: "/ready", Port: intstr.FromInt32(fixture.ServingPort)},
		}}
	}
	return o.WithWebhooks(v1alpha1.ValidatingAdmissionWebhook, v1alpha1.MutatingAdmissionWebhook, v1alpha1.ConversionWebhook).
		WithAPIService("status." + o.Group())
}

// awaitOnePod returns the namespace's only pod, once that is not the one named.
func awaitOnePod(n *rig.Namespace, not string) *corev1.Pod {
	n.Helper()
	var pods corev1.PodList
	sandboxtest.Eventually(n.TB, "one pod other than "+not, func() error {
		if n.List(&pods); len(pods.Items) != 1 || pods.Items[0].Name == not {
			return fmt.Errorf("there are %d pods", len(pods.Items))
		}
		return nil
	})
	return &pods.Items[0]
}

// awaitStorageMove requires an API version to be served before the CSV succeeds, and stored only after.
func awaitStorageMove(n *rig.Namespace, o fixture.Operator, version string) {
	n.Helper()
	servedEarly := false
	sandboxtest.Eventually(n.TB, version+" to be stored", func() error {
		// The CSV is read second, so it is no older than the CRD.
		crd, csv := rig.Get[apiextensionsv1.CustomResourceDefinition](n, o.CRD().Name), &v1alpha1.ClusterServiceVersion{}
		n.Must(client.IgnoreNotFound(n.Client.Get(n.Context(), client.ObjectKey{Namespace: n.Name, Name: o.Name()}, csv)))
		succeeded := slices.ContainsFunc(csv.Status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool {
			return c.Phase == v1alpha1.CSVPhaseSucceeded
		})
		served := slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version && v.Served })
		servedEarly = servedEarly || served && !succeeded
		switch {
		case crd.Spec.Conversion.Strategy != apiextensionsv1.WebhookConverter:
			n.Fatalf("the CRD's conversion became %s", crd.Spec.Conversion.Strategy)
		case !slices.Contains(crd.Status.StoredVersions, version):
			return fmt.Errorf("%s is %s: %s", o.Name(), csv.Status.Phase, csv.Status.Message)
		case !succeeded:
			n.Fatalf("%s is stored while %s is %q", version, o.Name(), csv.Status.Phase)
		case !servedEarly:
			n.Fatalf("%s was not served before %s succeeded", version, o.Name())
		}
		return nil
	})
}

// caller uses the operator through the API server.
type caller struct {
	api              dynamic.Interface
	group, namespace string
}

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

func (c caller) calls() map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"validation": func(ctx context.Context) error {
			_, err := c.widgets("v1").Create(ctx, c.widget("v1", "probe", "size", "huge"), dryRun)
			if err == nil || !strings.Contains(err.Error(), "denied the request: no widget is that large") {
				return errors.Join(errors.New("the operator did not refuse a huge widget"), err)
			}
			return nil
		},
		"mutation": func(ctx context.Context) error {
			got, err := c.widgets("v1").Create(ctx, c.widget("v1", "probe", "size", ""), dryRun)
			if err != nil {
				return err
			}
			return wantField(got, "size", "medium")
		},
		"conversion": func(ctx context.Context) error {
			return errors.Join(c.wantStored(ctx, "v1alpha1", "length"), c.wantStored(ctx, "v1", "size"))
		},
		"APIService": func(ctx context.Context) error {
			_, err := c.report(ctx, "serial")
			return err
		},
	}
}

// keepCalling makes each call over and over until it is stopped. Any that fails, fails the test.
func (c caller) keepCalling(t *testing.T) (stop func()) {
	calling, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for name, call := range c.calls() {
		callers.Go(func() {
			made, failed := 0, 0
			wait.UntilWithContext(calling, func(context.Context) {
				made++
				if err := call(t.Context()); err != nil {
					if failed++; failed <= 3 {
						t.Errorf("%s at %s: %v", name, time.Now().Format(time.StampMilli), err)
					}
				}
			}, 50*time.Millisecond)
			t.Logf("%s: %d of %d calls failed", name, failed, made)
		})
	}
	return func() {
		cancel()
		callers.Wait()
	}
}

func (c caller) widgets(version string) dynamic.ResourceInterface {
	return c.api.Resource(schema.GroupVersionResource{Group: c.group, Version: version, Resource: "widgets"}).Namespace(c.namespace)
}

func (c caller) widget(version, name, field, value string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": c.group + "/" + version, "kind": "Widget", "metadata": map[string]any{"name": name}, "spec": map[string]any{field: value},
	}}
}

func (c caller) wantStored(ctx context.Context, version, field string) error {
	got, err := c.widgets(version).Get(ctx, "stored", metav1.GetOptions{})
	if err != nil {
		return err
	}
	return wantField(got, field, "small")
}

func wantField(widget *unstructured.Unstructured, field, want string) error {
	if got, _, _ := unstructured.NestedString(widget.Object, "spec", field); got != want {
		return fmt.Errorf("in %s the spec is %v, want %s: %s", widget.GetAPIVersion(), widget.Object["spec"], field, want)
	}
	return nil
}

// report returns a field of what the APIService serves.
func (c caller) report(ctx context.Context, field string) (string, error) {
	reports := schema.GroupVersionResource{Group: "status." + c.group, Version: "v1", Resource: "reports"}
	report, err := c.api.Resource(reports).Get(ctx, "now", metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	value, _ := report.Object[field].(string)
	if value == "" {
		return "", fmt.Errorf("the report lacks %s: %v", field, report.Object)
	}
	return value, nil
}
