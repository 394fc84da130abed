package userroles

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/rbac"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// An API's roles reach the admin of every namespace, and a tenant can write any
// claim into a CSV. So a claim counts only if cluster-scoped objects bear it out.

const (
	// labelAutomanaged is on the APIServices that the API server registers itself.
	// It is "true" for CRDs and "onstart" for Kubernetes' own groups.
	labelAutomanaged = "kube-aggregator.kubernetes.io/automanaged"
	labelManagedBy   = "app.kubernetes.io/managed-by"
)

// evidence is what a CSV's claims are judged by.
type evidence struct {
	group tenancy.Group
	// crds are those that exist among the names that its claims imply.
	crds map[string]*apiextensionsv1.CustomResourceDefinition
	// services are the APIServices of each API group that it claims a part of.
	services map[string][]apiregistrationv1.APIService
	// held are the rules that its accounts hold in its namespace.
	held []rbacv1.PolicyRule
}

// provided returns the APIs that csv claims and does provide.
func (e *evidence) provided(csv *v1alpha1.ClusterServiceVersion) []api {
	var out []api
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		crd := e.crds[owned.Name]
		if crd == nil || crd.DeletionTimestamp != nil || !apihelpers.HasServedCRDVersion(crd, owned.Version) {
			continue
		}
		if group := crd.Spec.Group; e.group.Provides(tenancy.API(group, owned.Version, owned.Kind)) && e.open(group) && e.ownsCRD(crd) {
			out = append(out, api{
				group: group, version: owned.Version, kind: crd.Spec.Names.Kind, resource: crd.Spec.Names.Plural, name: crd.Name,
				source: reference(apiextensionsv1.SchemeGroupVersion.String(), crdKind, crd),
			})
		}
	}
	for _, owned := range csv.Spec.APIServiceDefinitions.Owned {
		services := e.services[owned.Group]
		i := slices.IndexFunc(services, func(s apiregistrationv1.APIService) bool { return s.Name == owned.GetName() && e.ownsService(&s) })
		// A rule names no version, so it would cover a CRD of that name too.
		if i < 0 || e.crds[owned.Name+"."+owned.Group] != nil || len(validation.IsDNS1123Subdomain(owned.Name)) > 0 {
			continue
		}
		a := api{
			group: owned.Group, version: owned.Version, kind: owned.Kind, resource: owned.Name, name: owned.Name,
			source: reference(apiregistrationv1.SchemeGroupVersion.String(), "APIService", &services[i]),
		}
		if e.group.Provides(a.key()) && e.open(a.group) {
			out = append(out, a)
		}
	}
	return out
}

// open reports whether only CRDs and this namespace's operators serve an API
// group. A CRD can be named after a resource of Kubernetes, such as roles.
func (e *evidence) open(group string) bool {
	return !ownGroup(group) && !slices.ContainsFunc(e.services[group], func(s apiregistrationv1.APIService) bool {
		return s.Labels[labelAutomanaged] != "true" && !e.ownsService(&s)
	})
}

// ownGroup reports whether the API group is OLM's or davit's, or a subgroup of theirs.
func ownGroup(group string) bool {
	return slices.ContainsFunc([]string{cluster.OLMGroup, strings.TrimSuffix(davit.Prefix, "/")}, func(own string) bool {
		return strings.HasSuffix("."+group, "."+own)
	})
}

func (e *evidence) ownsService(service *apiregistrationv1.APIService) bool {
	owner, labelled := render.LabelledOwner(service)
	return labelled && owner.Namespace == e.group.Namespace && service.DeletionTimestamp == nil
}

// ownsCRD accepts a CRD that a plan installed for this namespace. One that was
// applied by hand must be nobody else's, in a group that bounds nobody's rights,
// and somebody must have let the operator read its objects.
func (e *evidence) ownsCRD(crd *apiextensionsv1.CustomResourceDefinition) bool {
	installers := render.Alongside(crd)
	for _, installer := range installers {
		if installer.Namespace == e.group.Namespace {
			return true
		}
	}
	if len(installers) > 0 || len(crd.OwnerReferences) > 0 || crd.Labels[labelManagedBy] != "" || e.group.Account != "" {
		return false
	}
	return rbac.Covers(e.held, rbacv1.PolicyRule{APIGroups: []string{crd.Spec.Group}, Resources: []string{crd.Spec.Names.Plural}, Verbs: []string{"list"}})
}

func reference(apiVersion, kind string, owner metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(false), BlockOwnerDeletion: new(false)}
}
