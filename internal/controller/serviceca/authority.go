package serviceca

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/store"
)

// Nothing restarts the pods that use these certificates, and many read them
// only once. So every overlap is a year long.
const (
	year         = 365 * 24 * time.Hour
	caLifetime   = 6 * year
	leafLifetime = 2 * year
	renewBefore  = year
	// announce is how long a CA is in the bundle before it signs.
	announce = year
)

// The CA's Secret.
const (
	authorityName    = "davit-service-ca"
	authorityType    = davit.Prefix + "service-ca"
	annotationFormat = davit.Prefix + "format"
	format           = "1"

	keyNextCert, keyNextKey, keyPrevious = "next.crt", "next.key", "previous.crt"
)

// authority is the CA that signs, the one that will, and the one that did.
type authority struct {
	current, next certificate.Pair
	previous      []byte
}

// bundle is what clients are to trust.
func (a authority) bundle() []byte { return slices.Concat(a.current.Cert, a.next.Cert, a.previous) }

// advance takes the steps that are due. The current CA of the result outlasts
// the renewal of any certificate that it signs now.
func (a authority) advance(now time.Time) (_ authority, err error) {
	if remaining(a.next, now) <= leafLifetime {
		a.next = certificate.Pair{}
	}
	if a = a.promote(now); a.next.Cert == nil && remaining(a.current, now) <= leafLifetime+announce {
		if a.next, err = certificate.NewCA(authorityName+"@"+now.UTC().Format(time.RFC3339), now, caLifetime); err != nil {
			return a, err
		}
		a = a.promote(now)
	}
	if old, err := cert.ParseCertsPEM(a.previous); err != nil || !old[0].IsCA || now.After(old[0].NotAfter) {
		a.previous = nil
	}
	return a, nil
}

// promote lets the next CA sign once it has been announced, or if there is no
// time left for that, as after years without a manager.
func (a authority) promote(now time.Time) authority {
	if a.next.Cert != nil && (remaining(a.next, now) <= caLifetime-announce || remaining(a.current, now) <= renewBefore) {
		return authority{current: a.next, previous: a.current.Cert}
	}
	return a
}

// remaining returns for how long ca can sign, which is not at all if it is damaged.
func remaining(ca certificate.Pair, now time.Time) time.Duration {
	leaf := ca.Leaf()
	if leaf == nil || !leaf.IsCA || now.Before(leaf.NotBefore) {
		return 0
	}
	return leaf.NotAfter.Sub(now)
}

// keepAuthority returns the CA's Secret as it must become. live may be nil.
func keepAuthority(namespace string, live *corev1.Secret, now time.Time) (authority, *corev1.Secret, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: authorityName, Annotations: map[string]string{annotationFormat: format}},
		Type:       authorityType,
	}
	if live != nil {
		secret = live.DeepCopy()
	}
	if secret.Type != authorityType || secret.Annotations[annotationFormat] != format {
		return authority{}, nil, finding.New(finding.ServiceCAUnreadable, finding.Ref("Secret", namespace, authorityName), "is not a service CA of format %s", format).
			WithRemedy("run the davit that wrote it, or delete it to have a new CA made")
	}
	a, err := authority{
		current:  certificate.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]},
		next:     certificate.Pair{Cert: secret.Data[keyNextCert], Key: secret.Data[keyNextKey]},
		previous: secret.Data[keyPrevious],
	}.advance(now)
	if err != nil {
		return authority{}, nil, err
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, store.LabelStored, store.StoredCertificate)
	secret.Data = map[string][]byte{corev1.TLSCertKey: a.current.Cert, corev1.TLSPrivateKeyKey: a.current.Key}
	if a.next.Cert != nil {
		secret.Data[keyNextCert], secret.Data[keyNextKey] = a.next.Cert, a.next.Key
	}
	if a.previous != nil {
		secret.Data[keyPrevious] = a.previous
	}
	return a, secret, nil
}
