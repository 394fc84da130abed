package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// maxForwardError bounds what a node may say of a failed forward.
const maxForwardError = 4096

// DialPod connects to a port of a pod through the API server, as kubectl
// port-forward does, but opens no local port that others could use. ctx bounds
// only the dial.
func DialPod(ctx context.Context, config *rest.Config, namespace, pod string, port int32) (net.Conn, error) {
	dialer, err := podDialer(config, namespace, pod)
	if err != nil {
		return nil, err
	}
	type result struct {
		conn net.Conn
		err  error
	}
	done := make(chan result)
	go func() { // client-go's dialers take no context.
		conn, err := forward(dialer, port)
		select {
		case done <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// podDialer tries WebSockets, which pass proxies, and then SPDY, which older clusters need.
func podDialer(config *rest.Config, namespace, pod string) (httpstream.Dialer, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	request := Of[corev1.Pod](c, corev1.SchemeGroupVersion.WithKind("Pod"), "pods").request(http.MethodPost, namespace).Name(pod).SubResource("portforward")
	if err := request.Error(); err != nil {
		return nil, err
	}
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(request.URL(), config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, request.URL())
	return portforward.NewFallbackDialerForStreaming(tunnel, plain, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}), nil
}

func forward(dialer httpstream.Dialer, port int32) (net.Conn, error) {
	session, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(headers)
	}
	failure, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	_ = failure.Close() // It ends only our half, which is never written to.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}

	// A pipe gives the stream the deadlines that a net.Conn must have.
	near, far := net.Pipe()
	conn := &forwarded{Conn: near, ended: make(chan struct{})}
	said := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(failure, maxForwardError))
		if said <- text; len(text) > 0 {
			_ = data.Reset()
		}
	}()
	go func() {
		_, _ = io.Copy(data, far)
		_ = session.Close()
	}()
	go func() {
		_, _ = io.Copy(far, data)
		_ = data.Reset() // Unsent data would hold up the other stream.
		if text := <-said; len(text) > 0 {
			conn.cause = errors.New(string(text))
		}
		close(conn.ended)
		_ = far.Close()
	}()
	return conn, nil
}

// forwarded is a connection that ends with the node's own words, if it has any.
type forwarded struct {
	net.Conn
	// cause may be read once ended is closed.
	cause error
	ended chan struct{}
}

func (c *forwarded) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *forwarded) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *forwarded) explain(err error) error {
	select {
	case <-c.ended:
		if err != nil && c.cause != nil {
			return c.cause
		}
	default:
	}
	return err
}
