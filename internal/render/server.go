package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/certificate"
)

// AnnotationCAHash is on a certificate's Secret and on the pods that mount it.
const AnnotationCAHash = "olmcahash"

// The keys of that Secret beside tls.crt and tls.key. Format 1 has the last
// four only during a rotation, so that it is otherwise just what OLM writes.
const (
	keyCA       = "olmCAKey"
	keyNextCert = "davit.v1.next.crt"
	keyNextKey  = "davit.v1.next.key"
	keyNextCA   = "davit.v1.next-ca.crt"
	keyPrevious = "davit.v1.previous-ca.crt"
)

const defaultPort = 443

// Server is a Deployment that answers webhooks or APIServices.
type Server struct {
	csv *v1alpha1.ClusterServiceVersion
	// Deployment is its name. Spec is nil if the CSV declares none of that name.
	Deployment string
	Spec       *appsv1.DeploymentSpec
	Ports      []corev1.ServicePort
}

// Servers returns those of csv, in the order in which it first names them.
func Servers(csv *v1alpha1.ClusterServiceVersion) []Server {
	var servers []Server
	add := func(deployment string, port int32, target *intstr.IntOrString) {
		i := slices.IndexFunc(servers, func(s Server) bool { return s.Deployment == deployment })
		if i < 0 {
			i, servers = len(servers), append(servers, Server{csv: csv, Deployment: deployment, Spec: declared(csv, deployment)})
		}
		port = cmp.Or(port, defaultPort)
		p := corev1.ServicePort{Name: strconv.Itoa(int(port)), Protocol: corev1.ProtocolTCP, Port: port}
		if p.TargetPort = ptr.Deref(target, intstr.IntOrString{}); p.TargetPort.StrVal == "" && p.TargetPort.IntVal == 0 {
			p.TargetPort = intstr.FromInt32(port)
		}
		if !slices.Contains(servers[i].Ports, p) {
			servers[i].Ports = append(servers[i].Ports, p)
		}
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		add(api.DeploymentName, api.ContainerPort, nil)
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		add(webhook.DeploymentName, webhook.ContainerPort, webhook.TargetPort)
	}
	return servers
}

func declared(csv *v1alpha1.ClusterServiceVersion, name string) *appsv1.DeploymentSpec {
	all := csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
	if i := slices.IndexFunc(all, func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == name }); i >= 0 {
		return &all[i].Spec
	}
	return nil
}

// ServiceName names the Service in front of a Deployment.
func ServiceName(deployment string) string {
	return strings.ReplaceAll(deployment, ".", "-") + "-service"
}

// SecretName names the Secret with a Deployment's certificate.
func SecretName(deployment string) string { return ServiceName(deployment) + "-cert" }

// Hosts are the names by which it is called.
func (s Server) Hosts() []string {
	host := ServiceName(s.Deployment) + "." + s.csv.Namespace
	return []string{host, host + ".svc", host + ".svc.cluster.local"}
}

func (s Server) owned(name string) metav1.ObjectMeta {
	meta := labelled(s.csv, name)
	meta.Namespace, meta.OwnerReferences = s.csv.Namespace, ownedBy(s.csv)
	return meta
}

// Service renders its Service.
func (s Server) Service() *corev1.Service {
	selector := s.Spec.Template.Labels
	if s.Spec.Selector != nil && len(s.Spec.Selector.MatchLabels) > 0 {
		selector = s.Spec.Selector.MatchLabels
	}
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: s.owned(ServiceName(s.Deployment)),
		Spec:       corev1.ServiceSpec{Ports: slices.Clone(s.Ports), Selector: merged(selector)},
	}
}

// Secret renders the Secret that holds its certificates.
func (s Server) Secret(r certificate.Rotation) *corev1.Secret {
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: s.owned(SecretName(s.Deployment)),
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{corev1.TLSCertKey: r.Current.Cert, corev1.TLSPrivateKeyKey: r.Current.Key, keyCA: r.Current.CA},
	}
	for key, value := range map[string][]byte{keyNextCert: r.Next.Cert, keyNextKey: r.Next.Key, keyNextCA: r.Next.CA, keyPrevious: r.Previous} {
		if len(value) > 0 {
			secret.Data[key] = value
		}
	}
	secret.Labels[certificate.LabelStored] = certificate.Stored
	secret.Annotations = map[string]string{AnnotationCAHash: CAHash(r)}
	return secret
}

