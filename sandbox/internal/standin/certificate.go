package standin

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/sandbox/internal/pki"
)

// certificateFor returns the pod's certificate for a name. If none is valid for
// it, another is shown, so that the caller's error tells both names.
func certificateFor(name string, pod *corev1.Pod, secrets map[string]*corev1.Secret) (*tls.Certificate, error) {
	pairs := keyPairs(pod, secrets)
	if len(pairs) == 0 {
		return nil, noCertificate(pod)
	}
	valid := slices.IndexFunc(pairs, func(pair tls.Certificate) bool { return pair.Leaf.VerifyHostname(name) == nil })
	return &pairs[max(valid, 0)], nil
}

// unverified reports whether an APIService takes any certificate from a Service.
// Such a server, like metrics-server, makes its own when it starts.
func unverified(anyKind dynamic.Interface, namespace, service string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	apis, err := anyKind.Resource(schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}).List(ctx, metav1.ListOptions{})
	return err == nil && slices.ContainsFunc(apis.Items, func(api unstructured.Unstructured) bool {
		skips, _, _ := unstructured.NestedBool(api.Object, "spec", "insecureSkipTLSVerify")
		name, _, _ := unstructured.NestedString(api.Object, "spec", "service", "name")
		in, _, _ := unstructured.NestedString(api.Object, "spec", "service", "namespace")
		return skips && name == service && in == namespace
	})
}

func selfSigned() (tls.Certificate, error) {
	authority, err := pki.NewAuthority("simulated-pod")
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := authority.Server(net.IPv4(127, 0, 0, 1), "localhost")
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(pair.Cert, pair.Key)
}

func noCertificate(pod *corev1.Pod) error {
	return fmt.Errorf("the simulated pod %s/%s mounts no Secret with a certificate and its key", pod.Namespace, pod.Name)
}

// keyPairs returns each certificate that the pod can read together with its key, whatever the files' names.
func keyPairs(pod *corev1.Pod, secrets map[string]*corev1.Secret) (pairs []tls.Certificate) {
	var certs, keys [][]byte
	for _, source := range mountedSecrets(pod) {
		for _, file := range files(source, secrets[source.Name]) {
			if bytes.Contains(file, []byte("CERTIFICATE-----")) {
				certs = append(certs, file)
			}
			if bytes.Contains(file, []byte("PRIVATE KEY-----")) {
				keys = append(keys, file)
			}
		}
	}
	for _, cert := range certs {
		for _, key := range keys {
			if pair, err := tls.X509KeyPair(cert, key); err == nil {
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs
}

func files(source corev1.SecretProjection, secret *corev1.Secret) (contents [][]byte) {
	if secret == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		if len(source.Items) == 0 || slices.ContainsFunc(source.Items, func(item corev1.KeyToPath) bool { return item.Key == key }) {
			contents = append(contents, secret.Data[key])
		}
	}
	return contents
}

// mountedSecrets lists the Secrets in those volumes that a container mounts.
func mountedSecrets(pod *corev1.Pod) (sources []corev1.SecretProjection) {
	mounted := map[string]bool{}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, mount := range containers[i].VolumeMounts {
				mounted[mount.Name] = true
			}
		}
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case !mounted[volume.Name]:
		case volume.Secret != nil:
			sources = append(sources, corev1.SecretProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: volume.Secret.SecretName}, Items: volume.Secret.Items,
			})
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					sources = append(sources, *source.Secret)
				}
			}
		}
	}
	return sources
}
