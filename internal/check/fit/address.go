package fit

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// The API server's default range. No API tells the actual one, and a dry run ignores it.
const firstNodePort, lastNodePort = 30000, 32767

// service returns the spec of a Service, and an empty one for all else.
func service(key Key, object render.Resource) corev1.ServiceSpec {
	var s corev1.Service
	switch o := object.(type) {
	case *corev1.Service:
		return o.Spec
	case *unstructured.Unstructured:
		if key.GroupKind == (schema.GroupKind{Kind: "Service"}) {
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &s) // The dry run tells what is malformed.
		}
	}
	return s.Spec
}

// Addresses returns the cluster IPs that a Service fixes and is yet to be given.
func (t *Trial) Addresses() []netip.Addr {
	spec := service(t.Key(), t.Resource)
	if spec.ClusterIP == "" || service(t.Key(), t.Live).ClusterIP != "" {
		return nil
	}
	var fixed []netip.Addr
	for _, text := range append([]string{spec.ClusterIP}, spec.ClusterIPs...) {
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" {
			return nil // It is headless, or its dry run fails.
		}
		if !slices.Contains(fixed, address) {
			fixed = append(fixed, address)
		}
	}
	return fixed
}

// assignable leaves out the address of the network, and that for IPv4 broadcasts.
func assignable(r netip.Prefix, address netip.Addr) bool {
	return r.Contains(address) && address != r.Masked().Addr() && (address.Is6() || r.Contains(address.Next()))
}

// AddressFault is why a Service cannot have a cluster IP.
type AddressFault int

const (
	// AddressOutside is in none of the ranges.
	AddressOutside AddressFault = iota
	// AddressReserved is that of a range's network, or for its broadcasts.
	AddressReserved
	// AddressTaken is another Service's.
	AddressTaken
)

// unavailable returns no finding for an address that t can have.
func (f *Facts) unavailable(t *Trial, address netip.Addr) (*finding.Finding, AddressFault) {
	fixes := func(other *Trial) bool { return slices.Contains(other.Addresses(), address) }
	within := slices.IndexFunc(f.Ranges, func(r netip.Prefix) bool { return r.Contains(address) })
	switch first := f.Trials[slices.IndexFunc(f.Trials, fixes)]; {
	case len(f.Ranges) > 0 && within < 0:
		var ranges []string
		for _, r := range f.Ranges {
			ranges = append(ranges, r.String())
		}
		return t.about(finding.AddressUnavailable, "whose clusterIP %s is outside the cluster's range for Services, %s", address, finding.List(ranges)).
			WithRemedy("ask its authors to leave spec.clusterIP out, or add a ServiceCIDR that has the address"), AddressOutside
	case len(f.Ranges) > 0 && !slices.ContainsFunc(f.Ranges, func(r netip.Prefix) bool { return assignable(r, address) }):
		return t.about(finding.AddressUnavailable, "whose clusterIP %s is the network or broadcast address of %s, which no Service can have", address, f.Ranges[within]).
			WithRemedy("ask its authors to leave spec.clusterIP out"), AddressReserved
	case f.Taken[address] || first.Key() != t.Key():
		return t.about(finding.AddressUnavailable, "whose clusterIP %s is another Service's", address).
			WithRemedy("ask its authors to leave spec.clusterIP out, or free the address"), AddressTaken
	}
	return nil, 0
}

func availableAddresses(f *Facts, t *Trial) []*finding.Finding {
	var out []*finding.Finding
	if t.KeptAddress != "" {
		out = append(out, t.about(finding.AddressKept, "which keeps its spec.clusterIP %s, since that cannot change", t.KeptAddress).AsWarning())
	}
	for _, address := range t.Addresses() {
		if found, fault := f.unavailable(t, address); found != nil {
			if out = append(out, found); f.Readdress != nil {
				found.Remedy = f.Readdress(address, fault)
			}
		}
	}
	for _, port := range service(t.Key(), t.Resource).Ports {
		held := slices.ContainsFunc(service(t.Key(), t.Live).Ports, func(p corev1.ServicePort) bool { return p.NodePort == port.NodePort })
		if first := f.firstAt(port); first != nil && first.Key() != t.Key() && !held {
			remedy := "ask its authors to leave nodePort out"
			if f.Addon != "" {
				remedy = "remove nodePort, and the cluster picks one; or choose another"
			}
			out = append(out, t.about(finding.AddressUnavailable, "whose nodePort %d is also that of %s", port.NodePort, first.Key()).WithRemedy("%s", remedy))
		}
		if port.NodePort != 0 && !held && (port.NodePort < firstNodePort || port.NodePort > lastNodePort) {
			out = append(out, t.about(finding.CheckSkipped, "whose nodePort %d is outside the usual range %d-%d; the cluster does not tell its own",
				port.NodePort, firstNodePort, lastNodePort).AsWarning())
		}
	}
	return out
}

// firstAt returns the first Service of the batch that fixes the node port of port, or nil.
func (f *Facts) firstAt(port corev1.ServicePort) *Trial {
	if port.NodePort == 0 {
		return nil
	}
	for _, t := range f.Trials {
		if slices.ContainsFunc(service(t.Key(), t.Resource).Ports, func(p corev1.ServicePort) bool { return p.NodePort == port.NodePort }) {
			return t
		}
	}
	return nil
}
