// Package netguard keeps the addresses that tenants write from leading the
// manager to its own host, to a cloud's metadata service, or into a network
// that the administrator has closed.
package netguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"time"
)

// The reasons why an address is refused. They never name it, since a name may
// resolve differently each time.
var (
	ErrLocal  = errors.New("it leads to a loopback, link-local or metadata address, which the manager does not connect to")
	ErrClosed = errors.New("it leads to an address that the manager's --allowed-network or --blocked-network rules out")
)

// Refused returns the reason that err carries, or nil.
func Refused(err error) error {
	for _, reason := range []error{ErrLocal, ErrClosed} {
		if errors.Is(err, reason) {
			return reason
		}
	}
	return nil
}

// neverDialled are the ranges that reach this host or a cloud's metadata
// service without being loopback or link-local.
var neverDialled = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("::/128"),
	netip.MustParsePrefix("fd00:ec2::254/128"),
	netip.MustParsePrefix("fd20:ce::254/128"),
	netip.MustParsePrefix("100.100.100.200/32"),
	netip.MustParsePrefix("168.63.129.16/32"),
}

// nat64 holds IPv4 addresses in its last four bytes (RFC 6052).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

const (
	// stagger is how long one address has before the next is tried beside it (RFC 8305).
	stagger        = 250 * time.Millisecond
	connectTimeout = 15 * time.Second
	// screenTimeout is short because a network with a proxy may have no DNS for the outside.
	screenTimeout = 2 * time.Second
)

// Guard dials what its rules permit. The zero Guard permits all but this host
// and metadata services.
type Guard struct {
	AllowLoopback bool
	// Allowed, unless it is empty, holds every address that is permitted. Blocked wins over it.
	Allowed, Blocked []netip.Prefix

	// Lookup and Connect stand in for DNS and the network in tests.
	Lookup  func(ctx context.Context, host string) ([]netip.Addr, error)
	Connect func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

// Check returns why an address is refused, or nil.
func (g Guard) Check(addr netip.Addr) error {
	addr = addr.Unmap().WithZone("")
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	in := func(ranges []netip.Prefix) bool {
		return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
	switch usable := addr.IsGlobalUnicast() || addr.IsLoopback() && g.AllowLoopback; {
	case !usable || in(neverDialled):
		return ErrLocal
	case in(g.Blocked) || len(g.Allowed) > 0 && !in(g.Allowed):
		return ErrClosed
	}
	return nil
}

// DialContext connects to HOST:PORT by TCP. It dials the very addresses that it
// checked, so a name cannot change in between.
func (g Guard) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	addrs, err := g.lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	var permitted []netip.AddrPort
	refusal := error(&net.DNSError{Err: "no address", Name: host, IsNotFound: true})
	for _, addr := range addrs {
		if refusal = g.Check(addr); refusal == nil {
			permitted = append(permitted, netip.AddrPortFrom(addr.Unmap(), uint16(port)))
		}
	}
	if len(permitted) == 0 {
		return nil, refusal
	}
	return g.race(ctx, permitted)
}

// Screen checks a host that a proxy will dial. A name that does not resolve
// here is left to the proxy, unless only some networks are allowed.
func (g Guard) Screen(ctx context.Context, host string) error {
	ctx, cancel := context.WithTimeout(ctx, screenTimeout)
	defer cancel()
	addrs, err := g.lookup(ctx, host)
	switch {
	case err != nil && numeric(host):
		return ErrLocal
	case err != nil && len(g.Allowed) > 0:
		return ErrClosed
	}
	for _, addr := range addrs {
		if err := g.Check(addr); err != nil {
			return err
		}
	}
	return nil
}

// numeric matches the hosts that inet_aton, and so many a proxy, reads as an
// address, such as 2130706433 and 0x7f.1.
var numeric = regexp.MustCompile(`(?i)(^|\.)([0-9]+|0x[0-9a-f]*)\.?$`).MatchString

func (g Guard) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	if g.Lookup != nil {
		return g.Lookup(ctx, host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// race returns the first connection to be made, or else the first error.
func (g Guard) race(ctx context.Context, targets []netip.AddrPort) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	var first error
	for running := 0; running > 0 || len(targets) > 0; {
		var next <-chan time.Time
		if len(targets) > 0 {
			go func(to netip.AddrPort) {
				conn, err := g.connect(ctx, to)
				select {
				case results <- result{conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(targets[0])
			running, targets, next = running+1, targets[1:], time.After(stagger)
		}
		select {
		case r := <-results:
			if running--; r.err == nil {
				return r.conn, nil
			} else if first == nil {
				first = r.err
			}
		case <-next:
		}
	}
	return nil, first
}

func (g Guard) connect(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	if g.Connect != nil {
		return g.Connect(ctx, to)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}
