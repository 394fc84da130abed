package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// forwarder stands before the API server and plays the kubelet's part in a
// port-forward, which the sandbox's node does not.
type forwarder struct {
	// pod is the only one that it forwards to. Its port 50051 leads to backend,
	// or is closed if that is empty.
	pod, backend string
	// old speaks only SPDY, and forbidden refuses every forward.
	old, forbidden bool
}

// through makes explain reach the cluster through f.
func (o *leftByOLM) through(f forwarder) {
	config := rest.CopyConfig(o.cluster.Config)
	config.Impersonate.UserName = reader
	target, err := url.Parse(config.Host)
	o.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(config)
	o.Must(err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/v1/namespaces/"+o.Name+"/pods/"+f.pod+"/portforward" {
			f.ServeHTTP(w, r)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	o.Cleanup(server.Close)
	o.editKubeconfig(func(user *clientcmdapi.AuthInfo, cluster *clientcmdapi.Cluster) {
		*user, *cluster = clientcmdapi.AuthInfo{}, clientcmdapi.Cluster{Server: server.URL}
	})
}

func (f forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	streams := make(chan httpstream.Stream, 2)
	accept := func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			streams <- stream
		}()
		return nil
	}
	var session httpstream.Connection
	switch tunnelled := strings.EqualFold(r.Header.Get("Upgrade"), "websocket"); {
	case f.forbidden:
		http.Error(w, "cannot create resource pods/portforward", http.StatusForbidden)
	case tunnelled == f.old:
		http.Error(w, "not that protocol", http.StatusBadRequest)
	case tunnelled:
		upgrader := websocket.Upgrader{Subprotocols: []string{"SPDY/3.1+" + portforward.PortForwardProtocolV1Name}}
		if conn, err := upgrader.Upgrade(w, r, nil); err == nil {
			session, _ = spdy.NewServerConnection(portforward.NewTunnelingConnection("mock", conn), accept)
		}
	default:
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err == nil {
			session = spdy.NewResponseUpgrader().UpgradeResponse(w, r, accept)
		}
	}
	if session == nil {
		return
	}
	defer session.Close()
	byType := map[string]httpstream.Stream{}
	for range 2 {
		select {
		case stream := <-streams:
			byType[stream.Headers().Get(corev1.StreamType)] = stream
		case <-session.CloseChan():
			return
		}
	}
	f.relay(byType[corev1.StreamTypeData], byType[corev1.StreamTypeError])
	<-session.CloseChan()
}

func (f forwarder) relay(data, failure httpstream.Stream) {
	defer data.Close()
	defer failure.Close()
	if f.backend == "" || data.Headers().Get(corev1.PortHeader) != "50051" {
		_, _ = io.WriteString(failure, "nothing listens on that port")
		return
	}
	conn, err := net.Dial("tcp", f.backend)
	if err != nil {
		_, _ = io.WriteString(failure, err.Error())
		return
	}
	go func() {
		_, _ = io.Copy(conn, data)
		_ = conn.Close()
	}()
	_, _ = io.Copy(data, conn)
}
