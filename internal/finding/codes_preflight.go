package finding

// Causes in how objects fit the cluster that they are to be written to.
const (
	// ImmutableField means that a live object cannot be changed as wanted, and recreating it is unsafe.
	ImmutableField Code = "ImmutableField"
	// ObjectRecreated warns that a live object is deleted and created anew, because an immutable field changes.
	ObjectRecreated Code = "ObjectRecreated"
	// ObjectTerminating means that an earlier object of the same name is stuck in its deletion.
	ObjectTerminating Code = "ObjectTerminating"
	// ObjectTooLarge means that an object is past a size limit of the API server or etcd.
	ObjectTooLarge Code = "ObjectTooLarge"
	// AddressKept warns that a Service keeps its cluster IP instead of taking its manifest's.
	AddressKept Code = "AddressKept"
	// AddressUnavailable means that a fixed cluster IP is out of range or taken.
	AddressUnavailable Code = "AddressUnavailable"
	// QuotaExceeded means that a ResourceQuota has no room for what is to come.
	QuotaExceeded Code = "QuotaExceeded"
	// LimitRangeViolated means that a LimitRange would refuse the pods to come.
	LimitRangeViolated Code = "LimitRangeViolated"
	// PodSecurityViolated means that Pod Security admission would refuse the pods to come.
	PodSecurityViolated Code = "PodSecurityViolated"
	// PodPrerequisiteMissing warns of an account or class that pods name and that nothing provides.
	PodPrerequisiteMissing Code = "PodPrerequisiteMissing"
	// ImageAbsent warns of an operator image that its registry does not have.
	ImageAbsent Code = "ImageAbsent"
)
