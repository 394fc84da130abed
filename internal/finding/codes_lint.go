package finding

// Causes that davit bundle validate finds, besides those of reading and installing a bundle.
const (
	// CSVFieldInvalid: a field or annotation of a CSV is missing, or has a value that is not allowed.
	CSVFieldInvalid Code = "CSVFieldInvalid"
	// FieldUnknown warns of a field that its object does not have.
	FieldUnknown Code = "FieldUnknown"
	// KeyRepeated warns of a value that a later one overwrites.
	KeyRepeated Code = "KeyRepeated"
	// ExampleInvalid: a CSV's examples do not parse, or do not match its APIs.
	ExampleInvalid Code = "ExampleInvalid"
	// CRDInvalid: the API server would refuse a CRD.
	CRDInvalid Code = "CRDInvalid"
	// CRDNotOwned: a bundle ships a CRD that its CSV does not list.
	CRDNotOwned Code = "CRDNotOwned"
	// DeploymentInvalid: a Deployment of a CSV would be refused, or its pods would not start.
	DeploymentInvalid Code = "DeploymentInvalid"
	// RuleInvalid: the API server would refuse an RBAC rule.
	RuleInvalid Code = "RuleInvalid"
	// RuleIneffective warns of RBAC on a group, resource or verb that does not exist.
	RuleIneffective Code = "RuleIneffective"
	// APIRemoved: a bundle depends on an API that Kubernetes has removed.
	APIRemoved Code = "APIRemoved"
	// DependencyMisplaced warns of dependencies outside metadata/dependencies.yaml.
	DependencyMisplaced Code = "DependencyMisplaced"
	// RefusedByOLM: davit installs the bundle, but OLM or its tools refuse it.
	RefusedByOLM Code = "RefusedByOLM"
	// ListingInvalid: a bundle does not meet a rule of OperatorHub or of OpenShift's community catalog.
	ListingInvalid Code = "ListingInvalid"
	// PracticeNotFollowed warns of a recommendation that a bundle does not follow.
	PracticeNotFollowed Code = "PracticeNotFollowed"
	// ExternalFinding: an external validator reports it.
	ExternalFinding Code = "ExternalFinding"
)
