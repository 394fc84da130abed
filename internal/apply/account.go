package apply

import (
	"context"
	"maps"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/davit/davit/internal/tenancy"
)

type accountKey struct{}

// As returns a context whose writes are made as the group's account, if it
// names one. Reads stay the manager's own, and so does the one cache.
func As(ctx context.Context, group tenancy.Group) context.Context {
	user := ""
	if group.Account != "" {
		user = serviceaccount.MakeUsername(group.Namespace, group.Account)
	}
	return context.WithValue(ctx, accountKey{}, user)
}

// Impersonate is the transport wrapper that gives As its effect.
func Impersonate(next http.RoundTripper) http.RoundTripper { return impersonator{next} }

type impersonator struct{ next http.RoundTripper }

func (i impersonator) RoundTrip(req *http.Request) (*http.Response, error) {
	if user, _ := req.Context().Value(accountKey{}).(string); user != "" && req.Method != http.MethodGet {
		req = utilnet.CloneRequest(req)
		// The manager's own kubeconfig may impersonate too, and its groups must not carry over.
		maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Impersonate-") })
		req.Header.Set(authenticationv1.ImpersonateUserHeader, user)
	}
	return i.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (i impersonator) WrappedRoundTripper() http.RoundTripper { return i.next }
