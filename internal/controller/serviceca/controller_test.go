package serviceca_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/controller/serviceca"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

const (
	secretName = "service.beta.openshift.io/serving-cert-secret-name"
	inject     = "service.beta.openshift.io/inject-cabundle"
	caName     = "davit-service-ca"
	year       = 365 * 24 * time.Hour
)

var admin client.Client

func TestMain(m *testing.M) {
	host.ParseFlags()
	h, err := host.New()
	if err == nil {
		if admin, err = rig.NewClient(h.Config); err == nil {
			h.StartManager()
			m.Run()
		}
		err = errors.Join(err, h.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func tenant(t *testing.T) *rig.Namespace {
	n := rig.NewNamespace(t, admin, "local")
	n.CatalogNamespace = n.Name
	n.Group("group", n.Name)
	return n
}

func asking(namespace, name, key, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"olm.managed": "true"}, Annotations: map[string]string{key: value}}
}

// service asks for a Secret of its own name.
func service(n *rig.Namespace, name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: asking(n.Name, name, secretName, name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}}
}

func awaitBundle(n *rig.Namespace, name string, cas int) []byte {
	n.Helper()
	return []byte(rig.Await(n, name, func(cm *corev1.ConfigMap) bool {
		return strings.Count(cm.Data["service-ca.crt"], "BEGIN CERTIFICATE") == cas
	}).Data["service-ca.crt"])
}

// handshake connects a client that trusts bundle to a server that has the Secret.
func handshake(secret *corev1.Secret, bundle []byte, name string) error {
	pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = conn.(*tls.Conn).Handshake() // The client reports the outcome.
			conn.Close()
		}
	}()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute}, "tcp", listener.Addr().String(), &tls.Config{RootCAs: roots, ServerName: name})
	if err != nil {
		return err
	}
	return conn.Close()
}

func awaitWarning(n *rig.Namespace, o client.Object, code finding.Code, fragment string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprint("a warning ", code, " on ", o.GetName()), func() error {
		var list corev1.EventList
		n.Must(admin.List(n.Context(), &list, client.MatchingFields{"involvedObject.uid": string(o.GetUID())}))
		if !slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return e.Reason == string(code) && strings.Contains(e.Message, fragment) }) {
			return fmt.Errorf("its Events are %v", list.Items)
		}
		return nil
	})
}

// wantNoSecret reconciles a Service here and now, so that absence proves something.
func wantNoSecret(n *rig.Namespace, name string) {
	n.Helper()
	c := &serviceca.Controller{Namespace: rig.Global, Cached: admin, Direct: admin, Events: &events.FakeRecorder{}}
	key := client.ObjectKey{Namespace: n.Name, Name: name}
	_, err := c.Reconcile(n.Context(), reconcile.Request{NamespacedName: key})
	n.Must(err)
	if err := admin.Get(n.Context(), key, &corev1.Secret{}); !apierrors.IsNotFound(err) {
		n.Errorf("Secret %s should not exist; error: %v", key, err)
	}
}

