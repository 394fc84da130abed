package apiserver

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/path"
	"k8s.io/apiserver/pkg/authorization/union"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
)

const (
	// frontProxyConfig is where the cluster says how to recognise its API server.
	frontProxyConfig = "extension-apiserver-authentication"
	// decisionTTL is how long the answer to a SubjectAccessReview is reused.
	decisionTTL = 10 * time.Second
)

// delegate leaves it to the cluster who a caller is and what they may do. The
// only way in is through the cluster's API server, which shows its front-proxy
// certificate and names the user in headers.
//
// It is put together here because the ready-made options of k8s.io/apiserver
// take no rest.Config, and link the etcd client.
type delegate struct {
	authentication genericserver.AuthenticationInfo
	authorizer     authorizer.Authorizer

	proxyCA *dynamiccertificates.ConfigMapCAController
	headers *headerrequest.RequestHeaderAuthRequestController
}

func newDelegate(kube kubernetes.Interface) (*delegate, error) {
	proxyCA, err := dynamiccertificates.NewDynamicCAFromConfigMapController(
		"front-proxy", metav1.NamespaceSystem, frontProxyConfig, "requestheader-client-ca-file", kube)
	if err != nil {
		return nil, err
	}
	headers := headerrequest.NewRequestHeaderAuthRequestController(frontProxyConfig, metav1.NamespaceSystem, kube,
		"requestheader-username-headers", "requestheader-uid-headers", "requestheader-group-headers",
		"requestheader-extra-headers-prefix", "requestheader-allowed-names")
	d := &delegate{proxyCA: proxyCA, headers: headers}
	d.authentication.RequestHeaderConfig = &authenticatorfactory.RequestHeaderConfig{
		CAContentProvider:   proxyCA,
		UsernameHeaders:     headerrequest.StringSliceProviderFunc(headers.UsernameHeaders),
		UIDHeaders:          headerrequest.StringSliceProviderFunc(headers.UIDHeaders),
		GroupHeaders:        headerrequest.StringSliceProviderFunc(headers.GroupHeaders),
		ExtraHeaderPrefixes: headerrequest.StringSliceProviderFunc(headers.ExtraHeaderPrefixes),
		AllowedClientNames:  headerrequest.StringSliceProviderFunc(headers.AllowedClientNames),
	}
	config := authenticatorfactory.DelegatingAuthenticatorConfig{RequestHeaderConfig: d.authentication.RequestHeaderConfig}
	if d.authentication.Authenticator, _, err = config.New(); err != nil {
		return nil, err
	}
	d.authorizer, err = newAuthorizer(kube)
	return d, err
}

func newAuthorizer(kube kubernetes.Interface) (authorizer.Authorizer, error) {
	// The cluster fetches these every minute, and a review of each fetch would be
	// a write at rest. The pattern never matches a request for a resource.
	discovery, err := path.NewAuthorizer([]string{"/apis", "/apis/*", "/openapi/*"})
	if err != nil {
		return nil, err
	}
	review, err := authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: kube.AuthorizationV1(),
		AllowCacheTTL:             decisionTTL,
		DenyCacheTTL:              decisionTTL,
		WebhookRetryBackoff:       &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 1.5, Jitter: 0.2, Steps: 5},
	}.New()
	if err != nil {
		return nil, err
	}
	return union.New(
		union.NamedAuthorizer{AuthorizerName: "masters", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)},
		union.NamedAuthorizer{AuthorizerName: "discovery", Authorizer: discovery},
		union.NamedAuthorizer{AuthorizerName: "review", Authorizer: review},
	)
}

// start follows the cluster's front-proxy settings until ctx ends. It returns
// once they are known, because until then every request would be refused.
func (d *delegate) start(ctx context.Context) error {
	loaded := make(chan struct{})
	d.proxyCA.AddListener(listener(sync.OnceFunc(func() { close(loaded) })))
	go d.proxyCA.Run(ctx, 1)
	go d.headers.Run(ctx, 1)
	select {
	case <-loaded:
		return d.headers.RunOnce(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

type listener func()

func (l listener) Enqueue() { l() }
