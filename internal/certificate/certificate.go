// Package certificate issues ECDSA P-256 certificates, and decides when those
// of an operator are replaced. It does no I/O.
package certificate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// ClockSkew is how far another machine's clock may lag behind ours.
// Certificates are valid from that long before they are issued.
const ClockSkew = time.Hour

// Pair is a certificate and its key, in PEM.
type Pair struct{ Cert, Key []byte }

// NewCA makes a self-signed authority.
func NewCA(name string, now time.Time, lifetime time.Duration) (Pair, error) {
	return issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-ClockSkew),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil)
}

// Sign makes a serving certificate for hosts, of which there must be one or more.
func (p Pair) Sign(hosts []string, now time.Time, lifetime time.Duration) (Pair, error) {
	ca, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return Pair{}, err
	}
	const maxCommonName = 64 // RFC 5280
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0][:min(len(hosts[0]), maxCommonName)]},
		DNSNames:    hosts,
		NotBefore:   now.Add(-ClockSkew),
		NotAfter:    now.Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &ca)
}

// Leaf returns the certificate, or nil if the pair is damaged or does not match.
func (p Pair) Leaf() *x509.Certificate {
	parsed, _ := tls.X509KeyPair(p.Cert, p.Key) // An error leaves Leaf nil.
	return parsed.Leaf
}

// Serves reports whether a client that trusts caPEM accepts the pair for all of hosts at that time.
func (p Pair) Serves(hosts []string, caPEM []byte, at time.Time) bool {
	leaf, roots := p.Leaf(), x509.NewCertPool()
	if leaf == nil || !roots.AppendCertsFromPEM(caPEM) {
		return false
	}
	for _, host := range hosts {
		if leaf.VerifyHostname(host) != nil {
			return false
		}
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: at})
	return err == nil
}

// issue makes a key and its certificate. With no ca, it signs itself.
func issue(template *x509.Certificate, ca *tls.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	var p Pair
	if p.Cert, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return Pair{}, err
	}
	p.Key, err = keyutil.MarshalPrivateKeyToPEM(key)
	return p, err
}
