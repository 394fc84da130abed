package certificate

import (
	"bytes"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// server is a Rotation with a clock, and one caller that learns of the bundle when told to.
type server struct {
	*testing.T
	Rotation
	in Situation
}

func newServer(t *testing.T) *server {
	s := &server{T: t, in: Situation{Hosts: []string{"a.ns", "a.ns.svc"}, Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}}
	s.advance(0)
	s.tellCaller()
	return s
}

func (s *server) tellCaller() { s.in.Trusted = [][]byte{s.Bundle()} }

func (s *server) advance(by time.Duration) (wait time.Duration) {
	s.Helper()
	s.in.Now = s.in.Now.Add(by)
	var err error
	if s.Rotation, wait, err = s.Advance(s.in); err != nil {
		s.Fatal(err)
	}
	return wait
}

func (s *server) wantStill(why string, by time.Duration) {
	s.Helper()
	before := s.Rotation
	if s.advance(by); !cmp.Equal(before, s.Rotation) {
		s.Fatalf("a step was taken %s", why)
	}
}

func (s *server) trusts(p Serving) bool { return p.Serves(s.in.Hosts, s.Bundle(), s.in.Now) }

func TestCertificateLastsUntilADayBeforeItsEnd(t *testing.T) {
	s := newServer(t)
	const days729 = 729 * 24 * time.Hour
	if got := s.Due().Sub(s.in.Now); got != days729 || !s.trusts(s.Current) || !bytes.Equal(s.Bundle(), s.Current.CA) {
		t.Fatalf("it is due in %s, and its bundle has %d CAs", got, len(parse(s.Bundle())))
	}
	if !s.Current.Serves(s.in.Hosts, s.Current.CA, s.in.Now.Add(-30*time.Minute)) {
		t.Error("a caller whose clock lags refuses it")
	}
	s.wantStill("early", days729-time.Minute)
	if wait := s.advance(0); wait != time.Minute {
		t.Errorf("it waits for %s, want a minute", wait)
	}
	if s.advance(time.Minute); s.Next.Cert == nil {
		t.Error("no rotation began when it was due")
	}
}

func TestRotationOverlaps(t *testing.T) {
	s := newServer(t)
	old := s.Current
	s.in.Requested = true
	s.advance(time.Hour)
	next := s.Next
	if !cmp.Equal(s.Current, old) || !s.trusts(old) || !s.trusts(next) || !s.Due().After(old.Leaf().NotAfter.Add(-renewBefore)) {
		t.Fatal("the next certificate is not announced beside the old")
	}
	stale := s.in.Trusted[0]
	s.tellCaller()
	s.wantStill("before API servers could learn of the CA", announce-time.Second)
	s.in.Requested, s.in.Trusted = false, append(s.in.Trusted, stale)
	s.wantStill("while one caller lacks the CA", time.Minute)

	s.tellCaller()
	if s.advance(0); !cmp.Equal(s.Current, next) || s.Next.Cert != nil || !s.trusts(old) {
		t.Fatal("the next certificate did not take over with the old still trusted")
	}
	s.in.RolledOut = true
	s.wantStill("while old pods may be ending", time.Minute)
	s.in.RolledOut = false
	s.wantStill("while old pods run", time.Hour)
	s.in.RolledOut = true
	if s.advance(0); s.trusts(old) || !bytes.Equal(s.Bundle(), next.CA) {
		t.Error("the old CA was not dropped")
	}
}

func TestUnusableCertificateIsReplacedAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		harm    func(*server)
		keepsCA bool
	}{
		"lost":          {func(s *server) { s.Rotation = Rotation{} }, true},
		"damaged":       {func(s *server) { s.Current.Cert = []byte("-----BEGIN") }, true},
		"another's key": {func(s *server) { s.Current.Key = newServer(s.T).Current.Key }, true},
		"another's CA":  {func(s *server) { s.Current.CA = newServer(s.T).Current.CA }, true},
		"other hosts":   {func(s *server) { s.in.Hosts = []string{"b.ns"} }, true},
		"expired":       {func(s *server) { s.in.Now = s.in.Now.Add(lifetime + time.Second) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			old := s.Current
			c.harm(s)
			if s.advance(0); !s.trusts(s.Current) || bytes.Equal(s.Current.CA, old.CA) {
				t.Error("there is no new certificate")
			}
			if got := bytes.Contains(s.Bundle(), old.CA); got != c.keepsCA {
				t.Errorf("the old CA is trusted: %t", got)
			}
		})
	}
}

func TestAnnouncedCertificateStandsInForALostOne(t *testing.T) {
	s := newServer(t)
	s.in.Requested = true
	s.advance(0)
	s.tellCaller()
	next := s.Next
	s.Current = Serving{}
	if s.advance(0); !cmp.Equal(s.Current, next) || len(parse(s.Bundle())) != 2 {
		t.Errorf("it did not take over, or the bundle's %d CAs are not the old and the new", len(parse(s.Bundle())))
	}
}

func TestQuickRotationsKeepTheBundleSmall(t *testing.T) {
	s := newServer(t)
	s.in.Requested = true
	for range 2 * maxPrevious {
		old := s.Current
		s.advance(0)
		s.tellCaller()
		if s.advance(announce); cmp.Equal(s.Current, old) || !s.trusts(old) {
			t.Fatal("it did not rotate with an overlap")
		}
	}
	if got := len(parse(s.Bundle())); got != 1+maxPrevious {
		t.Errorf("the bundle has %d CAs", got)
	}
}
