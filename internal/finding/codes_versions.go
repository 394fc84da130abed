package finding

// What a Subscription's annotations, or a rollback, stand in the way of.
const (
	// InvalidAnnotation: a davit.dev annotation is malformed or unknown.
	InvalidAnnotation Code = "InvalidAnnotation"
	// VersionNotFound: the Subscription's channel has no version that its range or move asks for.
	VersionNotFound Code = "VersionNotFound"
	// VersionOutOfRange: the installed version, or the one asked for, is outside the range.
	VersionOutOfRange Code = "VersionOutOfRange"
	// HeldByRange: the newer versions are outside the range.
	HeldByRange Code = "HeldByRange"
	// Paused: the Subscription is paused.
	Paused Code = "Paused"
	// RolledBack: the next version was installed and undone, and is not tried again.
	RolledBack Code = "RolledBack"
	// RollbackRefused: an upgrade cannot be undone.
	RollbackRefused Code = "RollbackRefused"
)
