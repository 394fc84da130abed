package netguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
)

// Nothing here touches a network: DNS and connections are stand-ins.

func resolving(names map[string][]string) func(context.Context, string) ([]netip.Addr, error) {
	return func(_ context.Context, host string) (addrs []netip.Addr, _ error) {
		for _, addr := range names[host] {
			addrs = append(addrs, netip.MustParseAddr(addr))
		}
		if addrs == nil {
			return nil, &net.DNSError{Name: host, IsNotFound: true}
		}
		return addrs, nil
	}
}

func TestCheck(t *testing.T) {
	ranges := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	closed := Guard{Allowed: ranges("10.0.0.0/8"), Blocked: ranges("10.96.0.0/12")}
	for _, c := range []struct {
		guard Guard
		addrs []string
		want  error
	}{
		{Guard{}, []string{"192.0.2.1", "10.0.0.1", "fd00::1", "64:ff9b::192.0.2.1"}, nil},
		{Guard{}, []string{"127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.1", "fe80::1%eth0", "64:ff9b::169.254.0.1", "fd00:ec2::254"}, ErrLocal},
		{Guard{AllowLoopback: true}, []string{"127.0.0.1", "::1"}, nil},
		{Guard{AllowLoopback: true, Allowed: ranges("0.0.0.0/0")}, []string{"169.254.0.1"}, ErrLocal},
		{closed, []string{"10.1.2.3", "::ffff:10.1.2.3"}, nil},
		{closed, []string{"192.0.2.1", "10.96.0.1", "::ffff:10.96.0.1"}, ErrClosed},
	} {
		for _, addr := range c.addrs {
			if got := c.guard.Check(netip.MustParseAddr(addr)); !errors.Is(got, c.want) {
				t.Errorf("%s: got %v, want %v", addr, got, c.want)
			}
		}
	}
}

func TestOnlyCheckedAddressesAreDialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialled := make(chan string, 9)
		g := Guard{
			Lookup: resolving(map[string][]string{"local.test": {"169.254.0.1"}, "mixed.test": {"127.0.0.1", "2001:db8::1", "192.0.2.1"}}),
			Connect: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
				dialled <- to.String()
				if to.Addr().Is6() {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				conn, _ := net.Pipe()
				return conn, nil
			},
		}
		if _, err := g.DialContext(t.Context(), "tcp", "local.test:80"); !errors.Is(err, ErrLocal) || len(dialled) > 0 {
			t.Errorf("got %v after %d dials", err, len(dialled))
		}
		// An address that never answers does not hold up the next.
		if _, err := g.DialContext(t.Context(), "tcp", "mixed.test:443"); err != nil {
			t.Fatal(err)
		}
		if got := <-dialled + " " + <-dialled; got != "[2001:db8::1]:443 192.0.2.1:443" || len(dialled) > 0 {
			t.Errorf("dialled %s and %d more", got, len(dialled))
		}
	})
}

func TestScreen(t *testing.T) {
	g := Guard{Lookup: resolving(map[string][]string{"mixed.test": {"192.0.2.1", "169.254.0.1"}, "far.test": {"192.0.2.1"}})}
	for host, want := range map[string]error{
		"far.test": nil, "unknown.test": nil, "mixed.test": ErrLocal, "169.254.0.1": ErrLocal, "2130706433": ErrLocal, "0x7f.1": ErrLocal,
	} {
		if got := g.Screen(t.Context(), host); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", host, got, want)
		}
	}
	g.Allowed = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	if err := g.Screen(t.Context(), "unknown.test"); !errors.Is(err, ErrClosed) {
		t.Errorf("an unknown name passes a list of networks: %v", err)
	}
}