// This test disturbs the whole cluster, and so ends before the parallel ones begin.
func TestLifeOfTheCA(t *testing.T) {
	n, own := tenant(t), &rig.Namespace{TB: t, Client: admin, Name: rig.Global}
	openShift := fixture.Operator{EditCRD: func(c *apiextensionsv1.CustomResourceDefinition) {
		c.Name, c.Spec.Group, c.Spec.Names.Plural = "servicecas.operator.openshift.io", "operator.openshift.io", "servicecas"
	}}.CRD()
	sign := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "openshift-service-ca"}}
	n.Create(sign)
	n.Create(service(n, "web"))
	wantNoSecret(n, "web")
	n.Create(openShift)
	n.Delete(sign)
	rig.AwaitGone[corev1.Namespace](n, sign.Name)
	wantNoSecret(n, "web")
	if err := admin.Get(t.Context(), client.ObjectKey{Namespace: rig.Global, Name: caName}, &corev1.Secret{}); !apierrors.IsNotFound(err) {
		t.Fatalf("there is a CA that nothing needs; error: %v", err)
	}

	// The same CRD from a bundle is no sign.
	rig.Edit(n, openShift.Name, func(c *apiextensionsv1.CustomResourceDefinition) { c.Labels = map[string]string{"olm.managed": "true"} })
	name := "web." + n.Name + ".svc"
	n.Create(&corev1.ConfigMap{ObjectMeta: asking(n.Name, "trust", inject, "true")})
	n.Must(handshake(rig.Await[corev1.Secret](n, "web", nil), awaitBundle(n, "trust", 1), name))

	// An ageing CA gets a successor, which is trusted but does not sign yet.
	aged := func(age time.Duration) certificate.Pair {
		ca, err := certificate.NewCA(fmt.Sprint("aged ", age), time.Now().Add(-age), 6*year)
		n.Must(err)
		return ca
	}
	old := aged(3*year + time.Hour)
	rig.Edit(own, caName, func(s *corev1.Secret) { s.Data = map[string][]byte{"tls.crt": old.Cert, "tls.key": old.Key} })
	bundle := awaitBundle(n, "trust", 2)
	before := rig.Await(n, "web", func(s *corev1.Secret) bool { return handshake(s, old.Cert, name) == nil })
	n.Must(handshake(before, bundle, name))

	// A year on it signs. A certificate that is due is renewed, and both work.
	next := aged(year + time.Hour)
	rig.Edit(own, caName, func(s *corev1.Secret) { s.Data["next.crt"], s.Data["next.key"] = next.Cert, next.Key })
	rig.Await(own, caName, func(s *corev1.Secret) bool { return bytes.Equal(s.Data["tls.crt"], next.Cert) })
	due, err := old.Sign([]string{name, name + ".cluster.local"}, time.Now(), year/2)
	n.Must(err)
	rig.Edit(n, "web", func(s *corev1.Secret) { s.Data = map[string][]byte{"tls.crt": due.Cert, "tls.key": due.Key} })
	after := rig.Await(n, "web", func(s *corev1.Secret) bool { return handshake(s, next.Cert, name) == nil })
	rig.Await(n, "trust", func(cm *corev1.ConfigMap) bool {
		bundle := []byte(cm.Data["service-ca.crt"])
		return handshake(before, bundle, name) == nil && handshake(after, bundle, name) == nil
	})

	// Deleting the CA revokes all that it signed.
	own.Delete(&corev1.Secret{ObjectMeta: own.Meta(caName)})
	bundle = awaitBundle(n, "trust", 1)
	rig.Await(n, "web", func(s *corev1.Secret) bool { return handshake(s, bundle, name) == nil })
	rig.Want(n, "the earlier certificate is refused", handshake(after, bundle, name) != nil, true)
}

