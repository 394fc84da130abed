// Package resolve chooses the operator versions for one namespace. It is pure
// and deterministic: the order of its inputs plays no part.
package resolve

import (
	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/policy"
)

// Input is everything that a resolution depends on.
type Input struct {
	Namespace string
	// Catalogs are those visible from Namespace.
	Catalogs      []Catalog
	Subscriptions []Subscription
	// Installed leaves out copies and CSVs that are being replaced.
	Installed []Installed
	// Served reports whether an operator of another namespace provides an API
	// to this one. It may be nil.
	Served func(catalog.GVK) bool
}

// Catalog is one CatalogSource.
type Catalog struct {
	Key      types.NamespacedName
	Priority int
	// Index is nil while no content has been seen.
	Index *catalog.Catalog
	// Problem is why Index is nil. Without one, the catalog is still loading.
	Problem *finding.Finding
}

// Subscription is a wish for a package.
type Subscription struct {
	Name        string
	Catalog     types.NamespacedName
	Package     string
	Channel     string
	StartingCSV string
	// Installed names its member of Input.Installed, if it has one. No two
	// Subscriptions name the same.
	Installed string
	// Hold keeps the installed version for now. Failures of the catalog,
	// package or channel are still reported; Outcome.Held is not.
	Hold bool

	// Range holds the versions that it may have. Nil holds all.
	Range *policy.Range
	// Move, if set, is its only next version, and needs no edge.
	Move policy.End
	// Recorded, if set, is a version that it has had, and its only next one.
	// That needs no catalog.
	Recorded *catalog.Bundle
	// History are the versions that it could go back to.
	History []semver.Version
	// Rejected are never chosen, and their edges count as the installed version's.
	Rejected []Rejected
}

// Rejected is a version that was rolled back.
type Rejected struct {
	Name    string
	Version semver.Version
	// Why is told as the reason that the upgrade is held.
	Why *finding.Finding
}

// Installed is a CSV that exists, or that a running plan is about to create.
type Installed struct {
	Name    string
	Version semver.Version
	// Properties have an olm.package where the package is known.
	Properties []catalog.Property
}

// Result is the next hop for a namespace.
type Result struct {
	// Outcomes has one for every Subscription, by name.
	Outcomes map[string]Outcome
	// Units are the changes to make. Each is valid whether or not the others
	// are made, and none is empty.
	Units []Unit
}

// Outcome is what a resolution means for one Subscription. A Subscription that
// has no Change keeps what it has installed.
type Outcome struct {
	// Failure is why it cannot be met. Its code is that of the first cause.
	Failure *finding.Finding
	// Held is why a newer version in its channel is out of reach: a
	// requirement, a conflict or a missing edge. It is nil if there is a Change.
	Held *finding.Finding
}

// Unit is the changes of Subscriptions that a dependency or a conflict ties.
type Unit struct {
	// Subscriptions are all tied ones, changing or not, sorted. Failed ones
	// are left out.
	Subscriptions []string
	// Changes put providers before their dependants where there is no cycle.
	Changes []Change
}

// Change is one bundle to install.
type Change struct {
	// Subscription is empty for a dependency that needs one generated.
	Subscription string
	Catalog      types.NamespacedName
	Channel      string
	Entry        *catalog.Entry
	// From is the installed CSV that it replaces, or empty.
	From string
	// RequiredBy names the selected or installed CSVs whose requirements it meets.
	RequiredBy []string
}
