package apiserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	caCertKey = "ca.crt"
	caKeyKey  = "ca.key"

	// The CA outlives many serving certificates, so that a renewal leaves the
	// APIServices alone and no request fails.
	caLifetime      = 10 * 365 * 24 * time.Hour
	servingLifetime = 365 * 24 * time.Hour
	renewBefore     = 30 * 24 * time.Hour
	// clockSkew is how far another machine's clock may lag behind ours.
	clockSkew = time.Hour
)

// renew returns the data of a Secret that will be good for host for a while
// yet. It keeps what it can of data, and all of it if nothing is due.
func renew(data map[string][]byte, host string, now time.Time) (map[string][]byte, error) {
	out := map[string][]byte{}
	maps.Copy(out, data)
	ca, err := tls.X509KeyPair(out[caCertKey], out[caKeyKey])
	if err != nil || !ca.Leaf.IsCA || !lasts(ca.Leaf, now) {
		out[caCertKey], out[caKeyKey], err = issue(&x509.Certificate{
			Subject:               pkix.Name{CommonName: serviceName + "-ca"},
			NotBefore:             now.Add(-clockSkew),
			NotAfter:              now.Add(caLifetime),
			KeyUsage:              x509.KeyUsageCertSign,
			IsCA:                  true,
			BasicConstraintsValid: true,
		}, nil)
		if err != nil {
			return nil, err
		}
		if ca, err = tls.X509KeyPair(out[caCertKey], out[caKeyKey]); err != nil {
			return nil, err
		}
	}
	serving, err := tls.X509KeyPair(out[corev1.TLSCertKey], out[corev1.TLSPrivateKeyKey])
	if err == nil && lasts(serving.Leaf, now) && serving.Leaf.CheckSignatureFrom(ca.Leaf) == nil && serving.Leaf.VerifyHostname(host) == nil {
		return out, nil
	}
	out[corev1.TLSCertKey], out[corev1.TLSPrivateKeyKey], err = issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: serviceName},
		DNSNames:    []string{host},
		NotBefore:   now.Add(-clockSkew),
		NotAfter:    now.Add(servingLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &ca)
	return out, err
}

func lasts(c *x509.Certificate, now time.Time) bool {
	return !now.Before(c.NotBefore) && now.Add(renewBefore).Before(c.NotAfter)
}

// issue makes a key and its certificate. With no ca, it signs itself.
func issue(template *x509.Certificate, ca *tls.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}
