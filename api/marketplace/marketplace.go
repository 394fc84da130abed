// Package marketplace has the two kinds of the marketplace operator, with which
// a namespace of an app registry becomes a CatalogSource.
package marketplace

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The kinds, each in its stored version.
var (
	OperatorSourceKind      = schema.GroupVersionKind{Group: "operators.coreos.com", Version: "v1", Kind: "OperatorSource"}
	CatalogSourceConfigKind = schema.GroupVersionKind{Group: "operators.coreos.com", Version: "v2", Kind: "CatalogSourceConfig"}
)

// The finalizers with which an object of each kind waits for its children to be deleted.
const (
	OperatorSourceFinalizer      = "finalizer.operatorsources.operators.coreos.com"
	CatalogSourceConfigFinalizer = "finalizer.catalogsourceconfigs.operators.coreos.com"
)

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(OperatorSourceKind.GroupVersion(), &OperatorSource{}, &OperatorSourceList{})
	scheme.AddKnownTypes(CatalogSourceConfigKind.GroupVersion(), &CatalogSourceConfig{}, &CatalogSourceConfigList{})
	metav1.AddToGroupVersion(scheme, OperatorSourceKind.GroupVersion())
	metav1.AddToGroupVersion(scheme, CatalogSourceConfigKind.GroupVersion())
	return nil
}

// The names of phases. A new object has none.
const (
	PhaseValidating  = "Validating"
	PhaseConfiguring = "Configuring"
	PhaseSucceeded   = "Succeeded"
	PhasePurging     = "Purging"
	PhaseFailed      = "Failed"
)

// Phase is where an object stands, and why.
type Phase struct {
	Name    string `json:"name,omitempty"`
	Message string `json:"message,omitempty"`
}

// CurrentPhase is a Phase with its times, in RFC 3339. They are text because the
// status is no subresource: one that did not parse would fail every list of its kind.
type CurrentPhase struct {
	Phase Phase `json:"phase,omitzero"`
	// LastTransitionTime moves with the name, and LastUpdateTime with the message too.
	LastTransitionTime string `json:"lastTransitionTime,omitempty"`
	LastUpdateTime     string `json:"lastUpdateTime,omitempty"`
}

// TypeAppRegistry is the only type of an OperatorSource.
const TypeAppRegistry = "appregistry"

// OperatorSource offers all repositories of a namespace in an app registry.
type OperatorSource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   OperatorSourceSpec   `json:"spec"`
	Status OperatorSourceStatus `json:"status,omitzero"`
}

// OperatorSourceSpec names the registry.
type OperatorSourceSpec struct {
	Type string `json:"type"`
	// Endpoint is the URL below which /api/v1 lies.
	Endpoint           string             `json:"endpoint"`
	RegistryNamespace  string             `json:"registryNamespace"`
	AuthorizationToken AuthorizationToken `json:"authorizationToken,omitzero"`
	DisplayName        string             `json:"displayName,omitempty"`
	Publisher          string             `json:"publisher,omitempty"`
}

// TokenKey is the key of a Secret whose value is the whole Authorization header.
const TokenKey = "token"

// AuthorizationToken names a Secret in the OperatorSource's namespace.
type AuthorizationToken struct {
	SecretName string `json:"secretName,omitempty"`
}

// OperatorSourceStatus is written with the rest of the object.
type OperatorSourceStatus struct {
	CurrentPhase CurrentPhase `json:"currentPhase,omitzero"`
	// Packages are the repositories that are served, separated by commas.
	Packages string `json:"packages,omitempty"`
}

// OperatorSourceList is a list of OperatorSources.
type OperatorSourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []OperatorSource `json:"items"`
}

// CatalogSourceConfig offers some repositories of an OperatorSource to a namespace.
type CatalogSourceConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   CatalogSourceConfigSpec   `json:"spec"`
	Status CatalogSourceConfigStatus `json:"status,omitzero"`
}

// CatalogSourceConfigSpec says what goes where.
type CatalogSourceConfigSpec struct {
	TargetNamespace string `json:"targetNamespace"`
	// Packages are repositories, each NAME or NAME:RELEASE, separated by commas.
	Packages string `json:"packages"`
	// Source names an OperatorSource. An empty one is filled in.
	Source      string `json:"source,omitempty"`
	DisplayName string `json:"csDisplayName,omitempty"`
	Publisher   string `json:"csPublisher,omitempty"`
}

// CatalogSourceConfigStatus is written with the rest of the object.
type CatalogSourceConfigStatus struct {
	CurrentPhase CurrentPhase `json:"currentPhase,omitzero"`
	// Releases has the release of each repository, or -1 until it is served. The API spells it so.
	Releases map[string]string `json:"packageRepositioryVersions,omitempty"`
}

// CatalogSourceConfigList is a list of CatalogSourceConfigs.
type CatalogSourceConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []CatalogSourceConfig `json:"items"`
}

// DeepCopy returns a copy that shares nothing with s.
func (s *OperatorSource) DeepCopy() *OperatorSource {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (s *OperatorSource) DeepCopyObject() runtime.Object { return s.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *OperatorSourceList) DeepCopyObject() runtime.Object {
	out := &OperatorSourceList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}

// DeepCopy returns a copy that shares nothing with c.
func (c *CatalogSourceConfig) DeepCopy() *CatalogSourceConfig {
	out := *c
	c.DeepCopyInto(&out.ObjectMeta)
	out.Status.Releases = maps.Clone(c.Status.Releases)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (c *CatalogSourceConfig) DeepCopyObject() runtime.Object { return c.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *CatalogSourceConfigList) DeepCopyObject() runtime.Object {
	out := &CatalogSourceConfigList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}
