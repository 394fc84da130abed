package certificate

import (
	"crypto/x509"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
)

const (
	lifetime    = 730 * 24 * time.Hour
	renewBefore = 24 * time.Hour
	// announce is how long a new CA is trusted before a pod may use it. API
	// servers learn of it through watches.
	announce = 5 * time.Second
	// linger is how long the old CA is trusted, at the least, for pods that are ending.
	linger = 5 * time.Minute
	// maxPrevious bounds the CAs that quick rotations pile up.
	maxPrevious = 4
)

// Serving is a serving certificate and the CA that signed it. That CA signs
// nothing else: its key is thrown away.
type Serving struct {
	Pair
	CA []byte
}

// Rotation is the certificates of one server. A rotation has three steps, so
// that callers always trust whatever a pod presents: Next is announced, then
// it becomes Current, then the Previous CAs are dropped.
type Rotation struct {
	Current, Next Serving
	Previous      []byte
}

// Bundle is what callers are to trust.
func (r Rotation) Bundle() []byte { return slices.Concat(r.Current.CA, r.Next.CA, r.Previous) }

// Due returns when the newest certificate is to be replaced.
func (r Rotation) Due() time.Time {
	for _, s := range []Serving{r.Next, r.Current} {
		if leaf := s.Leaf(); leaf != nil {
			return leaf.NotAfter.Add(-renewBefore)
		}
	}
	return time.Time{}
}

// Situation is what a rotation depends on.
type Situation struct {
	Hosts []string
	// Spare are more names for a new certificate. One that lacks them is kept.
	Spare []string
	Now   time.Time
	// Requested asks for a rotation before its time.
	Requested bool
	// Trusted has the CA bundle of each object that calls the server.
	Trusted [][]byte
	// RolledOut is set if no pod is left from before Current.
	RolledOut bool
}

// Advance takes the step that is due, if any, and returns how long it is until
// the next. Zero means that the next waits for a change in the situation.
func (r Rotation) Advance(in Situation) (Rotation, time.Duration, error) {
	var err error
	announced := r.Next.Serves(in.Hosts, r.Next.CA, in.Now)
	if !announced {
		r.Next = Serving{}
	}
	switch {
	case !r.Current.Serves(in.Hosts, r.Current.CA, in.Now):
		// There is nothing to wait for. Running pods may still have a good
		// certificate from before the Secret was lost, so its CA stays.
		r.Previous = stillValid(slices.Concat(in.Trusted...), r.Next.CA, in.Now)
		if r.Current, r.Next = r.Next, (Serving{}); !announced {
			r.Current, err = newServing(in)
		}
	case announced:
		if in.trusts(r.Next.CA) && r.Next.age(in.Now) >= announce {
			r = Rotation{Current: r.Next, Previous: stillValid(slices.Concat(r.Current.CA, r.Previous), nil, in.Now)}
		}
	case in.Requested || !in.Now.Before(r.Due()):
		r.Next, err = newServing(in)
	case in.RolledOut && r.Current.age(in.Now) >= linger:
		r.Previous = nil
	}
	if err != nil {
		return Rotation{}, 0, err
	}
	return r, r.wait(in.Now), nil
}

func (r Rotation) wait(now time.Time) time.Duration {
	switch {
	case r.Next.Cert != nil:
		return max(announce-r.Next.age(now), time.Second)
	case r.Previous != nil && r.Current.age(now) < linger:
		return linger - r.Current.age(now)
	}
	// Timers stand still while a machine is suspended, so none runs for long.
	return min(max(r.Due().Sub(now), time.Second), time.Hour)
}

func newServing(in Situation) (Serving, error) {
	ca, err := NewCA("davit", in.Now, lifetime)
	if err != nil {
		return Serving{}, err
	}
	pair, err := ca.Sign(slices.Concat(in.Hosts, in.Spare), in.Now, lifetime)
	return Serving{Pair: pair, CA: ca.Cert}, err
}

func (s Serving) age(now time.Time) time.Duration { return now.Sub(s.Leaf().NotBefore.Add(ClockSkew)) }

func (in Situation) trusts(ca []byte) bool {
	want := parse(ca)[0]
	return !slices.ContainsFunc(in.Trusted, func(bundle []byte) bool { return !slices.ContainsFunc(parse(bundle), want.Equal) })
}

// stillValid returns the first distinct CAs of bundle that have not expired, but for except.
func stillValid(bundle, except []byte, now time.Time) []byte {
	var kept []*x509.Certificate
	for _, ca := range parse(bundle) {
		if now.Before(ca.NotAfter) && len(kept) < maxPrevious && !slices.ContainsFunc(slices.Concat(kept, parse(except)), ca.Equal) {
			kept = append(kept, ca)
		}
	}
	if len(kept) == 0 {
		return nil
	}
	out, _ := cert.EncodeCertificates(kept...) // It writes to memory.
	return out
}

func parse(bundle []byte) []*x509.Certificate {
	certs, _ := cert.ParseCertsPEM(bundle) // What does not parse is trusted by nobody.
	return certs
}
