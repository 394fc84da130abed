package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/davit/davit/internal/registry"
)

const (
	// stallTimeout is how long a registry may stay silent, before or within an answer.
	stallTimeout = 15 * time.Second
	// maxRedirects is net/http's own limit, which go-containerregistry drops.
	maxRedirects = 10
	// maxDocument bounds manifests, configurations and tokens, which are held
	// in memory. The distribution specification asks for 4 MiB.
	maxDocument = 4 << 20
	// maxTransports bounds the pools of connections. One that is forgotten closes its own once they are idle.
	maxTransports = 32
)

var (
	errStalled   = errors.New("the registry stopped answering")
	errRedirects = fmt.Errorf("the registry redirected more than %d times", maxRedirects)
	errDocument  = fmt.Errorf("the registry sent a manifest or other document of more than %d MiB", maxDocument>>20)
)

// plainHTTPError is a request that was not sent because it was not encrypted.
type plainHTTPError struct{ host string }

func (e plainHTTPError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

// proxyError is a tunnel that the proxy refused.
type proxyError struct{ status int }

func (e proxyError) Error() string {
	return fmt.Sprintf("the proxy answered %d %s", e.status, http.StatusText(e.status))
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

// connection is what requests must agree on in order to share connections.
type connection struct {
	tls   registry.TLS
	proxy string
}

// transport checks each address after its name is resolved, so that DNS,
// redirects and token realms cannot get round the check. A proxy is the
// administrator's choice, and may be anywhere.
func (p *Puller) transport(certificates registry.TLS, proxy *url.URL) *http.Transport {
	key := connection{tls: certificates}
	if proxy != nil {
		key.proxy = proxy.String()
	}
	if known, found := p.transports.Get(key); found {
		return known.(*http.Transport)
	}
	t := &http.Transport{
		DialContext:         p.options.Network.DialContext,
		TLSClientConfig:     tlsConfig(certificates),
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: stallTimeout,
		MaxIdleConns:        16,
		IdleConnTimeout:     time.Minute,
		// A retry must not meet the same dead connection.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: stallTimeout},
		MaxResponseHeaderBytes: 1 << 20,
	}
	if proxy != nil {
		t.Proxy, t.DialContext = http.ProxyURL(proxy), (&net.Dialer{Timeout: stallTimeout}).DialContext
		t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			if answer.StatusCode != http.StatusOK {
				return proxyError{answer.StatusCode}
			}
			return nil
		}
	}
	p.transports.Add(key, t)
	return t
}

func tlsConfig(certificates registry.TLS) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: certificates.SkipVerify}
	if certificates.Authorities != "" {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM([]byte(certificates.Authorities))
		config.RootCAs = pool
	}
	for both := range strings.SplitSeq(certificates.Clients, registry.ClientSeparator) {
		// Each was checked when it was read. With none, there is one empty part.
		if client, err := tls.X509KeyPair([]byte(both), []byte(both)); err == nil {
			config.Certificates = append(config.Certificates, client)
		}
	}
	return config
}

// guard is the transport of one attempt, at one place with one key.
type guard struct {
	*Puller
	config *registry.Config
	route  registry.Route
	at     name.Repository
	auth   authn.AuthConfig
}

// A session outlives its attempt, so each request's context has what belongs to that.
type (
	guardKey     struct{}
	streamingKey struct{}
)

type guarded struct{}

func (guarded) RoundTrip(req *http.Request) (*http.Response, error) {
	return req.Context().Value(guardKey{}).(*guard).RoundTrip(req)
}

// mayStream returns a switch that lifts maxDocument for the context's requests.
func mayStream(ctx context.Context) (context.Context, *atomic.Bool) {
	streaming := &atomic.Bool{}
	return context.WithValue(ctx, streamingKey{}, streaming), streaming
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	own := strings.EqualFold(req.URL.Host, g.at.RegistryStr())
	switch plain := own && g.route.PlainHTTP || g.options.mayUsePlainHTTP(req.URL.Host); {
	case req.URL.Scheme != "https" && !plain:
		return nil, plainHTTPError{host: req.URL.Host}
	case redirects(req) > maxRedirects:
		return nil, errRedirects
	case time.Now().Before(g.pause().until):
		return nil, errRateLimited
	}
	proxy, err := g.config.Proxy(req.URL)
	if err == nil && proxy != nil {
		err = g.options.Network.Screen(req.Context(), req.URL.Hostname())
	}
	if err != nil {
		return nil, err
	}
	if own {
		req = g.address(req)
	}
	resp, err := g.send(g.transport(g.route.TLS, proxy), req)
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		g.pauses.Add(g.caller(), nextPause(g.pause(), resp.Header, time.Now()))
		return nil, errors.Join(errRateLimited, resp.Body.Close())
	}
	return resp, err
}

// address adds what a mirror's configuration asks for.
func (g *guard) address(req *http.Request) *http.Request {
	req = req.Clone(req.Context())
	maps.Copy(req.Header, g.route.Header)
	rest, api := strings.CutPrefix(req.URL.Path, "/v2/")
	// A token service may lie below /v2/ too, and a redirect says itself where it leads.
	if !api || req.Response != nil || rest != "" && !strings.HasPrefix(rest, g.at.RepositoryStr()+"/") {
		return req
	}
	if g.route.Root != "" {
		req.URL.Path = g.route.Root + rest
	}
	if g.route.Upstream != "" && rest != "" {
		req.URL.RawQuery = url.Values{"ns": {g.route.Upstream}}.Encode()
	}
	return req
}

func (g *guard) send(through http.RoundTripper, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(g.stall, func() { cancel(errStalled) })
	defer watchdog.Stop()
	resp, err := through.RoundTrip(req.WithContext(ctx))
	if err != nil {
		defer cancel(nil)
		return nil, withCause(ctx, err)
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, guard: g, watchdog: watchdog, ctx: ctx, cancel: cancel}
	return resp, nil
}

func streams(ctx context.Context) bool {
	streaming, _ := ctx.Value(streamingKey{}).(*atomic.Bool)
	return streaming != nil && streaming.Load()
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
	if b.read += int64(n); b.read > maxDocument && !streams(b.ctx) {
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
