package faults

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// call is one request of the manager.
type call struct {
	*http.Request
	*request.RequestInfo
	body []byte
}

// stores reports whether it would change the cluster.
func (c *call) stores() bool {
	return c.Method != http.MethodGet && !c.dry() && !strings.HasSuffix(c.Resource, "reviews")
}

func (c *call) dry() bool { return c.URL.Query().Has("dryRun") }

func (c *call) mentions(text string) bool {
	return strings.Contains(c.URL.Path, text) || bytes.Contains(c.body, []byte(text))
}

func (c *call) String() string { return c.Method + " " + c.URL.Path }

// A fault answers a call. pass sends that to the API server, and writes the reply.
type fault func(w http.ResponseWriter, c *call, pass func(http.ResponseWriter))

// proxy stands on loopback between a manager and its API server.
type proxy struct {
	server   *httptest.Server
	upstream *httputil.ReverseProxy
	// witness sees each call that is passed on.
	witness func(*call)
	fault   atomic.Pointer[fault]
	// watches, unless it is nil, also breaks those that are open already.
	watches atomic.Pointer[weather]
	// token is that of the manager which lives, or nil.
	token atomic.Pointer[string]
}

func newProxy(cluster *rest.Config, witness func(*call)) (*proxy, error) {
	target, err := url.Parse(cluster.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(cluster)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	p := &proxy{witness: witness, upstream: &httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
	}}
	p.server = httptest.NewUnstartedServer(p)
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, quiet
	p.server.StartTLS()
	return p, nil
}

// admit returns the settings for a new manager, and shuts out the one before.
func (p *proxy) admit() *rest.Config {
	token := rand.Text()
	p.token.Store(&token)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return &rest.Config{Host: p.server.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: authority}}
}

// kill lets no further request of the manager through.
func (p *proxy) kill() { p.token.Store(nil) }

func (p *proxy) dead() bool { return p.token.Load() == nil }

func (p *proxy) admits(r *http.Request) bool {
	token := p.token.Load()
	return token != nil && r.Header.Get("Authorization") == "Bearer "+*token
}

// inject takes nil for no fault.
func (p *proxy) inject(f fault) { p.fault.Store(&f) }

func (p *proxy) close() {
	p.server.CloseClientConnections()
	p.server.Close()
}

var paths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || !p.admits(r) {
		hangUp()
	}
	info, err := paths.NewRequestInfo(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c := &call{Request: r, RequestInfo: info, body: body}
	pass := func(w http.ResponseWriter) {
		if c.Verb == "watch" {
			if weather := p.watches.Load(); weather != nil && weather.expires(c) {
				gone(w)
				return
			}
			w = p.breakable(w, c)
		}
		p.witness(c)
		// Without the server, ReverseProxy ends a reply that it cannot copy, and does not abort it.
		ctx := context.WithValue(r.Context(), http.ServerContextKey, nil)
		if c.stores() {
			ctx = context.WithoutCancel(ctx) // Or there would be no telling when it is over.
		}
		out := r.Clone(ctx)
		out.Body = io.NopCloser(bytes.NewReader(body))
		p.upstream.ServeHTTP(w, out)
	}
	if f := p.fault.Load(); f != nil && *f != nil {
		(*f)(w, c, pass)
	} else {
		pass(w)
	}
}

// gone answers a watch as the API server does one from too long ago. A young server
// cannot be made to say so of Kubernetes' own kinds, since it still has all their events.
func gone(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, // The caller may have gone.
		`{"type": "ERROR", "object": {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "too old resource version", "reason": "Expired", "code": 410}}`)
}

func (p *proxy) breakable(w http.ResponseWriter, c *call) http.ResponseWriter {
	return events{w, func() bool {
		weather := p.watches.Load()
		return weather != nil && weather.breaks(c)
	}}
}

// events is the reply to a watch.
type events struct {
	http.ResponseWriter
	breaks func() bool
}

// Write ends the reply in good order, as a load balancer's timeout does, but perhaps within an event.
func (e events) Write(p []byte) (int, error) {
	if e.breaks() {
		return 0, io.ErrClosedPipe
	}
	return e.ResponseWriter.Write(p)
}

func (e events) Unwrap() http.ResponseWriter { return e.ResponseWriter }

// hangUp ends a request without completing its answer.
func hangUp() { panic(http.ErrAbortHandler) }

// tally counts by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// add returns the new count.
func (t *tally) add(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
	return t.counts[name]
}

func (t *tally) of(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[name]
}
