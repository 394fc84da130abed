// Package diagnose says of each operator on a cluster whether it is stuck, and
// follows it down to the first cause. It is pure. Under davit it starts from
// the Subscription's conditions; under OLM it works the causes out itself.
package diagnose

import (
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// Manager is what acts on a cluster's Subscriptions.
type Manager string

// The managers.
const (
	Davit Manager = "davit"
	OLM   Manager = "OLM"
)

// Facts are what was read of a cluster. What a map lacks was not read, and
// nothing is concluded from it.
type Facts struct {
	Now     time.Time
	Manager Manager
	// Silence is set if davit-manager does not answer.
	Silence *Silence
	// Controllers are OLM's own Deployments, as far as they were found.
	Controllers []types.NamespacedName

	Namespaces []*Namespace
	// Selectable are the cluster's namespaces, and AllGroups its OperatorGroups.
	// They are read only where they matter.
	Selectable []corev1.Namespace
	AllGroups  []operatorsv1.OperatorGroup

	Workloads map[types.NamespacedName]*Workload
	Services  map[types.NamespacedName]*Service
	CRDs      map[string]*CRD
	// Kinds are those that an API serves, for the APIs that troubled plans need.
	Kinds map[schema.GroupVersion][]string
	// Events are the warnings, and Unpackers OLM's unfinished unpack Jobs, by namespace.
	Events    map[string][]corev1.Event
	Unpackers map[string][]Unpacker

	// Unread tells what could not be read.
	Unread []*finding.Finding
}

// Silence is what is known of a davit-manager that does not answer.
type Silence struct {
	// Registered is set if its API is still known to the API server.
	Registered bool
	// Unavailable is the APIService's account, and Service is what it points to.
	Unavailable string
	Service     types.NamespacedName
}

// Namespace is one that has Subscriptions or CSVs.
type Namespace struct {
	Name          string
	Subscriptions []*v1alpha1.Subscription
	// CSVs leave out copies.
	CSVs   []*v1alpha1.ClusterServiceVersion
	Groups []operatorsv1.OperatorGroup
	Plans  []*v1alpha1.InstallPlan
	// Catalogs are those that it sees. They are read only under OLM.
	Catalogs []*Catalog
	// Read tells an empty list from one that could not be had.
	Read struct{ CSVs, Groups bool }
}

// Catalog is a CatalogSource and its content.
type Catalog struct {
	Key types.NamespacedName
	// Source is nil if it could not be read, or is Missing.
	Source *v1alpha1.CatalogSource
	// Missing marks one that exists only as a directory of the user's.
	Missing bool
	// Index is nil if the content could not be read. Broken is set if that is
	// the source's own fault, which OLM meets too.
	Index  *catalog.Catalog
	Broken *finding.Finding
	// Pods are those that OLM runs for it.
	Pods []corev1.Pod
	// Policies are the NetworkPolicies of its namespace, if a ready pod is not reached.
	Policies []NetworkPolicy
}

// NetworkPolicy is the part of one that tells whose incoming traffic it restricts.
type NetworkPolicy struct {
	Metadata struct{ Name string }
	Spec     struct {
		PodSelector metav1.LabelSelector
		PolicyTypes []string
	}
}

// Workload is a Deployment, and what it has made if some of that is unavailable.
type Workload struct {
	// Deployment is nil if it does not exist.
	Deployment *appsv1.Deployment
	Sets       []appsv1.ReplicaSet
	Pods       []corev1.Pod
}

// Service tells whether anything answers for one.
type Service struct {
	Exists, Ready bool
	// Pods are those that it selects, if none is ready.
	Pods []corev1.Pod
}

// Unpacker is a Job with which OLM reads a bundle image.
type Unpacker struct {
	Job  *batchv1.Job
	Pods []corev1.Pod
}

// CRD is the part of a CustomResourceDefinition that tells how it stores and converts.
type CRD struct {
	Spec struct {
		Versions []struct {
			Name    string
			Storage bool
		}
		Conversion struct {
			Strategy string
			Webhook  struct {
				ClientConfig struct{ Service types.NamespacedName }
			}
		}
	}
	Status struct{ StoredVersions []string }
}

// storage returns the version in which objects are written.
func (c *CRD) storage() string {
	for _, v := range c.Spec.Versions {
		if v.Storage {
			return v.Name
		}
	}
	return ""
}

// Converter returns the Service that converts the CRD's objects, if any is ever called.
func (c *CRD) Converter() (types.NamespacedName, bool) {
	service := c.Spec.Conversion.Webhook.ClientConfig.Service
	return service, c.Spec.Conversion.Strategy == "Webhook" && service.Name != "" && len(c.Spec.Versions) > 1
}

func ref(kind string, o metav1.Object) string {
	return finding.Ref(kind, o.GetNamespace(), o.GetName())
}
