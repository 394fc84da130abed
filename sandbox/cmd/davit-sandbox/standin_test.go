package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/sandbox/internal/pki"
)

func TestStandInAdmitsOnlyWhereARealPodCould(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), newOperator(t)
	pods, secrets := client.CoreV1().Pods(o.ns), client.CoreV1().Secrets(o.ns)
	hook := func(kind, version, ca string, port int) {
		apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: hook.example.com
  admissionReviewVersions: [%s]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
  objectSelector: {matchLabels: {checked: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
  clientConfig: {caBundle: %[4]s, service: {namespace: %[2]s, name: operator, path: /any, port: %[5]d}}`, kind, o.ns, version, ca, port))
	}
	expect := func(want string, kinds ...string) {
		t.Helper()
		for _, kind := range append(kinds, "Validating") {
			sandboxtest.Eventually(t, fmt.Sprintf("the %s webhook's answer to be %q", kind, want), func() error {
				probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe", Labels: map[string]string{"checked": kind}}}
				_, err := client.CoreV1().ConfigMaps(o.ns).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				if got := fmt.Sprint(err); !strings.Contains(got, want) {
					return errors.New(got)
				}
				return nil
			})
		}
	}
	const admitted = "<nil>"

	first, second := o.authority(), o.authority()
	hook("Validating", "v1", bundle(first), 443)
	hook("Mutating", "v1beta1", bundle(first), 443)
	expect(`service "operator" not found`, "Mutating")
	o.createService()
	expect(`no endpoints available for service "operator"`)
	o.createPod()
	expect("mounts no Secret with a certificate")
	o.issue("other", first, "other")
	expect("certificate is valid for other.")
	o.issue("serving", first, "operator")
	expect(admitted, "Mutating")

	hook("Validating", "v1", bundle(first), 8443)
	expect("no service port 8443")
	hook("Validating", "v1", bundle(second), 443)
	expect("certificate signed by unknown authority")
	o.issue("serving", second, "operator")
	expect(admitted)

	// Another bundle makes another connection, and so another handshake.
	check(t, secrets.Delete(ctx, "serving", metav1.DeleteOptions{}))
	hook("Validating", "v1", bundle(o.authority()), 443)
	expect("certificate signed by unknown authority")
	hook("Validating", "v1", bundle(first, second), 443)
	expect(admitted)

	for _, step := range [][2]string{{"a:crash", "no endpoints"}, {"a", admitted}} {
		patch := fmt.Sprintf(`{"spec": {"containers": [{"name": "main", "image": %q}]}}`, step[0])
		_, err := pods.Patch(ctx, "operator", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
		check(t, err)
		expect(step[1])
	}
	check(t, pods.Delete(ctx, "operator", metav1.DeleteOptions{}))
	expect("no endpoints")
	awaitGone(t, pods.Get, "operator")
	o.createPod()
	expect("certificate is valid for other.")
}

func TestStandInConvertsByAPIVersionAlone(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	ca := o.start()
	for _, review := range []string{"v1", "v1beta1"} {
		group := review + ".converted.example.com"
		apply(t, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%s}
spec:
  group: %[1]s
  scope: Cluster
  names: {kind: Thing, plural: things}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [%s]
      clientConfig: {caBundle: %s, service: {namespace: %s, name: operator, path: /convert}}`, group, review, ca, o.ns))
		const large = int64(1<<53 + 1) // A float would round it.
		apply(t, fmt.Sprintf("apiVersion: %s/v2\nkind: Thing\nmetadata: {name: thing}\nsize: %d", group, large))
		got, err := resourceClient(group+"/v1", "Thing").Get(t.Context(), "thing", get)
		check(t, err)
		if got.GetAPIVersion() != group+"/v1" || got.Object["size"] != large {
			t.Errorf("ConversionReview %s: got %v", review, got)
		}
	}
}

