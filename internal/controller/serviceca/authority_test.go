package serviceca

import (
	"bytes"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/finding"
)

const day = 24 * time.Hour

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func sampleService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "metrics", UID: "1", Annotations: map[string]string{beta + annotationSecretName: "tls"}},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
	}
}

// world is a CA and one Service's Secret.
type world struct {
	ca, secret *corev1.Secret
	bundle     []byte
}

func (w world) leaf() certificate.Pair {
	return certificate.Pair{Cert: w.secret.Data[corev1.TLSCertKey], Key: w.secret.Data[corev1.TLSPrivateKeyKey]}
}

// at returns the world after a reconcile, and requires a second one to change nothing.
func (w world) at(t *testing.T, now time.Time) world {
	t.Helper()
	reconcile := func(w world) world {
		a, ca, err := keepAuthority("olm", w.ca, now)
		if err != nil {
			t.Fatal(err)
		}
		secret, err := keepSecret(sampleService(), w.secret, a, now)
		if err != nil {
			t.Fatal(err)
		}
		return world{ca, secret, a.bundle()}
	}
	w = reconcile(w)
	if again := reconcile(w); !equality.Semantic.DeepEqual(again.ca, w.ca) || !equality.Semantic.DeepEqual(again.secret, w.secret) {
		t.Fatalf("it does not settle at %s", now)
	}
	if !w.leaf().Serves([]string{"pod-0.metrics.shop.svc"}, w.bundle, now) {
		t.Fatalf("the bundle does not verify the certificate at %s", now)
	}
	return w
}

func TestPodsMayLagThroughRotations(t *testing.T) {
	t.Parallel()
	const step, lag = 30 * day, 11
	var history []world
	authorities, leaves := map[string]bool{}, map[string]bool{}
	var w world
	for now := start; now.Before(start.Add(13 * year)); now = now.Add(step) {
		w = w.at(t, now)
		history = append(history, w)
		old, names := history[max(0, len(history)-1-lag)], hosts(sampleService())
		if !w.leaf().Serves(names, old.bundle, now) {
			t.Fatalf("at %s, a client that started %d months ago refuses the certificate", now, lag)
		}
		if !old.leaf().Serves(names, w.bundle, now) {
			t.Fatalf("at %s, the bundle refuses a server that started %d months ago", now, lag)
		}
		if n := bytes.Count(w.bundle, []byte("BEGIN")); n > 2 {
			t.Fatalf("at %s, the bundle has %d CAs", now, n)
		}
		authorities[string(w.ca.Data[corev1.TLSCertKey])], leaves[string(w.leaf().Cert)] = true, true
	}
	if len(authorities) != 4 || len(leaves) != 13 {
		t.Errorf("13 years took %d CAs and %d certificates, want 4 and 13", len(authorities), len(leaves))
	}
}

func TestRecoversFromAnyPause(t *testing.T) {
	t.Parallel()
	for _, before := range []time.Duration{0, 3*year + day} {
		w := world{}.at(t, start).at(t, start.Add(before))
		for pause := -year; pause < 8*year; pause += year / 2 {
			w.at(t, start.Add(before+pause))
		}
	}
}

func TestDamageIsRepaired(t *testing.T) {
	t.Parallel()
	for _, key := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, keyNextCert, keyNextKey, keyPrevious} {
		w := world{}.at(t, start)
		w.ca.Data[key], w.secret.Data[key] = []byte("damaged"), []byte("damaged")
		if bytes.Contains(w.at(t, start).bundle, []byte("damaged")) {
			t.Errorf("a damaged %s reaches the bundle", key)
		}
	}
}

func TestFormat1(t *testing.T) {
	t.Parallel()
	var cas [3]certificate.Pair
	for i := range cas {
		var err error
		if cas[i], err = certificate.NewCA("sample", start, caLifetime); err != nil {
			t.Fatal(err)
		}
	}
	sample := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "olm", Name: "davit-service-ca",
			Labels: map[string]string{"davit.dev/stored": "certificate"}, Annotations: map[string]string{"davit.dev/format": "1"},
		},
		Type: "davit.dev/service-ca",
		Data: map[string][]byte{"tls.crt": cas[0].Cert, "tls.key": cas[0].Key, "next.crt": cas[1].Cert, "next.key": cas[1].Key, "previous.crt": cas[2].Cert},
	}
	if _, kept, err := keepAuthority("olm", sample, start); err != nil || !equality.Semantic.DeepEqual(kept, sample) {
		t.Errorf("the sample is not kept as it is; error: %v", err)
	}
	sample.Annotations["davit.dev/format"] = "2"
	_, _, err := keepAuthority("olm", sample, start)
	if problem, _ := errors.AsType[*finding.Finding](err); problem == nil || problem.Code != finding.ServiceCAUnreadable {
		t.Errorf("format 2 gives %v", err)
	}
}

func TestWhoseSecret(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		edit func(*corev1.Secret)
		ours bool
	}{
		"without labels":         {func(s *corev1.Secret) { s.Labels = nil }, true},
		"of an earlier namesake": {func(s *corev1.Secret) { s.Annotations[beta+annotationServiceUID] = "0" }, true},
		"of another Service":     {func(s *corev1.Secret) { s.Annotations[beta+annotationServiceName] = "other" }, false},
		"of another issuer":      {func(s *corev1.Secret) { s.Labels, s.Annotations[beta+annotationServiceUID] = nil, "0" }, false},
		"without annotations":    {func(s *corev1.Secret) { s.Annotations = nil }, false},
		"taken over by a CSV": {func(s *corev1.Secret) {
			s.Labels["olm.owner"], s.Labels["olm.owner.kind"] = "shop.v1", "ClusterServiceVersion"
		}, false},
	} {
		secret := world{}.at(t, start).secret
		if tc.edit(secret); issuedFor(secret, sampleService()) != tc.ours {
			t.Errorf("a Secret %s: ours is %t", name, !tc.ours)
		}
	}
}
