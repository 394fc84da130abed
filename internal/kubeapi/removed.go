package kubeapi

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
)

// Release is a minor version of Kubernetes 1.
type Release int

// Newest is the release that the tables describe.
const Newest Release = 37

func (r Release) String() string { return fmt.Sprintf("1.%d", int(r)) }

// ParseRelease reads 1.31, v1.31.2, and a vendor's v1.31.2-gke.1.
func ParseRelease(text string) (Release, error) {
	v, err := version.ParseGeneric(text)
	if err != nil || v.Major() != 1 || v.Minor() == 0 {
		return 0, fmt.Errorf("%q is not a version of Kubernetes such as %s", text, Newest)
	}
	return Release(v.Minor()), nil
}

// Removal is the end of a beta API.
type Removal struct {
	schema.GroupVersionKind
	// Release is the first that does not serve it.
	Release Release
	// Successor is the apiVersion to use instead. It is empty if the kind is gone.
	Successor string
}

var removals = []struct {
	release                      Release
	apiVersion, successor, kinds string
}{
	{16, "apps/v1beta1", "apps/v1", "ControllerRevision Deployment StatefulSet"},
	{16, "apps/v1beta2", "apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"},
	{16, "extensions/v1beta1", "apps/v1", "DaemonSet Deployment ReplicaSet"},
	{16, "extensions/v1beta1", "networking.k8s.io/v1", "NetworkPolicy"},
	{16, "extensions/v1beta1", "", "PodSecurityPolicy"},
	{22, "admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"},
	{22, "apiextensions.k8s.io/v1beta1", "apiextensions.k8s.io/v1", "CustomResourceDefinition"},
	{22, "apiregistration.k8s.io/v1beta1", "apiregistration.k8s.io/v1", "APIService"},
	{22, "authentication.k8s.io/v1beta1", "authentication.k8s.io/v1", "TokenReview"},
	{22, "authorization.k8s.io/v1beta1", "authorization.k8s.io/v1", "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview"},
	{22, "certificates.k8s.io/v1beta1", "certificates.k8s.io/v1", "CertificateSigningRequest"},
	{22, "coordination.k8s.io/v1beta1", "coordination.k8s.io/v1", "Lease"},
	{22, "extensions/v1beta1", "networking.k8s.io/v1", "Ingress"},
	{22, "networking.k8s.io/v1beta1", "networking.k8s.io/v1", "Ingress IngressClass"},
	{22, "rbac.authorization.k8s.io/v1beta1", "rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"},
	{22, "scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1", "PriorityClass"},
	{22, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", "CSIDriver CSINode StorageClass VolumeAttachment"},
	{25, "autoscaling/v2beta1", "autoscaling/v2", "HorizontalPodAutoscaler"},
	{25, "batch/v1beta1", "batch/v1", "CronJob"},
	{25, "discovery.k8s.io/v1beta1", "discovery.k8s.io/v1", "EndpointSlice"},
	{25, "events.k8s.io/v1beta1", "events.k8s.io/v1", "Event"},
	{25, "node.k8s.io/v1beta1", "node.k8s.io/v1", "RuntimeClass"},
	{25, "policy/v1beta1", "policy/v1", "PodDisruptionBudget"},
	{25, "policy/v1beta1", "", "PodSecurityPolicy"},
	{26, "autoscaling/v2beta2", "autoscaling/v2", "HorizontalPodAutoscaler"},
	{26, "flowcontrol.apiserver.k8s.io/v1beta1", "flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"},
	{27, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", "CSIStorageCapacity"},
	{29, "flowcontrol.apiserver.k8s.io/v1beta2", "flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"},
	{32, "flowcontrol.apiserver.k8s.io/v1beta3", "flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"},
	{33, "authentication.k8s.io/v1beta1", "authentication.k8s.io/v1", "SelfSubjectReview"},
	{34, "admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"},
	{37, "networking.k8s.io/v1beta1", "networking.k8s.io/v1", "IPAddress ServiceCIDR"},
	{37, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", "VolumeAttributesClass"},
}

// Removed tells whether a release up to Newest has removed a kind in that version.
func Removed(gvk schema.GroupVersionKind) (Removal, bool) {
	apiVersion := gvk.GroupVersion().String()
	for _, r := range removals {
		if r.apiVersion == apiVersion && slices.Contains(strings.Fields(r.kinds), gvk.Kind) {
			return Removal{gvk, r.release, r.successor}, true
		}
	}
	return Removal{}, false
}

// RemovedResource tells whether a group has lost a resource in all its versions.
func RemovedResource(group, resource string) (Removal, bool) {
	if served, own := Resources(group); !own || slices.Contains(served, resource) {
		return Removal{}, false
	}
	for _, r := range removals {
		if !strings.HasPrefix(r.apiVersion, group+"/") {
			continue
		}
		for kind := range strings.FieldsSeq(r.kinds) {
			gvk := schema.FromAPIVersionAndKind(r.apiVersion, kind)
			if plural, _ := meta.UnsafeGuessKindToResource(gvk); plural.Resource == resource {
				return Removal{gvk, r.release, r.successor}, true
			}
		}
	}
	return Removal{}, false
}
