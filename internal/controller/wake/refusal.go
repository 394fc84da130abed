package wake

import (
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Recheck is how often a refusal is looked at again although nothing that is
// watched has changed. It is for stored objects, the verdicts of webhooks and
// the version of Kubernetes.
const Recheck = 20 * time.Second

// Admission is what decides, besides RBAC, whether the API server takes an object for a namespace.
func Admission(namespace string) []Interest {
	core, admission := corev1.SchemeGroupVersion, admissionv1.SchemeGroupVersion
	return []Interest{
		{Scope: Scope{Kind: core.WithKind("Namespace"), Name: namespace}},
		{Scope: Scope{Kind: core.WithKind("ResourceQuota"), Namespace: namespace}},
		{Scope: Scope{Kind: core.WithKind("LimitRange"), Namespace: namespace}},
		{Scope: Scope{Kind: admission.WithKind("ValidatingAdmissionPolicy")}},
		{Scope: Scope{Kind: admission.WithKind("ValidatingAdmissionPolicyBinding")}},
		{Scope: Scope{Kind: admission.WithKind("ValidatingWebhookConfiguration")}},
		{Scope: Scope{Kind: admission.WithKind("MutatingWebhookConfiguration")}},
	}
}

// maxNamed bounds the watches for the objects that one refusal names.
const maxNamed = 10

// beyondAdmission are the causes that no quota, policy or other object has a part in.
var beyondAdmission = []finding.Code{
	finding.NoOperatorGroup, finding.TooManyOperatorGroups, finding.InvalidOperatorGroup, finding.UnsupportedInstallMode,
	finding.KubernetesTooOld, finding.KindNotServed, finding.KindNotInstallable, finding.ServiceAccountNotFound, finding.AccountLacksRights,
	finding.StoredObjectsInvalid, finding.StoredVersionRemoved, finding.ConversionRemoved, finding.FieldsPruned, finding.SharedCRD, finding.ReservedCRD,
}

// Refusal returns what may lift the refusal of operators, besides the kinds that the manager caches.
func Refusal(namespace string, cause *finding.Finding, operators []*render.Operator) []Interest {
	if !concernsAdmission(cause) {
		return nil
	}
	var objects []render.Resource
	for _, op := range operators {
		for _, o := range op.Objects {
			objects = append(objects, o.Resource)
		}
		objects = append(objects, render.Running(op.CSV, tenancy.Group{Namespace: namespace})...)
	}
	var named []Interest
	text := cause.Error()
	for _, o := range objects {
		kind := o.GetObjectKind().GroupVersionKind()
		if len(named) < maxNamed && o.GetName() != "" && strings.Contains(text, finding.Ref(kind.Kind, o.GetNamespace(), o.GetName())) {
			named = append(named, Interest{Scope: Scope{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName()}})
		}
	}
	if strings.Contains(text, "clusterIP") {
		named = append(named, Interest{Scope: Scope{Kind: networkingv1.SchemeGroupVersion.WithKind("ServiceCIDR")}})
	}
	return slices.Concat(Admission(namespace), named, services(cause))
}

// services covers those that are at fault, such as the one that is to convert a CRD, and their pods.
func services(f *finding.Finding) []Interest {
	var out []Interest
	if key, is := strings.CutPrefix(f.Object, "Service "); is {
		namespace, name, _ := strings.Cut(key, "/")
		// A bundle may have written the name, and it must not change the selector.
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) == 0 {
			out = []Interest{
				{Scope: Scope{Kind: corev1.SchemeGroupVersion.WithKind("Service"), Namespace: namespace, Name: name}},
				{Scope: Scope{Kind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), Namespace: namespace, Labels: discoveryv1.LabelServiceName + "=" + name}},
			}
		}
	}
	for _, cause := range f.Causes {
		out = append(out, services(cause)...)
	}
	return out[:min(len(out), maxNamed)]
}

func concernsAdmission(f *finding.Finding) bool {
	return !slices.Contains(beyondAdmission, f.Code) || slices.ContainsFunc(f.Causes, concernsAdmission)
}
