package finding

// Causes that only the commands for catalog keepers find.
const (
	// CatalogRefusedByOpm means that a package breaks a rule of opm that davit's manager does not have.
	CatalogRefusedByOpm Code = "CatalogRefusedByOpm"
	// CatalogVersionStranded means that no hops lead from a version to the head of its channel.
	CatalogVersionStranded Code = "CatalogVersionStranded"
	// CatalogReleaseStranded means that a version of an earlier catalog has no way to a head of this one.
	CatalogReleaseStranded Code = "CatalogReleaseStranded"
	// CatalogDependencyUnmet means that the catalogs given cannot meet what a bundle requires.
	CatalogDependencyUnmet Code = "CatalogDependencyUnmet"
	// CatalogTemplateUnexpanded means that a catalog's directory holds a template, which adds nothing to it.
	CatalogTemplateUnexpanded Code = "CatalogTemplateUnexpanded"
	// CatalogAdditionDoubtful means that an added bundle may not have the effect that its author expects.
	CatalogAdditionDoubtful Code = "CatalogAdditionDoubtful"
	// CatalogSubsetInexact means that a subset holds more or less than was selected.
	CatalogSubsetInexact Code = "CatalogSubsetInexact"
)
