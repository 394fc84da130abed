package gather

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/source/grpc"
)

type dialFunc func(context.Context) (net.Conn, error)

// route finds the way to a catalog's server. What lies inside the cluster is
// reached by forwarding to its pod.
func (r *reader) route(ctx context.Context, c *diagnose.Catalog) (dialFunc, error) {
	address := c.Source.Spec.Address
	if address == "" {
		r.readServer(ctx, c)
		return r.forwardTo(c.Pods, intstr.FromInt32(grpc.Port))
	}
	host, text, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(text, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("spec.address %q is not HOST:PORT", address)
	}
	if at := diagnose.ServiceAt(host); at != nil {
		return r.routeToService(ctx, *at, int32(port))
	}
	// NAME.NAMESPACE may be a Service too, and an IP address a pod beside the source.
	if at := diagnose.ServiceAt(host + ".svc"); at != nil && strings.Count(host, ".") == 1 {
		if dial, err := r.routeToService(ctx, *at, int32(port)); err == nil {
			return dial, nil
		}
	}
	if ip, isPod := podAddress(host); isPod {
		if pods, _ := r.pods().ListByField(ctx, c.Key.Namespace, "status.podIP", ip.String()); len(pods) > 0 {
			return r.forwardTo(pods, intstr.FromInt32(int32(port)))
		}
	}
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error { return permit(resolved, r.Local) }}
	return func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", address) }, nil
}

// podAddress reads an IP address, or a pod's DNS name such as 10-0-0-1.NAMESPACE.pod.
func podAddress(host string) (netip.Addr, bool) {
	if parts := strings.Split(host, "."); len(parts) >= 3 && parts[2] == "pod" {
		host = strings.ReplaceAll(parts[0], "-", ".")
	}
	ip, err := netip.ParseAddr(host)
	return ip, err == nil && !ip.IsLoopback()
}

// permit keeps a CatalogSource, which a tenant may write, from pointing this
// program at its own machine or at a metadata service.
func permit(resolved string, local bool) error {
	at, err := netip.ParseAddrPort(resolved)
	if err != nil {
		return err
	}
	if ip := at.Addr().Unmap(); ip.IsGlobalUnicast() || local && ip.IsLoopback() {
		return nil
	}
	return errors.New("that address means something else on this machine than in the cluster")
}

func (r *reader) routeToService(ctx context.Context, at types.NamespacedName, port int32) (dialFunc, error) {
	service, err := r.services().Get(ctx, at.Namespace, at.Name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if i < 0 || len(service.Spec.Selector) == 0 {
		return nil, fmt.Errorf("no pod stands behind port %d of Service %s", port, at)
	}
	return r.forwardTo(r.readPods(ctx, at.Namespace, labels.SelectorFromSet(service.Spec.Selector)), service.Spec.Ports[i].TargetPort)
}

func (r *reader) forwardTo(pods []corev1.Pod, target intstr.IntOrString) (dialFunc, error) {
	for i := range pods {
		pod := &pods[i]
		if port := portOf(pod, target); port != 0 && explain.PodReady(pod) {
			return func(ctx context.Context) (net.Conn, error) {
				conn, err := r.DialPod(ctx, pod.Namespace, pod.Name, port)
				if err != nil {
					return nil, fmt.Errorf("cannot forward to Pod %s/%s: %w", pod.Namespace, pod.Name, err)
				}
				return conn, nil
			}, nil
		}
	}
	return nil, errors.New("no ready pod was found that serves it")
}

// portOf returns 0 if the pod has no port of that name.
func portOf(pod *corev1.Pod, target intstr.IntOrString) int32 {
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			if port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return 0
}
