// Package catalog is an immutable, compact index of operator bundles and
// their upgrade graph. Manifests are not part of it.
package catalog

import (
	"encoding/json"

	"github.com/blang/semver/v4"

	"github.com/davit/davit/internal/finding"
)

// Catalog is the index of one source. Nothing in it changes after Build.
type Catalog struct {
	// Packages are sorted by name.
	Packages []*Package
	// Problems tell what was dropped while loading and why, in a stable order.
	// Warnings tell of content that loaded all the same, and come last.
	Problems []Problem
}

// Problem is a finding, and the part of the catalog that it is about.
type Problem struct {
	// Package, Channel and Bundle are set as far as they are known.
	Package, Channel, Bundle string
	Finding                  *finding.Finding
}

// Package is all versions of one operator. It has at least one channel.
type Package struct {
	Name string
	// DefaultChannel names one of Channels.
	DefaultChannel string
	// Channels are sorted by name.
	Channels []*Channel
	// Bundles are sorted by name. Each is in at least one channel.
	Bundles     []*Bundle
	Deprecation string
}

// Channel is an upgrade graph with exactly one head and no cycle.
type Channel struct {
	Name string
	// Entries are all members: those of Order first, then the rest (skipped or
	// off the replaces chain) by falling version.
	Entries []*Entry
	// Order runs from the head down the replaces chain, without skipped
	// entries. It is never empty. It runs on past a dropped bundle, so
	// neighbours need not have an edge between them.
	Order       []*Entry
	Deprecation string
}

// Entry is a bundle's place in a channel. Its edges may name absent bundles.
type Entry struct {
	Bundle    *Bundle
	Replaces  string
	Skips     []string
	SkipRange string

	// inRange is SkipRange as Build parsed it, or nil where that is no edge.
	inRange semver.Range
}

// Bundle is what the resolver knows of one operator version.
type Bundle struct {
	// Name is the name of its CSV.
	Name    string
	Package string
	Version semver.Version
	// Properties are the catalog's, without olm.bundle.object and
	// olm.csv.metadata. They include exactly one olm.package.
	Properties []Property
	// Image holds the manifests. It is empty where the source itself has them.
	Image string
	// Location tells the source that made this index where the content is.
	Location string
	// Deprecation is advice from olm.deprecations.
	Deprecation string
}

// Property is a typed fact about a bundle. Value is compact JSON.
type Property struct {
	Type  string          `json:"type"`
	Value json.RawMessage `json:"value"`
}

// The property types that davit acts on.
const (
	PropertyPackage         = "olm.package"
	PropertyPackageRequired = "olm.package.required"
	PropertyGVK             = "olm.gvk"
	PropertyGVKRequired     = "olm.gvk.required"
	PropertyLabel           = "olm.label"
	PropertyLabelRequired   = "olm.label.required"
	PropertyConstraint      = "olm.constraint"
	PropertyDeprecated      = "olm.deprecated"
)

// The property types that hold content, and so stay out of the index.
const (
	PropertyBundleObject = "olm.bundle.object"
	PropertyCSVMetadata  = "olm.csv.metadata"
)

// GVK is the value of olm.gvk and olm.gvk.required.
type GVK struct {
	Group   string `json:"group"`
	Kind    string `json:"kind"`
	Version string `json:"version"`
}

// PackageValue is the value of olm.package.
type PackageValue struct {
	PackageName string `json:"packageName"`
	Version     string `json:"version"`
}

// PackageRange is the value of olm.package.required.
type PackageRange struct {
	PackageName  string `json:"packageName"`
	VersionRange string `json:"versionRange"`
}

// Label is the value of olm.label and olm.label.required.
type Label struct {
	Label string `json:"label"`
}

// NewProperty encodes one of the value types above.
func NewProperty[V GVK | PackageValue | PackageRange | Label](typ string, value V) Property {
	raw, _ := json.Marshal(value) // Structs of strings always encode.
	return Property{Type: typ, Value: raw}
}
