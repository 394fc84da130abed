package finding

// Why the content of a CatalogSource cannot be had.
const (
	// SourceSpecInvalid means that a CatalogSource's type is unknown, or that a
	// field which the type needs is missing or malformed.
	SourceSpecInvalid Code = "SourceSpecInvalid"
	// SourceUnsupported means that a CatalogSource's content is in a format
	// that this version does not read.
	SourceUnsupported Code = "SourceUnsupported"
	// SourceLoadFailed is a failed load that has no more particular code.
	SourceLoadFailed Code = "SourceLoadFailed"
	// SourceConfigMapMissing means that spec.configMap names no ConfigMap.
	SourceConfigMapMissing Code = "SourceConfigMapMissing"
	// UploadIncomplete means that some ConfigMaps of an upload do not exist yet.
	UploadIncomplete Code = "UploadIncomplete"
	// UploadCorrupt means that an upload's ConfigMaps do not match its digest.
	UploadCorrupt Code = "UploadCorrupt"
	// ArchiveTooLarge means that an image or upload passes a limit on its size
	// or its number of files.
	ArchiveTooLarge Code = "ArchiveTooLarge"
	// ArchiveInvalid means that an image or upload holds an entry that cannot
	// be unpacked safely, such as a link that leaves its folder.
	ArchiveInvalid Code = "ArchiveInvalid"
	// ImagePullFailed means that a registry could not be reached, or did not
	// give the image.
	ImagePullFailed Code = "ImagePullFailed"
	// RegistryNotAllowed means that a pull led to an address, or to plain HTTP,
	// that the manager's flags do not allow.
	RegistryNotAllowed Code = "RegistryNotAllowed"
	// ImageContentInvalid means that an image was pulled, but does not hold the
	// catalog or the bundle that it should.
	ImageContentInvalid Code = "ImageContentInvalid"
)
