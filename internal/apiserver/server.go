package apiserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
)

// drainTime is how long a stop waits for requests. It is short because net/http
// also waits a second for every idle HTTP/2 connection, and clients can retry.
const drainTime = 100 * time.Millisecond

// server listens and speaks TLS. It is a manager.Runnable.
type server struct {
	handler        http.Handler
	auth           *delegate
	address        string
	registeredPort func(context.Context) int32
	log            logr.Logger

	// serving is closed once requests are accepted at port.
	serving chan struct{}
	port    atomic.Int32

	// certified is closed once state has a certificate.
	certified   chan struct{}
	certifyOnce sync.Once
	state       *State
}

func newServer(handler http.Handler, auth *delegate, state *State, address string, registeredPort func(context.Context) int32, log logr.Logger) *server {
	return &server{
		handler: handler, auth: auth, state: state, address: address, registeredPort: registeredPort, log: log,
		serving: make(chan struct{}), certified: make(chan struct{}),
	}
}

// NeedLeaderElection is false because serving writes nothing.
func (*server) NeedLeaderElection() bool { return false }

// Start serves until ctx ends.
func (s *server) Start(ctx context.Context) error {
	// Listening comes first, so that after a restart callers queue and do not fail.
	socket, err := s.listen(ctx)
	if err == nil {
		defer func() { _ = socket.Close() }() // Serving has usually closed it.
		err = s.serve(ctx, socket)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("serving the aggregated APIs: %w", err)
}

// listen prefers the registered port to an arbitrary one, which spares a
// restart from rewriting the APIServices.
func (s *server) listen(ctx context.Context) (net.Listener, error) {
	var config net.ListenConfig
	if host, port, _ := net.SplitHostPort(s.address); port == "0" {
		last := net.JoinHostPort(host, strconv.Itoa(int(s.registeredPort(ctx))))
		if socket, err := config.Listen(ctx, "tcp", last); err == nil {
			return socket, nil
		}
	}
	return config.Listen(ctx, "tcp", s.address)
}

func (s *server) serve(ctx context.Context, socket net.Listener) error {
	if err := s.auth.start(ctx); err != nil {
		return err
	}
	web := &http.Server{
		Handler: s.handler,
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: s.getCertificate,
			// The authenticator verifies it, against a CA that can change.
			ClientAuth: tls.RequestClientCert,
		},
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		// The cluster dials several times at once and drops all but one connection.
		// The broken handshakes are not worth a line at the default level.
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(s.log), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- web.ServeTLS(socket, "", "") }()
	s.port.Store(int32(socket.Addr().(*net.TCPAddr).AddrPort().Port()))
	close(s.serving)
	s.log.Info("Serving the aggregated APIs", "address", socket.Addr().String())

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	if web.Shutdown(drain) != nil {
		return web.Close()
	}
	return nil
}

// useSecret serves with its certificate from now on.
func (s *server) useSecret(secret *corev1.Secret) error {
	certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	s.state.certificate.Store(&certificate)
	s.certifyOnce.Do(func() { close(s.certified) })
	return nil
}

// getCertificate holds a handshake that comes before the Secret has been read.
func (s *server) getCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(hello.Context(), 10*time.Second)
	defer cancel()
	select {
	case <-s.certified:
		return s.state.GetCertificate(hello)
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the serving certificate: %w", ctx.Err())
	}
}
