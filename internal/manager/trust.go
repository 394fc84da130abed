package manager

import (
	"context"
	"net"

	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/registry"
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