// Rotation reads what Secret wrote, or what OLM did.
func Rotation(secret *corev1.Secret) certificate.Rotation {
	serving := func(cert, key, ca string) certificate.Serving {
		return certificate.Serving{Pair: certificate.Pair{Cert: secret.Data[cert], Key: secret.Data[key]}, CA: secret.Data[ca]}
	}
	return certificate.Rotation{
		Current:  serving(corev1.TLSCertKey, corev1.TLSPrivateKeyKey, keyCA),
		Next:     serving(keyNextCert, keyNextKey, keyNextCA),
		Previous: secret.Data[keyPrevious],
	}
}

// CAHash is the value of AnnotationCAHash.
func CAHash(r certificate.Rotation) string { return fmt.Sprintf("%x", sha256.Sum256(r.Current.CA)) }

// RBAC lets its account read its certificate, and check its callers' identities.
func (s Server) RBAC() []Resource {
	pod, service, secret := s.Spec.Template.Spec, ServiceName(s.Deployment), SecretName(s.Deployment)
	subjects := []rbacv1.Subject{{
		Kind: rbacv1.ServiceAccountKind, Namespace: s.csv.Namespace, Name: cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, DefaultAccount),
	}}
	ref := func(kind, name string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	reader := labelled(s.csv, service+"-auth-reader")
	reader.Namespace = metav1.NamespaceSystem
	return []Resource{
		&rbacv1.Role{TypeMeta: rbacType("Role"), ObjectMeta: s.owned(secret), Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{secret}, Verbs: []string{"get"}},
		}},
		&rbacv1.RoleBinding{TypeMeta: rbacType("RoleBinding"), ObjectMeta: s.owned(secret), Subjects: subjects, RoleRef: ref("Role", secret)},
		&rbacv1.ClusterRoleBinding{
			TypeMeta: rbacType("ClusterRoleBinding"), ObjectMeta: labelled(s.csv, service+"-system:auth-delegator"),
			Subjects: subjects, RoleRef: ref("ClusterRole", "system:auth-delegator"),
		},
		&rbacv1.RoleBinding{TypeMeta: rbacType("RoleBinding"), ObjectMeta: reader, Subjects: subjects, RoleRef: ref("Role", "extension-apiserver-authentication-reader")},
	}
}

// Legacy names the objects that early releases of OLM made for each APIService
// of csv, where Server has one set for each Deployment.
func Legacy(csv *v1alpha1.ClusterServiceVersion) []Resource {
	var out []Resource
	var seen []string
	for _, s := range Servers(csv) {
		seen = append(seen, ServiceName(s.Deployment))
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		name, service := api.GetName(), strings.ReplaceAll(api.GetName(), ".", "-")
		if slices.Contains(seen, service) {
			continue
		}
		seen = append(seen, service)
		cert := metav1.ObjectMeta{Namespace: csv.Namespace, Name: name + "-cert"}
		out = append(out,
			&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: service}},
			&corev1.Secret{ObjectMeta: cert}, &rbacv1.Role{ObjectMeta: cert}, &rbacv1.RoleBinding{ObjectMeta: cert},
			&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name + "-system:auth-delegator"}},
			&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name + "-auth-reader"}},
		)
	}
	return out
}

// mountCertificate puts it where both controller-runtime and the aggregated
// API server libraries look for it.
func mountCertificate(d *appsv1.Deployment, r certificate.Rotation) {
	pod := &d.Spec.Template
	pod.Annotations = merged(pod.Annotations, map[string]string{AnnotationCAHash: CAHash(r)})
	for _, m := range []struct{ volume, path, file string }{
		{"apiservice-cert", "/apiserver.local.config/certificates", "apiserver"},
		{"webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"},
	} {
		volume := corev1.Volume{Name: m.volume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: SecretName(d.Name),
			Items:      []corev1.KeyToPath{{Key: corev1.TLSCertKey, Path: m.file + ".crt"}, {Key: corev1.TLSPrivateKeyKey, Path: m.file + ".key"}},
		}}}
		var displaced []string
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(old corev1.VolumeMount) bool {
				if path.Clean(old.MountPath) == m.path {
					displaced = append(displaced, old.Name)
				}
				return path.Clean(old.MountPath) == m.path
			})
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: m.volume, MountPath: m.path})
		}
		// Such a volume as a rule names a Secret that only cert-manager would make.
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return slices.Contains(displaced, v.Name) && !mounted(&pod.Spec, v.Name)
		})
		pod.Spec.Volumes = replaceOrAppend(pod.Spec.Volumes, []corev1.Volume{volume}, func(v corev1.Volume) string { return v.Name })
	}
}

func mounted(pod *corev1.PodSpec, volume string) bool {
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
	})
}
