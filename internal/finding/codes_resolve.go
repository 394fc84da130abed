package finding

// Why a Subscription cannot be resolved, or a newer version is out of reach.
const (
	// CatalogNotFound: the Subscription names no CatalogSource that its namespace can see.
	CatalogNotFound Code = "CatalogNotFound"
	// CatalogLoading: the choice depends on a catalog whose first load has not ended.
	CatalogLoading Code = "CatalogLoading"
	// CatalogUnavailable: the choice depends on a catalog that has never been read.
	CatalogUnavailable Code = "CatalogUnavailable"
	// CatalogContentDropped: the catalog declares the package, channel or bundle, but it is broken.
	CatalogContentDropped Code = "CatalogContentDropped"
	// PackageNotFound: the Subscription's catalog has no such package.
	PackageNotFound Code = "PackageNotFound"
	// ChannelNotFound: the Subscription's package has no such channel.
	ChannelNotFound Code = "ChannelNotFound"
	// StartingCSVNotFound: the Subscription's channel has no such entry.
	StartingCSVNotFound Code = "StartingCSVNotFound"
	// DependencyNotFound: no operator within reach meets a requirement.
	DependencyNotFound Code = "DependencyNotFound"
	// OperatorConflict: two operators share a package, an API or a CSV name.
	OperatorConflict Code = "OperatorConflict"
	// RequiredByDependant: a version would leave another operator's requirement unmet.
	RequiredByDependant Code = "RequiredByDependant"
	// BundleWithdrawn: the bundle has the olm.deprecated property, so it cannot be selected.
	BundleWithdrawn Code = "BundleWithdrawn"
	// InvalidConstraint: a requirement or another property of a bundle is malformed.
	InvalidConstraint Code = "InvalidConstraint"
	// NoUpgradeEdge: the channel has a newer version, but no edge from the installed one.
	NoUpgradeEdge Code = "NoUpgradeEdge"
	// ResolutionTooComplex: the search reached its limit of work without an answer.
	ResolutionTooComplex Code = "ResolutionTooComplex"
)
