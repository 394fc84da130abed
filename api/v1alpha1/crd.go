package v1alpha1

const (
	// AnnotationMigrate is set to "true" on a CRD to have its objects rewritten in the
	// storage version whenever status.storedVersions lists another, and their
	// managedFields rid of versions that it does not serve.
	AnnotationMigrate = Prefix + "migrate"
	// ConditionMigrationFailed is True on a CRD while that does not succeed, and
	// absent otherwise. Its message names no object.
	ConditionMigrationFailed = Prefix + "MigrationFailed"
)
