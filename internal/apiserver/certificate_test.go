package apiserver

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"testing"
	"time"

	"github.com/davit/davit/internal/certificate"
)

func TestRenew(t *testing.T) {
	const host = "davit-api.olm.svc"
	issued := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first, err := renew(nil, host, issued)
	must(t, err)
	other, err := renew(nil, host, issued)
	must(t, err)
	for _, test := range []struct {
		name              string
		age               time.Duration
		host              string
		edit              map[string][]byte
		newCA, newServing bool
	}{
		{name: "fresh", host: host},
		{name: "not yet due", host: host, age: servingLifetime - renewBefore - time.Hour},
		{name: "due", host: host, age: servingLifetime - renewBefore + time.Hour, newServing: true},
		{name: "expired", host: host, age: 2 * servingLifetime, newServing: true},
		{name: "CA due", host: host, age: caLifetime - time.Hour, newCA: true, newServing: true},
		{name: "issued by a wrong clock", host: host, age: -2 * certificate.ClockSkew, newCA: true, newServing: true},
		{name: "from another namespace", host: "davit-api.other.svc", newServing: true},
		{name: "damaged key", host: host, edit: map[string][]byte{"tls.key": []byte("x")}, newServing: true},
		{name: "no CA key", host: host, edit: map[string][]byte{"ca.key": nil}, newCA: true, newServing: true},
		{name: "signed by another CA", host: host, edit: map[string][]byte{"tls.crt": other["tls.crt"], "tls.key": other["tls.key"]}, newServing: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			before := maps.Clone(first)
			maps.Copy(before, test.edit)
			now := issued.Add(test.age)
			after, err := renew(before, test.host, now)
			must(t, err)
			equal(t, "new CA", !bytes.Equal(before["ca.crt"], after["ca.crt"]), test.newCA)
			equal(t, "new serving certificate", !bytes.Equal(before["tls.crt"], after["tls.crt"]), test.newServing)

			pair, err := tls.X509KeyPair(after["tls.crt"], after["tls.key"])
			must(t, err)
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(after["ca.crt"])
			_, err = pair.Leaf.Verify(x509.VerifyOptions{DNSName: test.host, Roots: roots, CurrentTime: now.Add(renewBefore)})
			must(t, err)
		})
	}
}
