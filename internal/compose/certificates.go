package compose

import (
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/render"
)

// certificatePaths are where an install mounts a serving certificate.
var certificatePaths = []string{"/tmp/k8s-webhook-server/serving-certs", "/apiserver.local.config/certificates"}

func atCertificatePath(m corev1.VolumeMount) bool {
	return slices.Contains(certificatePaths, path.Clean(m.MountPath))
}

// takeCertificates puts the certificate of an install in place of those that the
// manifests provide for their servers: the API server will trust no other.
func (s *servers) takeCertificates() {
	replaced := s.servingSecrets()
	for _, d := range s.deployments() {
		pod := &d.Spec.Template.Spec
		var kept []corev1.Volume
		for _, v := range pod.Volumes {
			if v.Secret == nil || replaced[v.Secret.SecretName] == "" {
				kept = append(kept, v)
				continue
			}
			server := replaced[v.Secret.SecretName]
			if server == d.Name && !unmount(d, v.Name) {
				continue
			}
			v.Secret.SecretName = render.SecretName(server)
			for _, item := range pointers(v.Secret.Items) {
				if item.Key == "ca.crt" {
					item.Key = "olmCAKey"
				}
			}
			kept = append(kept, v)
		}
		pod.Volumes = kept
	}
	certificates := s.of(certificateKind)
	for _, o := range slices.Concat(certificates, s.of(secretKind)) {
		secret := o.Name
		if o.is(certificateKind) {
			secret, _, _ = unstructured.NestedString(o.fields.Object, "spec", "secretName")
		}
		if o.taken = replaced[secret] != ""; o.taken && !o.labelled(render.LabelOwner) {
			s.leftOut(o.File, "%s is left out: an install makes the certificate of %s", o, replaced[secret])
		}
	}
	if len(certificates) > 0 && len(s.of(certificateKind)) == 0 {
		for _, o := range s.of(issuerKind) {
			o.taken = true
			s.leftOut(o.File, "%s is left out: no Certificate needs it", o)
		}
	}
}

// servingSecrets maps the Secrets that hold serving certificates to the Deployments that serve with them.
func (s *servers) servingSecrets() map[string]string {
	secrets := map[string]string{}
	for _, o := range s.of(serviceKind) {
		name := o.fields.GetAnnotations()["service.beta.openshift.io/serving-cert-secret-name"]
		if via := s.services[o.Name]; via != nil && name != "" && len(via.called) == len(via.Spec.Ports) {
			secrets[name] = via.deployment
		}
	}
	for _, o := range s.of(certificateKind) {
		name, _, _ := unstructured.NestedString(o.fields.Object, "spec", "secretName")
		hosts, _, _ := unstructured.NestedStringSlice(o.fields.Object, "spec", "dnsNames")
		for _, host := range hosts {
			first, _, _ := strings.Cut(host, ".")
			if via := s.services[first]; via != nil && via.deployment != "" {
				secrets[name] = via.deployment
			}
		}
	}
	for _, server := range render.Servers(s.CSV) {
		if server.Spec == nil {
			continue
		}
		secrets[render.SecretName(server.Deployment)] = server.Deployment
		pod := server.Spec.Template.Spec
		for _, v := range pod.Volumes {
			if v.Secret != nil && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
				return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && atCertificatePath(m) })
			}) {
				secrets[v.Secret.SecretName] = server.Deployment
			}
		}
	}
	return secrets
}

// unmount removes the mounts of a volume that an install replaces, and reports whether it has others.
func unmount(d *v1alpha1.StrategyDeploymentSpec, volume string) bool {
	for _, c := range pointers(d.Spec.Template.Spec.Containers) {
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume && atCertificatePath(m) })
	}
	return slices.ContainsFunc(containers(d), func(c *corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
	})
}
