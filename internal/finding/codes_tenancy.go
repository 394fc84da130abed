package finding

// Causes in a group's targets, and in what operators serve.
const (
	// NoTargetNamespaces means that the group's selector matches nothing.
	NoTargetNamespaces Code = "NoTargetNamespaces"
	// APIProvidedElsewhere means that a group with overlapping targets holds one of the CSV's APIs.
	APIProvidedElsewhere Code = "APIProvidedElsewhere"
	// StaticProvidedAPIs means that the group's static list would have to change.
	StaticProvidedAPIs Code = "StaticProvidedAPIs"
	// InvalidWebhookDescription means that a CSV's webhooks or APIServices cannot be set up as described.
	InvalidWebhookDescription Code = "InvalidWebhookDescription"
	// OperatorConditionNotUpgradeable means that the running version, or an administrator, forbids its upgrade.
	OperatorConditionNotUpgradeable Code = "OperatorConditionNotUpgradeable"
)
