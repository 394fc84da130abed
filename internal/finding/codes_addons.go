package finding

// Causes that only add-ons have.
const (
	// AddonInvalid means that an add-on's files are no usable set of manifests.
	AddonInvalid Code = "AddonInvalid"
	// AddonContentMissing means that its manifests are neither stored nor at their source.
	AddonContentMissing Code = "AddonContentMissing"
	// AddonDigestMismatch means that its source does not hold what spec.digest pins.
	AddonDigestMismatch Code = "AddonDigestMismatch"
	// AddonAwaited means that an add-on which it depends on is not ready.
	AddonAwaited Code = "AddonAwaited"
	// AddonCycle means that add-ons depend on each other.
	AddonCycle Code = "AddonCycle"
	// AddonNeeded means that an add-on is not removed while others depend on it.
	AddonNeeded Code = "AddonNeeded"
	// NamespaceMissing means that an object's namespace is neither in the cluster nor in the set.
	NamespaceMissing Code = "NamespaceMissing"
	// FieldDropped warns of a field that its kind does not have.
	FieldDropped Code = "FieldDropped"
	// PruneRefused means that the API server will not delete an object that has left its add-on.
	PruneRefused Code = "PruneRefused"
	// ObjectUnhealthy means that an object's own status says that it has failed.
	ObjectUnhealthy Code = "ObjectUnhealthy"
)
