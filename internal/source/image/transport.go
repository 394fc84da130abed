package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// stallTimeout is how long a registry may stay silent, before or within an answer.
	stallTimeout = 15 * time.Second
	// maxRedirects is net/http's own limit, which go-containerregistry drops.
	maxRedirects = 10
	// maxDocument bounds manifests, configurations and tokens, which are held
	// in memory. The distribution specification asks for 4 MiB.
	maxDocument = 4 << 20
)

var (
	errAddress   = errors.New("it leads to a loopback, link-local or metadata address, which the manager does not connect to")
	errStalled   = errors.New("the registry stopped answering")
	errRedirects = fmt.Errorf("the registry redirected more than %d times", maxRedirects)
	errDocument  = fmt.Errorf("the registry sent a manifest or other document of more than %d MiB", maxDocument>>20)
)

// plainHTTPError is a request that was not sent because it was not encrypted.
type plainHTTPError struct{ host string }

func (e plainHTTPError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

// neverDialled are the ranges that reach this host or a cloud's metadata
// service without being loopback or link-local.
var neverDialled = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("::/128"),
	netip.MustParsePrefix("fd00:ec2::254/128"),
	netip.MustParsePrefix("100.100.100.200/32"),
}

// mayDial reports whether a pull may connect to an address.
func (o Options) mayDial(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	if addr.IsLoopback() {
		return o.AllowLoopback
	}
	return addr.IsGlobalUnicast() && !slices.ContainsFunc(neverDialled, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// mayUsePlainHTTP reports whether a pull may talk to host[:port] without TLS.
func (o Options) mayUsePlainHTTP(host string) bool {
	if slices.ContainsFunc(o.InsecureRegistries, func(s string) bool { return strings.EqualFold(s, host) }) {
		return true
	}
	name := (&url.URL{Host: host}).Hostname()
	addr, _ := netip.ParseAddr(name) // A host name gives the zero address, which is not loopback.
	return o.AllowLoopback && (addr.IsLoopback() || strings.EqualFold(name, "localhost"))
}

// newTransport checks each address after its name is resolved, so that DNS,
// redirects and token realms cannot get round the check. It uses no proxy,
// which would resolve names out of the check's sight.
func newTransport(o Options) *http.Transport {
	dialer := &net.Dialer{
		Timeout: stallTimeout,
		Control: func(_, address string, _ syscall.RawConn) error {
			if to, err := netip.ParseAddrPort(address); err != nil || !o.mayDial(to.Addr()) {
				return errAddress
			}
			return nil
		},
	}
	return &http.Transport{
		DialContext:         dialer.DialContext,
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: stallTimeout,
		MaxIdleConns:        16,
		IdleConnTimeout:     time.Minute,
		// A retry must not meet the same dead connection.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: stallTimeout},
		MaxResponseHeaderBytes: 1 << 20,
	}
}

// guard is the transport of one pull.
type guard struct {
	*Puller
	// layers lifts maxDocument. Layers are streamed and have limits of their own.
	layers atomic.Bool
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !g.options.mayUsePlainHTTP(req.URL.Host) {
		return nil, plainHTTPError{host: req.URL.Host}
	}
	if redirects(req) > maxRedirects {
		return nil, errRedirects
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(g.stall, func() { cancel(errStalled) })
	defer watchdog.Stop()
	resp, err := g.transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		defer cancel(nil)
		return nil, withCause(ctx, err)
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, guard: g, watchdog: watchdog, ctx: ctx, cancel: cancel}
	return resp, nil
}

func redirects(req *http.Request) int {
	n := 0
	for ; req != nil && req.Response != nil; req = req.Response.Request {
		n++
	}
	return n
}

// withCause tells a stall from other reasons why a request was cancelled.
func withCause(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

// watchedBody counts only the time spent waiting for the registry as a stall.
type watchedBody struct {
	io.ReadCloser
	guard    *guard
	watchdog *time.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
	read     int64
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.guard.stall)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.Stop()
	if b.read += int64(n); b.read > maxDocument && !b.guard.layers.Load() {
		return 0, errDocument
	}
	if err != nil {
		err = withCause(b.ctx, err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
