package finding

// What a change of a CRD does to its objects.
const (
	// FieldsPruned means that the new schema lacks fields that stored objects use.
	FieldsPruned Code = "FieldsPruned"
	// SchemaNarrowed warns that manifests which the CRD takes now may be refused, or mean something else.
	SchemaNarrowed Code = "SchemaNarrowed"
	// ConversionRemoved means that the new CRD has no conversion webhook, and stored objects still need one.
	ConversionRemoved Code = "ConversionRemoved"
	// MigrationFailed means that objects cannot be rewritten in another version.
	MigrationFailed Code = "MigrationFailed"
	// ManagedFieldsStranded warns that server-side apply will fail on objects that were written in a retired version.
	ManagedFieldsStranded Code = "ManagedFieldsStranded"
	// CRDKept warns that a rollback leaves the newer CRD in place.
	CRDKept Code = "CRDKept"
)
