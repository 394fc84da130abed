// Package controlplane runs etcd and kube-apiserver in this process.
//
// It keeps its files in the working directory, which must be private, and
// names them by relative paths. That way etcd's socket fits the limit of about
// a hundred bytes on a socket's path, however deep the directory is.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/davit/davit/internal/sandbox/protocol"
	"github.com/davit/davit/sandbox/internal/pki"
)

// Plane is a running control plane.
type Plane struct {
	// Tokens signs the tokens that go into service accounts' Secrets.
	Tokens serviceaccount.TokenGenerator

	url       string
	authority *pki.Authority
}

// Start returns once the API server is ready, which looks for webhooks and
// aggregated APIs through services. It calls fail if a server ends.
func Start(ctx context.Context, spec protocol.Spec, services webhook.ServiceResolver, fail func(error)) (*Plane, error) {
	// The API server is handed this listener, so no other process can take the port in between.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback.String(), "0"))
	if err != nil {
		return nil, err
	}
	p := &Plane{url: "https://" + listener.Addr().String()}
	if err := p.writeCredentials(); err != nil {
		return nil, fmt.Errorf("creating credentials: %w", err)
	}
	if err := startEtcd(fail); err != nil {
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	if err := startAPIServer(ctx, listener, spec, services, fail); err != nil {
		return nil, fmt.Errorf("starting the API server: %w", err)
	}
	return p, p.awaitReady(ctx)
}

// RemoveData frees the disk space that the cluster takes. The process must end next.
func RemoveData() {
	_ = os.RemoveAll(etcdDir) // Whoever starts or ends a sandbox here next tries again.
}

// RootCA returns the certificate that vouches for the API server, in PEM.
func (p *Plane) RootCA() []byte { return p.authority.PEM }

// Config returns full rights under the given name, with no limit on the rate of requests.
func (p *Plane) Config(name string) (*rest.Config, error) {
	kubeconfig, err := p.kubeconfig(name)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

// WriteKubeconfig writes a file that gives full rights under the given name.
func (p *Plane) WriteKubeconfig(path, name string) error {
	kubeconfig, err := p.kubeconfig(name)
	if err != nil {
		return err
	}
	return clientcmd.WriteToFile(kubeconfig, path)
}

func (p *Plane) kubeconfig(name string) (clientcmdapi.Config, error) {
	pair, err := p.authority.Client(name, user.SystemPrivilegedGroup)
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{protocol.Name: {Server: p.url, CertificateAuthorityData: p.RootCA()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{protocol.Name: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*clientcmdapi.Context{protocol.Name: {Cluster: protocol.Name, AuthInfo: protocol.Name}},
		CurrentContext: protocol.Name,
	}, err
}

func (p *Plane) writeCredentials() (err error) {
	if p.authority, err = pki.NewAuthority(protocol.Name); err != nil {
		return err
	}
	// The front proxy may speak for any user, so its authority signs nothing else.
	proxyAuthority, err := pki.NewAuthority(protocol.Name + "-front-proxy")
	if err != nil {
		return err
	}
	server, serverErr := p.authority.Server(loopback, "localhost", "kubernetes.default.svc")
	proxy, proxyErr := proxyAuthority.Client(frontProxyUser)
	accountsKey, accountsErr := keyutil.MakeEllipticPrivateKeyPEM()
	if err := errors.Join(serverErr, proxyErr, accountsErr); err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		caFile: p.RootCA(), serverCertFile: server.Cert, serverKeyFile: server.Key,
		proxyCAFile: proxyAuthority.PEM, proxyCertFile: proxy.Cert, proxyKeyFile: proxy.Key,
		accountsKeyFile: accountsKey,
	} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			return err
		}
	}
	key, err := keyutil.ParsePrivateKeyPEM(accountsKey)
	if err != nil {
		return err
	}
	p.Tokens, err = serviceaccount.JWTTokenGenerator(serviceaccount.LegacyIssuer, key)
	return err
}

func (p *Plane) awaitReady(ctx context.Context) error {
	config, err := p.Config(protocol.Name)
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil, nil
	})
}
