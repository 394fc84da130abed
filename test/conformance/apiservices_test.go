package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

type aggregatedAPI = apiregistrationv1.APIService

// reportGroup is the group of a test's APIService.
func reportGroup(n *rig.Namespace) string { return "reports-" + n.Name + ".example.com" }

// awaitAggregated returns the APIService once it belongs to o. Only the sandbox
// answers for any image, so only there does it also wait for the CSV.
func awaitAggregated(n *rig.Namespace, o fixture.Operator, group string) *aggregatedAPI {
	n.Helper()
	if sandbox != nil {
		n.AwaitSucceeded(o.Name())
	}
	return rig.Await(n, "v1."+group, func(api *aggregatedAPI) bool {
		return api.Labels["olm.owner"] == o.Name() && api.Labels["olm.owner.namespace"] == n.Name
	})
}

func servingOwnerLabels(namespace, name string) map[string]string {
	return map[string]string{"olm.owner": name, "olm.owner.namespace": namespace, "olm.owner.kind": "ClusterServiceVersion"}
}

func servingHosts(n *rig.Namespace, o fixture.Operator) []string {
	host := o.Package + "-service." + n.Name
	return []string{host, host + ".svc", host + ".svc.cluster.local"}
}

func servingSecret(n *rig.Namespace, o fixture.Operator) *corev1.Secret {
	n.Helper()
	return rig.Get[corev1.Secret](n, o.Package+"-service-cert")
}

// wantServedCertificate requires caBundle to accept the certificate that the pods mount, and returns its olmcahash.
func wantServedCertificate(n *rig.Namespace, o fixture.Operator, caBundle []byte) string {
	n.Helper()
	secret := servingSecret(n, o)
	pair := certificate.Pair{Cert: secret.Data["tls.crt"], Key: secret.Data["tls.key"]}
	if !pair.Serves(servingHosts(n, o), caBundle, time.Now()) {
		n.Error("the CA bundle does not accept the certificate")
	}
	hash := fmt.Sprintf("%x", sha256.Sum256(secret.Data["olmCAKey"]))
	rig.Want(n, "the Secret's olmcahash", secret.Annotations["olmcahash"], hash)
	rig.Want(n, "the pods' olmcahash", rig.Get[appsv1.Deployment](n, o.Package).Spec.Template.Annotations["olmcahash"], hash)
	return hash
}

// expireServingCertificate puts one that ended yesterday into the Secret, and waits for pods with a new one.
func expireServingCertificate(n *rig.Namespace, o fixture.Operator) {
	n.Helper()
	const day = 24 * time.Hour
	ca, err := certificate.NewCA("old", time.Now().Add(-2*day), day)
	n.Must(err)
	pair, err := ca.Sign(servingHosts(n, o), time.Now().Add(-2*day), day)
	n.Must(err)
	before := servingSecret(n, o).Annotations["olmcahash"]
	rig.Edit(n, o.Package+"-service-cert", func(s *corev1.Secret) {
		s.Data = map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key, "olmCAKey": ca.Cert}
	})
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.Spec.Template.Annotations["olmcahash"] != before })
	rig.Await(n, o.Name(), func(c *csv) bool {
		return slices.ContainsFunc(c.Status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool {
			return c.Reason == v1alpha1.CSVReasonNeedsCertRotation
		})
	})
}

func Test122_123_124_OwnedAPIService(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	system := &rig.Namespace{TB: t, Client: admin, Name: metav1.NamespaceSystem}
	o := operator(n, "api").WithAPIService(reportGroup(n))
	service := o.Package + "-service"
	n.ByHand(o)

	api := awaitAggregated(n, o, reportGroup(n))
	wantServedCertificate(n, o, api.Spec.CABundle)
	rig.Want(n, "the APIService", api.Spec, apiregistrationv1.APIServiceSpec{
		Group: reportGroup(n), Version: "v1", GroupPriorityMinimum: 2000, VersionPriority: 15, CABundle: servingSecret(n, o).Data["olmCAKey"],
		Service: &apiregistrationv1.ServiceReference{Namespace: n.Name, Name: service, Port: new(int32(fixture.ServingPort))},
	})
	spec := rig.Get[corev1.Service](n, service).Spec
	rig.Want(n, "the selector", spec.Selector, map[string]string{"app": o.Package})
	rig.Want(n, "the ports", spec.Ports, []corev1.ServicePort{{Name: "9443", Protocol: "TCP", Port: 9443, TargetPort: intstr.FromInt32(9443)}})
	rig.Want(n, "the Secret's type", servingSecret(n, o).Type, corev1.SecretTypeTLS)
	rig.Want(n, "what the Role names", rig.Get[rbacv1.Role](n, service+"-cert").Rules[0].ResourceNames, []string{service + "-cert"})
	own, reader := rig.Get[rbacv1.RoleBinding](n, service+"-cert"), rig.Get[rbacv1.RoleBinding](system, service+"-auth-reader")
	delegator := rig.Get[rbacv1.ClusterRoleBinding](n, service+"-system:auth-delegator")
	rig.Want(n, "the bound roles", []string{own.RoleRef.Name, reader.RoleRef.Name, delegator.RoleRef.Name},
		[]string{service + "-cert", "extension-apiserver-authentication-reader", "system:auth-delegator"})
	for _, subjects := range [][]rbacv1.Subject{own.Subjects, reader.Subjects, delegator.Subjects} {
		rig.Want(n, "the subjects", subjects, []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: n.Name, Name: o.Package}})
	}

	expireServingCertificate(n, o)
	wantServedCertificate(n, o, awaitAggregated(n, o, reportGroup(n)).Spec.CABundle)

	n.Delete(api)
	again := rig.Await(n, api.Name, func(live *aggregatedAPI) bool { return live.UID != api.UID })
	wantServedCertificate(n, o, again.Spec.CABundle)
	awaitAggregated(n, o, reportGroup(n))

	n.Delete(&csv{ObjectMeta: n.Meta(o.Name())})
	rig.AwaitGone[aggregatedAPI](n, api.Name)
	rig.AwaitGone[rbacv1.ClusterRoleBinding](n, delegator.Name)
	rig.AwaitGone[rbacv1.RoleBinding](system, reader.Name)
}

