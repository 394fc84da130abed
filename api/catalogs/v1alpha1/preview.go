// Package v1alpha1 is the catalogs.davit.dev API, which the manager serves.
package v1alpha1

import (
	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is this API's group and version.
var GroupVersion = schema.GroupVersion{Group: "catalogs.davit.dev", Version: "v1alpha1"}

// Preview asks what a Subscription would do next. It is namespaced, can only
// be created, and is not stored. The namespace need not exist.
type Preview struct {
	metav1.TypeMeta `json:",inline"`
	// The name is the Subscription's. It stands in for an existing one of that name.
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PreviewSpec   `json:"spec"`
	Status PreviewStatus `json:"status,omitzero"`
}

// Scope is which namespaces an operator watches.
type Scope string

// The scopes that a Preview can assume.
const (
	ScopeAllNamespaces Scope = "AllNamespaces"
	ScopeOwnNamespace  Scope = "OwnNamespace"
)

// PreviewSpec is the Subscription to try.
type PreviewSpec struct {
	Package          string `json:"package"`
	Channel          string `json:"channel,omitempty"`
	Catalog          string `json:"catalog"`
	CatalogNamespace string `json:"catalogNamespace"`
	StartingCSV      string `json:"startingCSV,omitempty"`
	// Approval defaults to Automatic.
	Approval operators.Approval `json:"approval,omitempty"`
	// Scope is that of the OperatorGroup to assume where the namespace has
	// none. By default it is the widest that every bundle supports.
	Scope Scope `json:"scope,omitempty"`
	// Annotations are laid over those of the Subscription. An empty value removes one.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Manifests asks for the content of each Object.
	Manifests bool `json:"manifests,omitempty"`
}

// PreviewStatus is the next plan. With no Changes and no Findings, there is
// nothing to do.
type PreviewStatus struct {
	Changes []Change `json:"changes,omitempty"`
	// Plan is the name that its InstallPlan has or will have, if the
	// Subscription exists. The name is a hash of the content.
	Plan string `json:"plan,omitempty"`
	// Approval is the strictest among the Subscriptions that share the plan.
	Approval operators.Approval `json:"approval,omitempty"`
	// Scope is that of the OperatorGroup that has to be created. It is empty
	// where the namespace has one.
	Scope Scope `json:"scope,omitempty"`
	// Findings refuse the plan, unless they are all warnings.
	Findings []Finding `json:"findings,omitempty"`
}

// Change is one operator version that the plan installs.
type Change struct {
	Package          string `json:"package"`
	Version          string `json:"version"`
	CSV              string `json:"csv"`
	Channel          string `json:"channel"`
	Catalog          string `json:"catalog"`
	CatalogNamespace string `json:"catalogNamespace"`
	// Replaces is the installed CSV that it upgrades.
	Replaces string `json:"replaces,omitempty"`
	// Rollback is set where the version is older than the one that it replaces.
	Rollback bool `json:"rollback,omitempty"`
	// RequiredBy names the CSVs that need it.
	RequiredBy []string `json:"requiredBy,omitempty"`
	// Objects are what is written for it.
	Objects []Object `json:"objects,omitempty"`
	// Removed are the objects that go with the version that it replaces.
	Removed []Object `json:"removed,omitempty"`
	// Permissions are those that it grants and that version does not.
	Permissions []Permission `json:"permissions,omitempty"`
}

// Object names an API object.
type Object struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Manifest is its content as JSON, without davit's bookkeeping and without
	// the values of a Secret. Previous is the same for the installed version.
	Manifest string `json:"manifest,omitempty"`
	Previous string `json:"previous,omitempty"`
}

// Permission is what one subject may do.
type Permission struct {
	// Subject is "Kind name", with a namespace before the name of an account elsewhere.
	Subject string `json:"subject"`
	// ClusterWide is false for what holds in the OperatorGroup's namespaces alone.
	ClusterWide bool                `json:"clusterWide,omitempty"`
	Rules       []rbacv1.PolicyRule `json:"rules,omitempty"`
	// Roles are bound to the subject without being part of the bundle, as "Kind name".
	Roles []string `json:"roles,omitempty"`
}

// Finding is a cause: the object at fault, what is wrong, and the next step.
type Finding struct {
	Code    string    `json:"code"`
	Object  string    `json:"object,omitempty"`
	Message string    `json:"message"`
	Remedy  string    `json:"remedy,omitempty"`
	Warning bool      `json:"warning,omitempty"`
	Causes  []Finding `json:"causes,omitempty"`
}
