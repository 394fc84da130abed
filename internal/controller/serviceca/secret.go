package serviceca

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
)

// OpenShift's annotations, each of which has both prefixes.
const (
	beta, alpha = "service.beta.openshift.io/", "service.alpha.openshift.io/"

	annotationSecretName  = "serving-cert-secret-name"
	annotationInject      = "inject-cabundle"
	annotationServiceName = "originating-service-name"
	annotationServiceUID  = "originating-service-uid"
	annotationExpiry      = "expiry"
)

func annotation(o metav1.Object, name string) string {
	return cmp.Or(o.GetAnnotations()[beta+name], o.GetAnnotations()[alpha+name])
}

// managed narrows the work to what davit installed. Anyone can set the label,
// so it must never open more than the object's own author could have.
func managed(o metav1.Object) bool {
	return o.GetLabels()[render.LabelManaged] == "true" && o.GetDeletionTimestamp() == nil
}

func wantsCertificate(service metav1.Object) bool {
	return managed(service) && annotation(service, annotationSecretName) != ""
}

func wantsBundle(o metav1.Object) bool {
	return managed(o) && strings.EqualFold(annotation(o, annotationInject), "true")
}

func hosts(service *corev1.Service) []string {
	short := service.Name + "." + service.Namespace + ".svc"
	names := []string{short, short + ".cluster.local"}
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		names = append(names, "*."+names[0], "*."+names[1])
	}
	return names
}

// issuedFor reports whether secret was made for the Service, or for an earlier
// one of its name. A CSV's own certificate is not, even if it once was.
func issuedFor(secret *corev1.Secret, service *corev1.Service) bool {
	if _, ofCSV := render.LabelledOwner(secret); ofCSV || annotation(secret, annotationServiceName) != service.Name {
		return false
	}
	return secret.Labels[store.LabelStored] == store.StoredCertificate || annotation(secret, annotationServiceUID) == string(service.UID)
}

// keepSecret returns the Service's Secret as it must become. live may be nil.
func keepSecret(service *corev1.Service, live *corev1.Secret, ca authority, now time.Time) (*corev1.Secret, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: annotation(service, annotationSecretName)},
		Type:       corev1.SecretTypeTLS,
	}
	if live != nil {
		if !issuedFor(live, service) {
			return nil, finding.New(finding.CertificateSecretTaken, finding.Ref("Secret", live.Namespace, live.Name), "exists, and was not made for this Service").
				WithRemedy("delete it to have a certificate issued, or keep it to provide your own")
		}
		secret = live.DeepCopy()
	}
	names, pair := hosts(service), certificate.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	if annotation(secret, annotationServiceUID) != string(service.UID) || !pair.Serves(names, ca.bundle(), now) || !pair.Serves(names, ca.bundle(), now.Add(renewBefore)) {
		var err error
		if pair, err = ca.current.Sign(names, now, leafLifetime); err != nil {
			return nil, err
		}
		// As on OpenShift, where some clients take tls.crt for their CA bundle.
		secret.Data = map[string][]byte{corev1.TLSCertKey: slices.Concat(pair.Cert, ca.current.Cert), corev1.TLSPrivateKeyKey: pair.Key}
	}
	for name, value := range map[string]string{
		annotationServiceName: service.Name, annotationServiceUID: string(service.UID), annotationExpiry: pair.Leaf().NotAfter.UTC().Format(time.RFC3339),
	} {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, beta+name, value)
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, alpha+name, value)
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, render.LabelManaged, "true")
	metav1.SetMetaDataLabel(&secret.ObjectMeta, store.LabelStored, store.StoredCertificate)
	secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
	return secret, nil
}
