// Package v1 is the packages.operators.coreos.com API, which the manager
// serves. On the wire it is the same as OLM's.
package v1

import (
	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is this API's group and version.
var GroupVersion = schema.GroupVersion{Group: "packages.operators.coreos.com", Version: "v1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &PackageManifest{}, &PackageManifestList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// The labels that every PackageManifest has. Their values are not always
// legal label values.
const (
	LabelCatalog          = "catalog"
	LabelCatalogNamespace = "catalog-namespace"
	LabelProvider         = "provider"
	LabelProviderURL      = "provider-url"
)

// PackageManifest is one package of one catalog, and has the package's name.
// It is namespaced and can only be read.
type PackageManifest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PackageManifestSpec   `json:"spec"`
	Status PackageManifestStatus `json:"status"`
}

// PackageManifestList repeats a name where several catalogs have that package.
type PackageManifestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PackageManifest `json:"items"`
}

// PackageManifestSpec is empty.
type PackageManifestSpec struct{}

// PackageManifestStatus is what the catalog says of the package.
type PackageManifestStatus struct {
	CatalogSource            string `json:"catalogSource"`
	CatalogSourceDisplayName string `json:"catalogSourceDisplayName"`
	CatalogSourcePublisher   string `json:"catalogSourcePublisher"`
	CatalogSourceNamespace   string `json:"catalogSourceNamespace"`
	// Provider is that of the default channel's head.
	Provider    operators.AppLink `json:"provider"`
	PackageName string            `json:"packageName"`
	Deprecation *Deprecation      `json:"deprecation,omitempty"`
	// Channels are sorted by name.
	Channels       []PackageChannel `json:"channels"`
	DefaultChannel string           `json:"defaultChannel"`
}

// Deprecation is the catalog's advice against a package, channel or version.
type Deprecation struct {
	Message string `json:"message"`
}

// PackageChannel is one line of upgrades.
type PackageChannel struct {
	Name string `json:"name"`
	// CurrentCSV is the head, which a new Subscription gets.
	CurrentCSV string `json:"currentCSV"`
	// CurrentCSVDesc has only the version where the catalog has no display data.
	CurrentCSVDesc CSVDescription `json:"currentCSVDesc"`
	Deprecation    *Deprecation   `json:"deprecation,omitempty"`
	// Entries run from the highest version down.
	Entries []ChannelEntry `json:"entries"`
}

// ChannelEntry is one version in a channel.
type ChannelEntry struct {
	// Name is the name of its CSV.
	Name        string       `json:"name"`
	Version     string       `json:"version,omitempty"`
	Deprecation *Deprecation `json:"deprecation,omitempty"`
}

// CSVDescription is the part of a ClusterServiceVersion that is meant for people.
type CSVDescription struct {
	DisplayName               string                    `json:"displayName,omitempty"`
	Version                   string                    `json:"version,omitempty"`
	Provider                  operators.AppLink         `json:"provider"`
	Annotations               map[string]string         `json:"annotations,omitempty"`
	Keywords                  []string                  `json:"keywords,omitempty"`
	Links                     []operators.AppLink       `json:"links,omitempty"`
	Maintainers               []operators.Maintainer    `json:"maintainers,omitempty"`
	Maturity                  string                    `json:"maturity,omitempty"`
	Description               string                    `json:"description,omitempty"`
	InstallModes              []operators.InstallMode   `json:"installModes,omitempty"`
	CustomResourceDefinitions APIs                      `json:"customresourcedefinitions"`
	APIServiceDefinitions     APIs                      `json:"apiservicedefinitions"`
	NativeAPIs                []metav1.GroupVersionKind `json:"nativeApis,omitempty"`
	MinKubeVersion            string                    `json:"minKubeVersion,omitempty"`
	// RelatedImages include the images of the operator's Deployments.
	RelatedImages []string `json:"relatedImages,omitempty"`
}

// APIs are the kinds that an operator brings and those that it needs.
type APIs struct {
	Owned    []API `json:"owned,omitempty"`
	Required []API `json:"required,omitempty"`
}

// API is one kind at one version.
type API struct {
	// Name is the CRD's name, or for an APIService the resource's plural.
	Name string `json:"name"`
	// Group is set only for an APIService.
	Group       string `json:"group,omitempty"`
	Version     string `json:"version"`
	Kind        string `json:"kind"`
	DisplayName string `json:"displayName,omitempty"`
	Description string `json:"description,omitempty"`
}

// OpenAPIModelName names the kind's schema.
func (PackageManifest) OpenAPIModelName() string {
	return "com.coreos.operators.packages.v1.PackageManifest"
}

// OpenAPIModelName names the kind's schema.
func (PackageManifestList) OpenAPIModelName() string {
	return "com.coreos.operators.packages.v1.PackageManifestList"
}