func Test125_126_127_APIServiceChangesHandsOnlyByReplacement(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	group, list := reportGroup(n), versions(n, "api", "1.0.0", "1.1.0")
	old, next := list[0].WithAPIService(group), list[1].WithAPIService(group)
	n.ByHand(old)
	first := awaitAggregated(n, old, group)

	n.ByHand(next)
	awaitAggregated(n, next, group)
	if sandbox != nil {
		rig.AwaitGone[csv](n, old.Name())
	}
	for _, place := range []*rig.Namespace{n, tenant(t)} {
		rival := operator(place, "rival").WithAPIService(group)
		place.ByHand(rival)
		place.AwaitPhase(rival.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonOwnerConflict)
	}
	api := awaitAggregated(n, next, group)
	rig.Want(n, "the APIService's UID", api.UID, first.UID)
	wantServedCertificate(n, next, api.Spec.CABundle)
	rig.Get[rbacv1.ClusterRoleBinding](n, next.Package+"-service-system:auth-delegator")
}

func Test128_OrphanedAPIServiceIsDeleted(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	create := func(prefix string, labels map[string]string) string {
		group := prefix + reportGroup(n)
		api := &aggregatedAPI{
			ObjectMeta: metav1.ObjectMeta{Name: "v1." + group, Labels: labels},
			Spec:       apiregistrationv1.APIServiceSpec{Group: group, Version: "v1", GroupPriorityMinimum: 100, VersionPriority: 100},
		}
		n.Create(api)
		t.Cleanup(func() { n.Must(client.IgnoreNotFound(admin.Delete(context.Background(), api))) })
		return api.Name
	}
	unlabelled := create("a", nil)
	rig.AwaitGone[aggregatedAPI](n, create("b", servingOwnerLabels(n.Name, "gone.v1.0.0")))
	rig.AwaitGone[aggregatedAPI](n, create("c", servingOwnerLabels(n.Name+"-gone", "gone.v1.0.0")))
	rig.Get[aggregatedAPI](n, unlabelled)
}

func Test129_130_ObjectsWithLegacyNames(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		labels func(*rig.Namespace, fixture.Operator) map[string]string
		kept   bool
	}{
		"labelled for the CSV": {func(n *rig.Namespace, o fixture.Operator) map[string]string {
			return servingOwnerLabels(n.Name, o.Name())
		}, false},
		"labelled for another": {func(_ *rig.Namespace, o fixture.Operator) map[string]string {
			return servingOwnerLabels("other", o.Name())
		}, true},
		"not labelled": {func(*rig.Namespace, fixture.Operator) map[string]string { return nil }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			o, api := operator(n, "api").WithAPIService(reportGroup(n)), "v1."+reportGroup(n)
			meta := func(namespace, name string) metav1.ObjectMeta {
				return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: c.labels(n, o)}
			}
			role := rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}
			legacy := []client.Object{
				&corev1.Service{ObjectMeta: meta(n.Name, strings.ReplaceAll(api, ".", "-")), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}},
				&corev1.Secret{ObjectMeta: meta(n.Name, api+"-cert")},
				&rbacv1.Role{ObjectMeta: meta(n.Name, api+"-cert")},
				&rbacv1.RoleBinding{ObjectMeta: meta(n.Name, api+"-cert"), RoleRef: role},
				&rbacv1.RoleBinding{ObjectMeta: meta(metav1.NamespaceSystem, api+"-auth-reader"), RoleRef: role},
				&rbacv1.ClusterRoleBinding{ObjectMeta: meta("", api+"-system:auth-delegator"), RoleRef: role},
			}
			for _, object := range legacy {
				n.Create(object)
				t.Cleanup(func() { n.Must(client.IgnoreNotFound(admin.Delete(context.Background(), object))) })
			}
			n.ByHand(o)
			awaitAggregated(n, o, reportGroup(n))
			for _, object := range legacy {
				sandboxtest.Eventually(t, fmt.Sprintf("%T %s to be kept: %t", object, object.GetName(), c.kept), func() error {
					if err := admin.Get(t.Context(), client.ObjectKeyFromObject(object), object); client.IgnoreNotFound(err) != nil || (err == nil) != c.kept {
						return errors.Join(errors.New("it is not so"), err)
					}
					return nil
				})
			}
		})
	}
}

func Test131_APIServicesOfOneDeploymentShareACA(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	a, b := "a"+reportGroup(n), "b"+reportGroup(n)
	o := operator(n, "api").WithAPIService(a).WithAPIService(b)
	n.ByHand(o)
	ca := awaitAggregated(n, o, a).Spec.CABundle
	wantServedCertificate(n, o, ca)
	rig.Want(n, "the second CA bundle", awaitAggregated(n, o, b).Spec.CABundle, ca)
}
