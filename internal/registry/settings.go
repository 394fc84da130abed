// Package registry says where an image is pulled from, and with which
// credentials and certificates. It reads the formats in which clusters keep
// this, and contacts no registry.
package registry

import (
	"golang.org/x/net/http/httpproxy"
	"k8s.io/apimachinery/pkg/types"
)

// Settings are the administrator's. The flags of davit-manager describe them.
type Settings struct {
	PullSecrets []types.NamespacedName
	// CAs and Confs are files, or directories of them.
	CAs, Confs []string
	HostsDir   string
	// Allowed, unless it is empty, has a prefix of every image that may be pulled.
	Allowed []string
	Proxy   httpproxy.Config
}
