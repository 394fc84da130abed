package finding

// Causes in the namespace and its Subscriptions.
const (
	// NoOperatorGroup means that the namespace has none.
	NoOperatorGroup Code = "NoOperatorGroup"
	// TooManyOperatorGroups means that the namespace has several.
	TooManyOperatorGroups Code = "TooManyOperatorGroups"
	// InvalidOperatorGroup means that the group's targets make no sense.
	InvalidOperatorGroup Code = "InvalidOperatorGroup"
	// DuplicateSubscription means that another Subscription governs the package.
	DuplicateSubscription Code = "DuplicateSubscription"
	// CSVDeleted means that someone deleted the CSV and left its Subscription.
	CSVDeleted Code = "CSVDeleted"
	// InvalidProperties means that an installed CSV's properties cannot be read.
	InvalidProperties Code = "InvalidProperties"
	// BundleUnavailable means that the manifests of a chosen bundle cannot be read.
	BundleUnavailable Code = "BundleUnavailable"
)

// Causes that preflight finds.
const (
	// UnsupportedInstallMode means that the operator cannot watch what its group targets.
	UnsupportedInstallMode Code = "UnsupportedInstallMode"
	// InvalidInstallModes means that a CSV lists a mode twice.
	InvalidInstallModes Code = "InvalidInstallModes"
	// InvalidInstallStrategy means that a CSV's strategy is not "deployment".
	InvalidInstallStrategy Code = "InvalidInstallStrategy"
	// KubernetesTooOld means that minKubeVersion is above the cluster's version.
	KubernetesTooOld Code = "KubernetesTooOld"
	// KindNotServed means that the cluster lacks an API that the bundle needs.
	KindNotServed Code = "KindNotServed"
	// KindNotInstallable means that the bundle ships a kind that bundles may not.
	KindNotInstallable Code = "KindNotInstallable"
	// ManifestIgnored warns of a manifest that is left out.
	ManifestIgnored Code = "ManifestIgnored"
	// InvalidManifest means that the API server would never accept a manifest.
	InvalidManifest Code = "InvalidManifest"
	// OwnerConflict means that another CSV in the namespace has the same CRD, Deployment or name.
	OwnerConflict Code = "OwnerConflict"
	// ReservedCRD means that the bundle would change one of OLM's or davit's CRDs,
	// or in a scoped group shadow an API that is served otherwise.
	ReservedCRD Code = "ReservedCRD"
	// SharedCRD means that a CRD stays as it is, because another install owns it too.
	SharedCRD Code = "SharedCRD"
	// StoredVersionRemoved means that the new CRD drops a version that objects are stored in.
	StoredVersionRemoved Code = "StoredVersionRemoved"
	// StoredObjectsInvalid means that the new schema rejects existing objects.
	StoredObjectsInvalid Code = "StoredObjectsInvalid"
	// ServiceAccountNotFound means that the account which the group names does not exist.
	ServiceAccountNotFound Code = "ServiceAccountNotFound"
	// AccountLacksRights means that the group's account may not write all that the operator needs.
	AccountLacksRights Code = "AccountLacksRights"
	// DryRunRefused means that the API server refuses an object when that account tries it.
	DryRunRefused Code = "DryRunRefused"
	// CheckSkipped warns of a check that could not be made.
	CheckSkipped Code = "CheckSkipped"
)

// Causes met while a plan is applied.
const (
	// PlanNotCreated means that the API server refuses an InstallPlan or its stored bundles.
	PlanNotCreated Code = "PlanNotCreated"
	// PlanStale means that the namespace has changed since the plan was made.
	PlanStale Code = "PlanStale"
	// InvalidPlan means that an InstallPlan is damaged, was left by OLM, or has a step that cannot be run.
	InvalidPlan Code = "InvalidPlan"
	// StepFailed means that the API server refused one of the plan's objects.
	StepFailed Code = "StepFailed"
	// StoredBundleLost means that a stored bundle is gone or damaged.
	StoredBundleLost Code = "StoredBundleLost"
	// RecordUnreadable means that the record of an operator cannot be decoded.
	RecordUnreadable Code = "RecordUnreadable"
)

// Causes for which an installed operator does not run.
const (
	// RequirementsNotMet means that something the CSV needs is missing.
	RequirementsNotMet Code = "RequirementsNotMet"
	// OperatorFailed means that the CSV has failed for the reason in its status.
	OperatorFailed Code = "OperatorFailed"
	// PodsNotCreated means that the API server refuses the operator's pods.
	PodsNotCreated Code = "PodsNotCreated"
	// PodUnschedulable means that no node takes the operator's pod.
	PodUnschedulable Code = "PodUnschedulable"
	// PodImageUnavailable means that the node cannot pull the operator's image.
	PodImageUnavailable Code = "PodImageUnavailable"
	// ContainerNotStarted means that the node cannot set up a container.
	ContainerNotStarted Code = "ContainerNotStarted"
	// ContainerCrashing means that a container keeps exiting.
	ContainerCrashing Code = "ContainerCrashing"
)
