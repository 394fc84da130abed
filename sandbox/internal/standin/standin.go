// Package standin answers the calls that the API server makes to simulated
// pods: admission, conversion and aggregated APIs.
//
// The API server asks where a Service is before every call. The answer is a
// loopback port that stands for one of the Service's Ready pods, so the made-up
// addresses are never dialled, and no open connection outlasts a pod's readiness.
package standin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/endpointslice"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// drain is how long a deleted pod still serves the calls that were already sent its way.
const drain = 5 * time.Second

// StandIn finds Services for the API server. Its zero value finds none until Watch is called.
type StandIn struct {
	mu      sync.Mutex
	core    coreinformers.Interface
	anyKind dynamic.Interface
	pods    map[types.UID]*backend
}

// backend is what a pod holds. It has no server until it is first called.
type backend struct {
	secrets map[string]*corev1.Secret
	// own is the certificate that the pod is taken to have made for itself, if any.
	own    *tls.Certificate
	server *http.Server
}

// Watch follows the cluster through informers that have not started yet.
func (s *StandIn) Watch(core coreinformers.Interface, anyKind dynamic.Interface) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.core, s.anyKind, s.pods = core, anyKind, map[types.UID]*backend{}
	core.Services().Informer()
	_, podErr := core.Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: s.podChanged, UpdateFunc: func(_, obj any) { s.podChanged(obj) }, DeleteFunc: s.podDeleted,
	})
	_, secretErr := core.Secrets().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: s.secretChanged, UpdateFunc: func(_, obj any) { s.secretChanged(obj) },
	})
	return errors.Join(podErr, secretErr)
}

// ResolveEndpoint returns where one call to a Service's port goes.
func (s *StandIn) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.core == nil {
		return nil, apierrors.NewServiceUnavailable("the sandbox is still starting")
	}
	services := s.core.Services().Lister()
	service, err := services.Services(namespace).Get(name)
	if err != nil {
		return nil, err
	}
	// This refuses what a real cluster does: a port that the Service lacks, and a headless Service.
	target, err := proxy.ResolveCluster(services, namespace, name, port)
	if err != nil || service.Spec.Type == corev1.ServiceTypeExternalName {
		return target, err
	}
	pods, err := s.core.Pods().Lister().Pods(namespace).List(labels.SelectorFromSet(service.Spec.Selector))
	if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !serves(pod, service, port) })
	if len(pods) == 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", name))
	}
	address, err := s.listen(pods[rand.IntN(len(pods))], name)
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: address}, nil
}

// serves reports whether a pod that has the Service's labels is behind that port of it.
func serves(pod *corev1.Pod, service *corev1.Service, port int32) bool {
	if len(service.Spec.Selector) == 0 || pod.DeletionTimestamp != nil || !podutil.IsPodReady(pod) {
		return false
	}
	return slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		_, err := endpointslice.FindPort(pod, &p)
		return p.Port == port && p.Protocol == corev1.ProtocolTCP && err == nil
	})
}

// listen returns the address of the pod's server. The caller holds the lock.
func (s *StandIn) listen(pod *corev1.Pod, service string) (string, error) {
	b := s.mount(pod)
	if len(keyPairs(pod, b.secrets)) == 0 && b.own == nil {
		if !unverified(s.anyKind, pod.Namespace, service) {
			return "", apierrors.NewServiceUnavailable(noCertificate(pod).Error())
		}
		own, err := selfSigned()
		if err != nil {
			return "", err
		}
		b.own = &own
	}
	if b.server != nil {
		return b.server.Addr, nil
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	b.server = &http.Server{
		Addr:              listener.Addr().String(),
		Handler:           handler(ownedKinds(s.anyKind, pod.Namespace)),
		ReadHeaderTimeout: time.Minute,
		TLSConfig: &tls.Config{
			// A resumed session would skip the certificate.
			SessionTicketsDisabled: true,
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				s.mu.Lock()
				defer s.mu.Unlock()
				if b.own != nil && len(keyPairs(pod, b.secrets)) == 0 {
					return b.own, nil
				}
				return certificateFor(hello.ServerName, pod, b.secrets)
			},
		},
	}
	go func() { _ = b.server.ServeTLS(listener, "", "") }() // It ends when the pod does.
	return b.server.Addr, nil
}

// mount brings the pod's Secrets up to date. As under a kubelet, one that was
// deleted stays as it last was. The caller holds the lock.
func (s *StandIn) mount(pod *corev1.Pod) *backend {
	b := s.pods[pod.UID]
	if b == nil {
		b = &backend{secrets: map[string]*corev1.Secret{}}
		s.pods[pod.UID] = b
	}
	for _, source := range mountedSecrets(pod) {
		if secret, err := s.core.Secrets().Lister().Secrets(pod.Namespace).Get(source.Name); err == nil {
			b.secrets[source.Name] = secret
		}
	}
	return b
}

func (s *StandIn) podChanged(obj any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mount(obj.(*corev1.Pod))
}

func (s *StandIn) secretChanged(obj any) {
	secret := obj.(*corev1.Secret)
	s.mu.Lock()
	defer s.mu.Unlock()
	pods, _ := s.core.Pods().Lister().Pods(secret.Namespace).List(labels.Everything()) // A lister reads memory.
	for _, pod := range pods {
		if slices.ContainsFunc(mountedSecrets(pod), func(p corev1.SecretProjection) bool { return p.Name == secret.Name }) {
			s.mount(pod).secrets[secret.Name] = secret // The lister may have lost it already.
		}
	}
}

func (s *StandIn) podDeleted(obj any) {
	if unknown, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = unknown.Obj
	}
	pod, ok := obj.(*corev1.Pod)
	if !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.pods[pod.UID]; b != nil && b.server != nil {
		time.AfterFunc(drain, func() { b.server.Close() })
	}
	delete(s.pods, pod.UID)
}
