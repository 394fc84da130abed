package addon

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
)

// firstAddress is that of the API server's own Service, in every version of Kubernetes.
func (p *pass) firstAddress(ctx context.Context) (first netip.Addr, err error) {
	var own corev1.Service
	if err = p.Direct.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}, &own); err == nil {
		first, err = netip.ParseAddr(own.Spec.ClusterIP)
	}
	if err != nil {
		return first, fmt.Errorf("finding the range for Services: %w", err)
	}
	return first, nil
}

func (p *pass) firstRange(ctx context.Context) addon.Range {
	first, _ := p.firstAddress(ctx) // Without it, the range is not known.
	return addon.RangeFrom(first, p.Inspector.ServiceRanges(ctx))
}

func (c *checks) beyondRange(i *item) *finding.Finding {
	r := c.serviceRange()
	return c.about(finding.AddressUnavailable, i, "which asks for %s, but the cluster's range for Services, %s, has only %d addresses", addon.Placeholder(i.HighestAddress), r, r.Size()).
		WithRemedy("choose an N of at most %d", r.Size())
}

func (c *checks) readdress(address netip.Addr, fault fit.AddressFault) string {
	remedy := "remove spec.clusterIP, and the cluster picks an address"
	switch fault {
	case fit.AddressTaken:
		return remedy + "; or choose another, or free that one"
	case fit.AddressReserved:
		return remedy + "; or choose another"
	}
	if n, fits := c.serviceRange().Position(address); fits {
		remedy += fmt.Sprintf("; or set it to %s, which is address %d of whatever range a cluster has", addon.Placeholder(n), n)
	}
	return fmt.Sprintf("%s; or add a ServiceCIDR that has %s", remedy, address)
}