func TestBundleWrittenForOpenShift(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := fixture.Operator{Package: "shifty-" + n.Name, Version: "1.0.0"}
	o.Manifests = map[string]string{
		"web.yaml": fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {%s: web-tls}}, spec: {selector: {app: %s}, ports: [{port: 443}]}}", secretName, o.Package),
		"set.yaml": "{apiVersion: v1, kind: Service, metadata: {name: set, annotations: {service.alpha.openshift.io/serving-cert-secret-name: set-tls}}, spec: {clusterIP: None}}",
		"cm.yaml":  fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: trust, annotations: {%s: 'true'}}, data: {other: kept}}", inject),
	}
	o.EditCSV = func(c *v1alpha1.ClusterServiceVersion) {
		pod := &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec
		pod.Volumes = []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "web-tls"}}}}
		pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tls", MountPath: "/tls"}}
	}
	o.EditCRD = func(c *apiextensionsv1.CustomResourceDefinition) {
		c.Annotations = map[string]string{inject: "true"}
		c.Spec.Versions = append(c.Spec.Versions, c.Spec.Versions[0])
		c.Spec.Versions[1].Name, c.Spec.Versions[1].Storage = "v2", false
		c.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: n.Name, Name: "web"}},
		}}
	}
	n.Publish(o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())

	bundle, web, set := awaitBundle(n, "trust", 1), rig.Await[corev1.Secret](n, "web-tls", nil), rig.Await[corev1.Secret](n, "set-tls", nil)
	suffix := "." + n.Name + ".svc"
	for _, domain := range []string{suffix, suffix + ".cluster.local"} {
		n.Must(errors.Join(handshake(web, bundle, "web"+domain), handshake(set, bundle, "set"+domain), handshake(set, bundle, "pod-0.set"+domain)))
	}
	rig.Want(n, "another name is refused", handshake(web, bundle, "pod-0.web"+suffix) != nil, true)
	n.Must(handshake(web, web.Data["tls.crt"], "web"+suffix))
	rig.Want(n, "type", web.Type, corev1.SecretTypeTLS)
	rig.Want(n, "the Service's UID", web.Annotations["service.beta.openshift.io/originating-service-uid"], string(rig.Get[corev1.Service](n, "web").UID))
	rig.Want(n, "the ConfigMap's own key", rig.Get[corev1.ConfigMap](n, "trust").Data["other"], "kept")

	// The API server converts through the Service, and so verifies the pod's certificate.
	sandboxtest.Eventually(t, "a conversion", func() error {
		widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o.Group() + "/v2", "kind": "Widget", "spec": map[string]any{"size": "1"}}}
		widget.SetNamespace(n.Name)
		widget.SetGenerateName("converted-")
		return admin.Create(t.Context(), widget)
	})
	live := rig.Get[apiextensionsv1.CustomResourceDefinition](n, o.CRD().Name)
	rig.Want(n, "the CRD's schema", live.Spec.Versions[0].Schema, o.CRD().Spec.Versions[0].Schema)
	n.Delete(live)
	rig.AwaitGone[apiextensionsv1.CustomResourceDefinition](n, live.Name)

	n.Delete(web)
	n.Must(handshake(rig.Await(n, web.Name, func(s *corev1.Secret) bool { return s.UID != web.UID }), bundle, "web"+suffix))
	rig.Edit(n, "trust", func(cm *corev1.ConfigMap) { cm.Data = nil })
	rig.Want(n, "the bundle that comes back", awaitBundle(n, "trust", 1), bundle)
	rig.Want(n, "the other Secret's version", rig.Get[corev1.Secret](n, set.Name).ResourceVersion, set.ResourceVersion)

	n.Delete(&v1alpha1.ClusterServiceVersion{ObjectMeta: n.Meta(o.Name())})
	rig.AwaitGone[corev1.Secret](n, web.Name)
	rig.AwaitGone[corev1.Secret](n, set.Name)
}

func callTo(n *rig.Namespace, name string) admissionv1.WebhookClientConfig {
	return admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: n.Name, Name: name}}
}

// validating has a webhook without rules for each Service.
func validating(n *rig.Namespace, services ...string) *admissionv1.ValidatingWebhookConfiguration {
	config := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: asking("", n.Name, inject, "true")}
	for _, name := range services {
		config.Webhooks = append(config.Webhooks, admissionv1.ValidatingWebhook{
			Name: name + ".example.com", ClientConfig: callTo(n, name), SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		})
	}
	return config
}

