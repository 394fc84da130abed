// Package kubeapi knows Kubernetes' own APIs: which there are, and which
// release removed the others. It is pure, and links none of their types.
package kubeapi

import (
	"maps"
	"slices"
	"strings"
)

// resources has, by group, what Kubernetes serves as of Newest, behind a
// feature gate or not, and the names that exist only for authorization.
var resources = map[string]string{
	"": "bindings componentstatuses configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims persistentvolumes " +
		"pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services users groups",
	"admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations " +
		"validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
	"apiextensions.k8s.io":         "customresourcedefinitions",
	"apiregistration.k8s.io":       "apiservices",
	"apps":                         "controllerrevisions daemonsets deployments replicasets statefulsets",
	"authentication.k8s.io":        "selfsubjectreviews tokenreviews userextras uids users groups serviceaccounts nodes",
	"authorization.k8s.io":         "localsubjectaccessreviews selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
	"autoscaling":                  "horizontalpodautoscalers",
	"batch":                        "cronjobs jobs",
	"certificates.k8s.io":          "certificatesigningrequests clustertrustbundles podcertificaterequests signers",
	"coordination.k8s.io":          "leasecandidates leases",
	"discovery.k8s.io":             "endpointslices",
	"events.k8s.io":                "events",
	"extensions":                   "",
	"flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
	"internal.apiserver.k8s.io":    "storageversions",
	"lifecycle.k8s.io":             "evictionrequests evictions",
	"networking.k8s.io":            "ingressclasses ingresses ipaddresses networkpolicies servicecidrs",
	"node.k8s.io":                  "runtimeclasses",
	"policy":                       "poddisruptionbudgets",
	"rbac.authorization.k8s.io":    "clusterrolebindings clusterroles rolebindings roles",
	"resource.k8s.io":              "deviceclasses devicetaintrules resourceclaims resourceclaimtemplates resourcepoolstatusrequests resourceslices",
	"scheduling.k8s.io":            "compositepodgroups podgroups priorityclasses workloads",
	"storage.k8s.io":               "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
	"storagemigration.k8s.io":      "storageversionmigrations",
}

// Groups returns Kubernetes' own API groups, sorted. The core group is "".
func Groups() []string { return slices.Sorted(maps.Keys(resources)) }

// Resources returns those of a group, and whether the group is Kubernetes' own.
func Resources(group string) ([]string, bool) {
	names, own := resources[group]
	return strings.Fields(names), own
}

// Subresources returns the names that Kubernetes gives to the subresources of any resource.
func Subresources() []string {
	return strings.Fields("approval attach binding configz driver ephemeralcontainers eviction exec finalize finalizers healthz log metrics " +
		"nodeclient pods portforward proxy resize restricted rollback scale selfnodeclient spec stats status token")
}

// Verbs returns those of requests for resources.
func Verbs() []string {
	return strings.Fields("get list watch create update patch delete deletecollection")
}

// SpecialVerbs returns those that Kubernetes asks about without a request of that name.
func SpecialVerbs() []string {
	return strings.Fields("approve attest bind escalate impersonate proxy sign use " +
		"request-serviceaccounts-token-audience unsafe-delete-ignore-read-errors")
}
