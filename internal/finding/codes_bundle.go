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
	// BundlePartIgnored warns of a file or field that has no effect.
	BundlePartIgnored Code = "BundlePartIgnored"
)
