package finding

// Why an image cannot be fetched, or a tenant may not have what it asks for.
const (
	// RegistryConfigInvalid means that a file or object with mirrors or
	// certificates cannot be read.
	RegistryConfigInvalid Code = "RegistryConfigInvalid"
	// RegistryRateLimited means that a registry asks for fewer requests.
	RegistryRateLimited Code = "RegistryRateLimited"
	// CatalogLayoutUnknown means that an image has a program, but no catalog
	// in a place or format that davit knows.
	CatalogLayoutUnknown Code = "CatalogLayoutUnknown"
	// FetchPodFailed means that a pod which was to give a catalog or a bundle
	// could not be made, did not run, or could not be read.
	FetchPodFailed Code = "FetchPodFailed"
	// CacheFull means that the manager's cache, or the disk under it, has no room.
	CacheFull Code = "CacheFull"
	// BudgetExceeded means that a namespace's catalogs would take more memory
	// or disk than one namespace may.
	BudgetExceeded Code = "BudgetExceeded"
	// ScopedGroupRequired means that an OperatorGroup names no service account
	// where the administrator requires one.
	ScopedGroupRequired Code = "ScopedGroupRequired"
)
