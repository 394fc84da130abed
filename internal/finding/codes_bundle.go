package finding

// Causes found while reading a bundle or a directory of bundles.
const (
	// BundleUnreadable: a file or directory cannot be read, or is past a limit.
	BundleUnreadable Code = "BundleUnreadable"
	// BundleManifestInvalid: a file in manifests/ is not a usable object.
	BundleManifestInvalid Code = "BundleManifestInvalid"
	// BundleIncomplete: a bundle lacks its CSV, or a CRD that the CSV owns.
	BundleIncomplete Code = "BundleIncomplete"
	// BundleAmbiguous: a bundle has two CSVs, or two bundles have one name.
	BundleAmbiguous Code = "BundleAmbiguous"
	// BundleMetadataInvalid: a bundle's package, channels, dependencies or
	// properties cannot be told.
	BundleMetadataInvalid Code = "BundleMetadataInvalid"
	// BundleChanged: a bundle's files are no longer those that were indexed.
	BundleChanged Code = "BundleChanged"
	// BundleGraphInvalid: a package's ci.yaml, catalog template or release
	// config cannot be followed, or its replaces chain is cut.
	BundleGraphInvalid Code = "BundleGraphInvalid"
	// BundleLeftOut warns of sound bundles that a package's graph does not reach.
	BundleLeftOut Code = "BundleLeftOut"
	// BundlePartIgnored warns of a file or field that has no effect.
	BundlePartIgnored Code = "BundlePartIgnored"
)
