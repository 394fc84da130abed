// Package v1alpha1 is the catalogs.davit.dev API, which the manager serves.
package v1alpha1

import (
	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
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
}

// PreviewStatus is the next plan. With no Changes and no Findings, there is
// nothing to do.
type PreviewStatus struct {
	Changes []Change `json:"changes,omitempty"`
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
	// RequiredBy names the CSVs that need it.
	RequiredBy []string `json:"requiredBy,omitempty"`
	// Objects are what the plan writes for it, and its Deployments.
	Objects []Object `json:"objects,omitempty"`
}

// Object names an API object.
type Object struct {
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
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
