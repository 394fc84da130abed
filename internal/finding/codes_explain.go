package finding

// Causes that davit explain finds. Most arise only while OLM runs the cluster.
const (
	// ManagerNotRunning means that davit-manager does not answer, or that one of OLM's controllers has no pod.
	ManagerNotRunning Code = "ManagerNotRunning"
	// NotObserved means that no controller has written a status for the object's present spec.
	NotObserved Code = "NotObserved"
	// NotRead warns of something that explain could not read, and did without.
	NotRead Code = "NotRead"
	// SubscriptionUnreadable means that a Subscription's spec cannot be decoded.
	SubscriptionUnreadable Code = "SubscriptionUnreadable"
	// CSVNotLinked means that OLM takes a Subscription's own CSV for a rival.
	CSVNotLinked Code = "CSVNotLinked"
	// BlockedByNeighbour means that OLM resolves nothing in a namespace because of another Subscription there.
	BlockedByNeighbour Code = "BlockedByNeighbour"
	// NewerVersionWaits warns of a version that OLM does not take while an earlier one has not succeeded.
	NewerVersionWaits Code = "NewerVersionWaits"
	// ResolutionFailed passes on OLM's own message, where no cause for it was found.
	ResolutionFailed Code = "ResolutionFailed"
	// BundleUnpackFailed means that OLM's Job cannot unpack a bundle image.
	BundleUnpackFailed Code = "BundleUnpackFailed"
	// RequiresApproval means that an InstallPlan waits for a person.
	RequiresApproval Code = "RequiresApproval"
	// ConversionUnavailable means that a CRD converts through a Service that nothing answers for.
	ConversionUnavailable Code = "ConversionUnavailable"
	// ServiceUnavailable means that a Service is gone, or has no ready endpoint.
	ServiceUnavailable Code = "ServiceUnavailable"
	// PodNotReady means that a pod stays unready for a cause that only its Events give.
	PodNotReady Code = "PodNotReady"
	// InProgress warns of a step that is under way.
	InProgress Code = "InProgress"
	// NoProgress means that a step has taken too long, and no cause was found.
	NoProgress Code = "NoProgress"
	// Evidence marks what an Event or a container's last exit says about the finding above it.
	Evidence Code = "Evidence"
)
