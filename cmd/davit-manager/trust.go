package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpproxy"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/manager"
)

// trustFlags adds the flags of manager.Trust. Call what it returns once they are parsed.
func trustFlags(flags *pflag.FlagSet, o *manager.Options) (finish func() error) {
	secrets := flags.StringSlice("pull-secret", nil, "a pull Secret `[NAMESPACE/]NAME` that every catalog may use, by default in --namespace (repeatable)")
	flags.StringArrayVar(&o.Registries.CAs, "registry-ca", nil, "a PEM `FILE`, or a directory of them, with more authorities to trust for registries and proxies (repeatable)")
	flags.StringArrayVar(&o.Registries.Confs, "registries-conf", nil, "a registries.conf `FILE` with mirrors, or a directory of *.conf files; later ones win (repeatable)")
	flags.StringVar(&o.Registries.HostsDir, "hosts-dir", "", "a `DIRECTORY` with mirrors as HOST/hosts.toml, like containerd's certs.d")
	flags.StringSliceVar(&o.Registries.Allowed, "allowed-registry", nil, "pull only images under this `PREFIX`: HOST[:PORT][/PATH] or *.DOMAIN (repeatable; default: any)")
	allowed := flags.StringSlice("allowed-network", nil, "reach registries and catalog addresses only in this `CIDR` (repeatable; default: any)")
	blocked := flags.StringSlice("blocked-network", nil, "never reach registries or catalog addresses in this `CIDR` (repeatable)")
	flags.StringVar(&o.HelperImage, "helper-image", "", "the manager's own `IMAGE`, which pods need in order to copy files out of bundle and catalog images")
	flags.BoolVar(&o.FetchThroughPods, "fetch-through-pods", false, "have nodes pull every catalog and bundle image, as if each source asked for it")
	o.CacheSize, o.NamespaceDisk, o.NamespaceMemory = 8<<30, 2<<30, 64<<20
	flags.Var((*size)(&o.CacheSize), "cache-size", "how much --cache-dir may hold; 0 is no bound")
	flags.Var((*size)(&o.NamespaceDisk), "namespace-disk", "how much of that the catalogs of one namespace may take, except the global one; 0 is no bound")
	flags.Var((*size)(&o.NamespaceMemory), "namespace-memory", "how much memory the catalogs of one namespace may take, except the global one; 0 is no bound")
	flags.BoolVar(&o.RequireScopedGroups, "require-scoped-groups", false, "install only under OperatorGroups that name a service account, except in --unscoped-namespaces")
	flags.StringSliceVar(&o.UnscopedNamespaces, "unscoped-namespaces", nil, "`NAMESPACES` to which --require-scoped-groups does not apply")
	return func() error {
		var errs [4]error
		o.Registries.Proxy = *httpproxy.FromEnvironment()
		o.Registries.PullSecrets, errs[0] = secretNames(*secrets, o.Namespace)
		o.Network.Allowed, errs[1] = networks("--allowed-network", *allowed)
		o.Network.Blocked, errs[2] = networks("--blocked-network", *blocked)
		_, errs[3] = o.Registries.Files()
		switch {
		case o.FetchThroughPods && o.HelperImage == "":
			return errors.New("--fetch-through-pods needs --helper-image")
		case len(o.UnscopedNamespaces) > 0 && !o.RequireScopedGroups:
			return errors.New("--unscoped-namespaces needs --require-scoped-groups")
		}
		return errors.Join(errs[:]...)
	}
}

func secretNames(values []string, namespace string) (out []types.NamespacedName, _ error) {
	for _, value := range values {
		key := types.NamespacedName{Namespace: namespace, Name: value}
		if before, after, found := strings.Cut(value, "/"); found {
			key = types.NamespacedName{Namespace: before, Name: after}
		}
		if len(validation.IsDNS1123Label(key.Namespace))+len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
			return nil, fmt.Errorf("--pull-secret %q: want the NAME or NAMESPACE/NAME of a Secret", value)
		}
		out = append(out, key)
	}
	return out, nil
}

func networks(flag string, values []string) (out []netip.Prefix, _ error) {
	for _, value := range values {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(value))
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf("%s %q: want a range such as 10.0.0.0/8 or fd00::/8", flag, value)
		}
		out = append(out, prefix.Masked())
	}
	return out, nil
}

// size is a number of bytes, written as Kubernetes writes it.
type size int64

func (s *size) Type() string { return "SIZE" }

func (s *size) String() string { return resource.NewQuantity(int64(*s), resource.BinarySI).String() }

func (s *size) Set(text string) error {
	q, err := resource.ParseQuantity(text)
	if err != nil || !q.IsZero() && q.Value() < 1<<20 {
		return errors.New("want 0, or a size of at least 1Mi, such as 512Mi or 8Gi")
	}
	*s = size(q.Value())
	return nil
}
