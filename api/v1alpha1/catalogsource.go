package v1alpha1

import operatorsv1alpha1 "github.com/operator-framework/api/pkg/operators/v1alpha1"

// The source types that davit adds to a CatalogSource.
const (
	// SourceTypeDirectory is a directory on the manager's machine. The spec
	// holds no path: a flag of the manager names both the source and its path.
	SourceTypeDirectory operatorsv1alpha1.SourceType = Prefix + "directory"
	// SourceTypeUpload is a directory packed into ConfigMaps beside the source.
	// spec.configMap names them and pins their digest.
	SourceTypeUpload operatorsv1alpha1.SourceType = Prefix + "upload"
)

// LabelUpload marks the ConfigMaps that were uploaded for one CatalogSource.
const LabelUpload = Prefix + "upload"

// AnnotationRefresh has a CatalogSource loaded again, and so its tag looked up
// again, whenever its value changes.
const AnnotationRefresh = Prefix + "refresh"

// The conditions that davit adds to a CatalogSource. Each carries
// observedGeneration. Loaded is there from the first status write; the others
// are True or absent.
const (
	// ConditionLoaded is True once the content of this spec is served, and its
	// message then counts packages and bundles. It is Unknown while a load runs
	// or an upload is incomplete. It is False if the latest load failed, with a
	// finding's code as its reason and the chain of causes as its message.
	ConditionLoaded = "Loaded"
	// ConditionContentDropped lists the bundles, channels and packages that
	// were left out of a loaded catalog, one on each line.
	ConditionContentDropped = "ContentDropped"
	// ConditionContentWarnings lists faults in content that loaded all the same.
	ConditionContentWarnings = "ContentWarnings"
	// ConditionSpecIgnored lists settings that have no effect on this source.
	ConditionSpecIgnored = "SpecIgnored"
	// ConditionRefreshed has the value of AnnotationRefresh as its message, once
	// the load that it asked for has ended.
	ConditionRefreshed = "Refreshed"
)

// AnnotationImageTemplate is OLM's. It overwrites spec.image, with the cluster's
// version in place of {kube_major_version}, {kube_minor_version} and {kube_patch_version}.
const AnnotationImageTemplate = "olm.catalogImageTemplate"

// OLM's conditions of a CatalogSource with an image template, and their reasons.
const (
	ConditionTemplatesHaveResolved = "TemplatesHaveResolved"
	// ConditionResolvedImage has the image as its message.
	ConditionResolvedImage = "ResolvedImage"

	ReasonAllTemplatesResolved = "AllTemplatesResolved"
	ReasonUnableToResolve      = "UnableToResolve"
)

// Reasons of the Loaded condition, besides the codes of findings.
const (
	ReasonLoaded  = "Loaded"
	ReasonLoading = "Loading"
)

// The values of a CatalogSource's status.connectionState.lastObservedState.
// They are gRPC's, because scripts written for OLM wait on them.
const (
	StateConnecting = "CONNECTING"
	StateReady      = "READY"
	StateFailure    = "TRANSIENT_FAILURE"
)
