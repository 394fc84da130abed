package finding

// Causes met while an installed operator is adopted or healed.
const (
	// AdoptionDoubtful means that a CSV may or may not be the Subscription's.
	AdoptionDoubtful Code = "AdoptionDoubtful"
	// NoRecord means that nothing says which objects belong to a CSV.
	NoRecord Code = "NoRecord"
	// PartialRecord means that an adopted CSV was recorded without its bundle's other manifests.
	PartialRecord Code = "PartialRecord"
	// RestoreFailed means that the API server refuses an object that was deleted.
	RestoreFailed Code = "RestoreFailed"
	// RestoreContested means that something deletes an object each time it is restored.
	RestoreContested Code = "RestoreContested"
	// DeploymentEdited means that someone has changed a Deployment that davit wrote.
	DeploymentEdited Code = "DeploymentEdited"
)
