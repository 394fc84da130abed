package apiserver

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/certificate"
)

const (
	caCertKey = "ca.crt"
	caKeyKey  = "ca.key"

	// The CA outlives many serving certificates, so that a renewal leaves the
	// APIServices alone and no request fails.
	caLifetime      = 10 * 365 * 24 * time.Hour
	servingLifetime = 365 * 24 * time.Hour
	renewBefore     = 30 * 24 * time.Hour
)

// renew returns the data of a Secret that will be good for host for a while
// yet. It keeps what it can of data, and all of it if nothing is due.
func renew(data map[string][]byte, host string, now time.Time) (_ map[string][]byte, err error) {
	ca := certificate.Pair{Cert: data[caCertKey], Key: data[caKeyKey]}
	if leaf := ca.Leaf(); leaf == nil || !leaf.IsCA || now.Before(leaf.NotBefore) || now.Add(renewBefore).After(leaf.NotAfter) {
		if ca, err = certificate.NewCA(serviceName+"-ca", now, caLifetime); err != nil {
			return nil, err
		}
	}
	serving, hosts := certificate.Pair{Cert: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey]}, []string{host}
	if !serving.Serves(hosts, ca.Cert, now) || !serving.Serves(hosts, ca.Cert, now.Add(renewBefore)) {
		if serving, err = ca.Sign(hosts, now, servingLifetime); err != nil {
			return nil, err
		}
	}
	out := map[string][]byte{}
	maps.Copy(out, data)
	out[caCertKey], out[caKeyKey], out[corev1.TLSCertKey], out[corev1.TLSPrivateKeyKey] = ca.Cert, ca.Key, serving.Cert, serving.Key
	return out, nil
}