func TestCallersGetTheBundleOfTheirService(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	ofCSV, plain := service(n, "of-csv"), service(n, "plain")
	ofCSV.Labels["olm.owner"], ofCSV.Labels["olm.owner.kind"], plain.Annotations = "some.v1", v1alpha1.ClusterServiceVersionKind, nil
	n.Create(ofCSV)
	n.Create(plain)
	n.Create(validating(n, "of-csv", "plain", "absent", "web"))
	n.Create(&admissionv1.MutatingWebhookConfiguration{ObjectMeta: asking("", n.Name, inject, "true"), Webhooks: []admissionv1.MutatingWebhook{{
		Name: "web.example.com", ClientConfig: callTo(n, "web"), SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}})
	api := &apiregistrationv1.APIService{ObjectMeta: asking("", "v1."+n.Name+".example.com", inject, "true"), Spec: apiregistrationv1.APIServiceSpec{
		Group: n.Name + ".example.com", Version: "v1", GroupPriorityMinimum: 1, VersionPriority: 1, Service: &apiregistrationv1.ServiceReference{Namespace: n.Name, Name: "web"},
	}}
	n.Create(api)
	defer n.Delete(api)

	// The Service comes last.
	n.Create(service(n, "web"))
	secret := rig.Await[corev1.Secret](n, "web", nil)
	trusts := func(bundle []byte) bool { return handshake(secret, bundle, "web."+n.Name+".svc") == nil }
	rig.Await(n, api.Name, func(a *apiregistrationv1.APIService) bool { return trusts(a.Spec.CABundle) })
	rig.Await(n, n.Name, func(c *admissionv1.MutatingWebhookConfiguration) bool {
		return trusts(c.Webhooks[0].ClientConfig.CABundle)
	})
	config := rig.Await(n, n.Name, func(c *admissionv1.ValidatingWebhookConfiguration) bool {
		return trusts(c.Webhooks[3].ClientConfig.CABundle)
	})
	for _, w := range config.Webhooks[:3] {
		rig.Want(n, "the bundle of "+w.Name, w.ClientConfig.CABundle, nil)
	}
}

func TestWhatIsRefused(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	theirs := &corev1.Secret{ObjectMeta: n.Meta("taken"), StringData: map[string]string{"password": "theirs"}}
	unlabelled, taken, misnamed := service(n, "unlabelled"), service(n, "taken"), service(n, "misnamed")
	unlabelled.Labels, misnamed.Annotations[secretName] = nil, "../olm/secret"
	for _, o := range []client.Object{theirs, unlabelled, taken, misnamed} {
		n.Create(o)
	}
	wantNoSecret(n, unlabelled.Name)
	awaitWarning(n, misnamed, finding.CertificateNotWritten, "cannot name a Secret")
	awaitWarning(n, taken, finding.CertificateSecretTaken, n.Name+"/taken")
	rig.Want(n, "their Secret's version", rig.Get[corev1.Secret](n, "taken").ResourceVersion, theirs.ResourceVersion)
	n.Delete(theirs)
	rig.Await(n, "taken", func(s *corev1.Secret) bool { return s.Type == corev1.SecretTypeTLS })

	groupless := rig.NewNamespace(t, admin, "")
	web := service(groupless, "web")
	groupless.Create(web)
	awaitWarning(groupless, web, finding.NoOperatorGroup, groupless.Name)
	wantNoSecret(groupless, "web")
	groupless.Group("group")
	rig.Await[corev1.Secret](groupless, "web", nil)
}

func TestScopedAccountBoundsTheWrites(t *testing.T) {
	t.Parallel()
	n := rig.NewNamespace(t, admin, "")
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta("installer")})
	n.Create(&operatorsv1.OperatorGroup{ObjectMeta: n.Meta("group"), Spec: operatorsv1.OperatorGroupSpec{ServiceAccountName: "installer", TargetNamespaces: []string{n.Name}}})
	for _, o := range []client.Object{service(n, "web"), &corev1.ConfigMap{ObjectMeta: asking(n.Name, "trust", inject, "true")}, validating(n, "web")} {
		n.Create(o)
		awaitWarning(n, o, finding.CertificateNotWritten, n.Name+":installer")
	}
	var secrets corev1.SecretList
	n.List(&secrets)
	rig.Want(n, "Secrets", len(secrets.Items), 0)

	n.Create(&rbacv1.Role{ObjectMeta: n.Meta("write"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"create"}},
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"patch"}},
	}})
	n.Create(&rbacv1.RoleBinding{
		ObjectMeta: n.Meta("write"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "write"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "installer"}},
	})
	n.Must(handshake(rig.Await[corev1.Secret](n, "web", nil), awaitBundle(n, "trust", 1), "web."+n.Name+".svc"))
	rig.Want(n, "the webhook's bundle", rig.Get[admissionv1.ValidatingWebhookConfiguration](n, n.Name).Webhooks[0].ClientConfig.CABundle, nil)
}
