package finding

// Causes found while a catalog is indexed.
const (
	// CatalogFileInvalid means that a file of a catalog, or a document in it,
	// cannot be read. What it held is missing.
	CatalogFileInvalid Code = "CatalogFileInvalid"
	// CatalogLimitExceeded means that a catalog as a whole is past a limit.
	CatalogLimitExceeded Code = "CatalogLimitExceeded"
	// CatalogPackageInvalid means that a package has a bad name, a faulty
	// declaration or no usable channel.
	CatalogPackageInvalid Code = "CatalogPackageInvalid"
	// CatalogChannelInvalid means that a channel is no upgrade graph with one
	// head, or that part of it is out of reach.
	CatalogChannelInvalid Code = "CatalogChannelInvalid"
	// CatalogBundleInvalid means that a bundle has a bad name, version or
	// property, has no content, or is in no channel.
	CatalogBundleInvalid Code = "CatalogBundleInvalid"
	// CatalogBundleAbsent means that a channel lists a bundle that the package lacks.
	CatalogBundleAbsent Code = "CatalogBundleAbsent"
	// CatalogDuplicate means that a name or version is declared more than once.
	CatalogDuplicate Code = "CatalogDuplicate"
	// CatalogDefaultChannelInvalid means that another channel stands in for a
	// default that is unset, unknown or dropped.
	CatalogDefaultChannelInvalid Code = "CatalogDefaultChannelInvalid"
	// CatalogSkipRangeInvalid means that a skipRange does not parse, and so is no edge.
	CatalogSkipRangeInvalid Code = "CatalogSkipRangeInvalid"
	// CatalogDeprecationInvalid means that a deprecation notice is ignored.
	CatalogDeprecationInvalid Code = "CatalogDeprecationInvalid"
)
