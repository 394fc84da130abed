package manager

import (
	"context"
	"net"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/registry"
	"github.com/davit/davit/internal/source/pod"
	"github.com/davit/davit/internal/tenancy"
)

// Trust is how content is fetched, and what tenants may ask for. The flags of
// davit-manager describe it. Its zero value sets no bounds.
type Trust struct {
	Registries registry.Settings
	// Network's AllowLoopback is taken from Options.
	Network          netguard.Guard
	HelperImage      string
	FetchThroughPods bool
	// DialPod stands in for port forwarding in tests, whose pods run no code.
	DialPod func(ctx context.Context, namespace, pod string, port int32) (net.Conn, error)

	// These are in bytes.
	CacheSize, NamespaceDisk, NamespaceMemory int64

	RequireScopedGroups bool
	UnscopedNamespaces  []string
}

func registries(settings registry.Settings, api rest.Interface) *registry.Loader {
	return &registry.Loader{Settings: settings, Get: func(ctx context.Context, path string) ([]byte, error) {
		return api.Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	}}
}

func (p *parts) setupPods() (*pod.Runner, error) {
	pods := &pod.Runner{Client: p.direct, HelperImage: p.HelperImage, Dial: p.DialPod}
	if pods.Dial == nil {
		pods.Dial = func(ctx context.Context, namespace, name string, port int32) (net.Conn, error) {
			return kube.DialPod(ctx, p.mgr.GetConfig(), namespace, name, port)
		}
	}
	return pods, p.mgr.Add(pods)
}

// markGroup is the cache's transform for OperatorGroups.
func (t Trust) markGroup(object any) (any, error) {
	if group, isGroup := object.(*operatorsv1.OperatorGroup); isGroup {
		group.ManagedFields = nil
		tenancy.ScopePolicy{Required: t.RequireScopedGroups, Except: t.UnscopedNamespaces}.Mark(group)
	}
	return object, nil
}