func TestStandInServesAnAPIService(t *testing.T) {
	ctx, o := t.Context(), newOperator(t)
	apply(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterserviceversions.operators.coreos.com}
spec:
  group: operators.coreos.com
  scope: Namespaced
  names: {kind: ClusterServiceVersion, plural: clusterserviceversions}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)
	apply(t, fmt.Sprintf(`
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: operator, namespace: %s}
spec: {apiservicedefinitions: {owned: [{group: served.example.com, version: v1, kind: Mouse, name: mice}]}}`, o.ns))
	authority, apiServices := o.authority(), resourceClient("apiregistration.k8s.io/v1", "APIService")
	o.issue("serving", authority, "operator")
	o.createService()
	kinds := map[string]string{"v1": "Mouse", "v2": "StandIn"}
	for version := range kinds {
		apply(t, fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %s.served.example.com}
spec:
  {group: served.example.com, version: %[1]s, groupPriorityMinimum: 2000, versionPriority: 15,
   caBundle: %s, service: {namespace: %s, name: operator}}`, version, bundle(authority), o.ns))
		defer func() { check(t, apiServices.Delete(ctx, version+".served.example.com", metav1.DeleteOptions{})) }()
	}
	awaitReason := func(want string) {
		t.Helper()
		sandboxtest.Eventually(t, "the reason "+want, func() error {
			got, err := apiServices.Get(ctx, "v1.served.example.com", get)
			if err == nil && !strings.Contains(fmt.Sprint(got.Object["status"]), "reason:"+want) {
				return fmt.Errorf("got %v", got.Object["status"])
			}
			return err
		})
	}
	awaitReason("MissingEndpoints")
	began := time.Now()
	o.createPod()
	awaitReason("Passed")
	t.Logf("Available %s after the pod was created", time.Since(began))

	for _, legacy := range []bool{false, true} {
		finder := discovery.NewDiscoveryClientForConfigOrDie(cluster.Config)
		finder.UseLegacyDiscovery = legacy
		sandboxtest.Eventually(t, "discovery", func() error {
			_, lists, err := memory.NewMemCacheClient(finder).ServerGroupsAndResources()
			for version, kind := range kinds {
				if !slices.ContainsFunc(lists, func(l *metav1.APIResourceList) bool {
					return l.GroupVersion == "served.example.com/"+version && len(l.APIResources) == 1 && l.APIResources[0].Kind == kind
				}) {
					err = errors.Join(err, fmt.Errorf("%s is missing", kind))
				}
			}
			return err
		})
	}
	_, err := client.Discovery().OpenAPISchema()
	check(t, err)
	mice := dynamic.NewForConfigOrDie(cluster.Config).Resource(schema.GroupVersionResource{Group: "served.example.com", Version: "v1", Resource: "mice"}).Namespace(o.ns)
	if list, err := mice.List(ctx, metav1.ListOptions{}); err != nil || list.GetKind() != "MouseList" || len(list.Items) > 0 {
		t.Errorf("list: got %v, %v", list, err)
	}
	if _, err := mice.Get(ctx, "one", get); !apierrors.IsNotFound(err) {
		t.Errorf("get: got %v", err)
	}
	if _, err := mice.Create(ctx, object(t, "apiVersion: served.example.com/v1\nkind: Mouse\nmetadata: {name: one}"), create); !apierrors.IsMethodNotSupported(err) {
		t.Errorf("create: got %v", err)
	}

	// Foreground deletion needs the garbage collector.
	other := newNamespace(t)
	_, err = client.AppsV1().Deployments(other).Create(ctx, deployment("web", "web"), create)
	check(t, err)
	check(t, client.AppsV1().Deployments(other).Delete(ctx, "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	awaitGone(t, client.AppsV1().Deployments(other).Get, "web")
	check(t, client.CoreV1().Namespaces().Delete(ctx, other, metav1.DeleteOptions{}))
	awaitGone(t, client.CoreV1().Namespaces().Get, other)

	check(t, client.CoreV1().Pods(o.ns).Delete(ctx, "operator", metav1.DeleteOptions{}))
	awaitReason("MissingEndpoints")
}

// operator is a pod and a Service, both named "operator", in a namespace of their own.
type operator struct {
	t  *testing.T
	ns string
}

func newOperator(t *testing.T) operator { return operator{t: t, ns: newNamespace(t)} }

// start makes all that a call needs, and returns the caBundle.
func (o operator) start() string {
	authority := o.authority()
	o.issue("serving", authority, "operator")
	o.createService()
	o.createPod()
	return bundle(authority)
}

func (o operator) authority() *pki.Authority {
	authority, err := pki.NewAuthority("test")
	check(o.t, err)
	return authority
}

func (o operator) issue(secret string, authority *pki.Authority, service string) {
	pair, err := authority.Server(net.IPv4(192, 0, 2, 1), service+"."+o.ns+".svc")
	check(o.t, err)
	apply(o.t, fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s, namespace: %s}\nstringData: {cert: %q, key: %q}", secret, o.ns, pair.Cert, pair.Key))
}

func (o operator) createService() {
	_, err := client.CoreV1().Services(o.ns).Create(o.t.Context(), &corev1.Service{ObjectMeta: named("operator"), Spec: corev1.ServiceSpec{
		Selector: selector("operator").MatchLabels, Ports: []corev1.ServicePort{{Port: 443, TargetPort: intstr.FromString("https")}},
	}}, create)
	check(o.t, err)
}

func (o operator) createPod() {
	apply(o.t, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: operator, namespace: %s, labels: {app: operator}}
spec:
  containers:
  - name: main
    image: a
    ports: [{name: https, containerPort: 9443}]
    volumeMounts: [{name: other, mountPath: /other}, {name: serving, mountPath: /serving}]
  volumes:
  - {name: other, projected: {sources: [{secret: {name: other}}]}}
  - {name: serving, secret: {secretName: serving, items: [{key: cert, path: tls.crt}, {key: key, path: tls.key}]}}`, o.ns))
}

func bundle(authorities ...*pki.Authority) string {
	var all []byte
	for _, authority := range authorities {
		all = append(all, authority.PEM...)
	}
	return base64.StdEncoding.EncodeToString(all)
}

func resourceClient(apiVersion, kind string) dynamic.NamespaceableResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(apiVersion, kind))
	return dynamic.NewForConfigOrDie(cluster.Config).Resource(resource)
}

// apply keeps trying, since the kind may be new.
func apply(tb testing.TB, manifest string) {
	tb.Helper()
	obj := object(tb, manifest)
	sandboxtest.Eventually(tb, "the "+obj.GetKind()+" to be accepted", func() (err error) {
		_, err = resourceClient(obj.GetAPIVersion(), obj.GetKind()).Namespace(obj.GetNamespace()).
			Apply(tb.Context(), obj.GetName(), obj, metav1.ApplyOptions{FieldManager: "test"})
		return err
	})
}
