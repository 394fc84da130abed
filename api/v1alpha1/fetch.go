package v1alpha1

// AnnotationFetch says how a CatalogSource's catalog and bundle images are fetched.
const AnnotationFetch = Prefix + "fetch"

// The values of AnnotationFetch.
const (
	// FetchDirect has the manager pull them. It is the default.
	FetchDirect = "direct"
	// FetchPods has nodes pull them, with their credentials, mirrors and signature policy.
	FetchPods = "pods"
)

// LabelFetchedFor marks the pods that fetch images, with the UID of their CatalogSource.
const LabelFetchedFor = Prefix + "fetched-for"
