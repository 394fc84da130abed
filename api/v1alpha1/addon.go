package v1alpha1

import (
	_ "embed" // For the CRD.

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of davit's own stored kinds.
var GroupVersion = schema.GroupVersion{Group: "davit.dev", Version: "v1alpha1"}

// AddonKind is the kind of an Addon.
const AddonKind = "Addon"

// AddonCRD is the CustomResourceDefinition of Addons, as YAML. It describes each field.
//
//go:embed addon_crd.yaml
var AddonCRD []byte

// AddToScheme registers Addons.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Addon{}, &AddonList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// What an add-on's manifests may say, and what davit adds to their objects.
const (
	// AnnotationWrite is a WriteMode.
	AnnotationWrite = Prefix + "write"
	// AnnotationPrune is PruneAlways or PruneNever. It also counts on the live object.
	AnnotationPrune = Prefix + "prune"
	// AnnotationGate, set to "true" on a Job, holds back the manifests after it until it completes.
	AnnotationGate = Prefix + "gate"

	// LabelAddon names the Addon that wrote an object.
	LabelAddon = Prefix + "addon"
	// AnnotationManifestHash identifies the manifest that an object was last written from.
	AnnotationManifestHash = Prefix + "manifest-hash"
	// AddonFinalizer keeps an Addon until its objects are removed.
	AddonFinalizer = Prefix + "addon"
)

// WriteMode is how one object of an add-on is written.
type WriteMode string

// The values of AnnotationWrite.
const (
	// WriteApply is server-side apply. It is the default for all but Jobs.
	WriteApply WriteMode = "apply"
	// WriteCreateOnly never changes an object that exists.
	WriteCreateOnly WriteMode = "create-only"
	// WriteUpdateOnly never creates one.
	WriteUpdateOnly WriteMode = "update-only"
	// WriteReplace updates it whole, so that fields which others set are lost.
	WriteReplace WriteMode = "replace"
	// WriteRecreate deletes it and creates it anew whenever its manifest changes.
	WriteRecreate WriteMode = "recreate"
)

// PruneRule says whether one object is deleted once it has left its add-on.
type PruneRule string

// The rules. Without one, an object is deleted unless the policy is PruneNone.
const (
	PruneAlways PruneRule = "always"
	PruneNever  PruneRule = "never"
	// PruneIfAsked takes the policy PruneAll. It is no value of AnnotationPrune.
	PruneIfAsked PruneRule = "if-asked"
)

// PrunePolicy says which objects are deleted once they have left an add-on, or it is deleted.
type PrunePolicy string

// The policies.
const (
	// PruneSafe keeps CRDs, namespaces, volumes and their claims, and create-only objects.
	PruneSafe PrunePolicy = "Safe"
	PruneAll  PrunePolicy = "All"
	PruneNone PrunePolicy = "None"
)

// Addon is a set of plain manifests that the manager keeps applied. It is cluster-scoped.
type Addon struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   AddonSpec   `json:"spec"`
	Status AddonStatus `json:"status,omitzero"`
}

// AddonList is a list of Addons.
type AddonList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Addon `json:"items"`
}

// AddonSpec is what an Addon asks for.
type AddonSpec struct {
	// Digest pins the manifests. Only an image that is named by its own digest needs none.
	Digest string `json:"digest,omitempty"`
	// Source is where to get them if the cluster does not have them yet.
	Source AddonSource `json:"source,omitzero"`
	// Namespace is for the objects that name none. The default is "default".
	Namespace string `json:"namespace,omitempty"`
	// DependsOn names the Addons that must be ready before a new revision is written.
	DependsOn []string `json:"dependsOn,omitempty"`
	// ServiceAccount bounds each write, in place of the manager's own rights.
	ServiceAccount NamespacedName `json:"serviceAccount,omitzero"`
	// Prune is PruneSafe by default.
	Prune PrunePolicy `json:"prune,omitempty"`
	// Paused stops every write to the objects.
	Paused bool `json:"paused,omitempty"`
}

// AddonSource has at most one part. With none, the manifests were uploaded.
type AddonSource struct {
	ConfigMap NamespacedName `json:"configMap,omitzero"`
	Image     AddonImage     `json:"image,omitzero"`
}

// NamespacedName names an object.
type NamespacedName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// AddonImage is an image that holds manifests.
type AddonImage struct {
	Reference string `json:"reference"`
	// Path is their directory. The default is /manifests.
	Path string `json:"path,omitempty"`
	// PullSecret is in the manager's namespace.
	PullSecret string `json:"pullSecret,omitempty"`
}

// AddonState sums up an Addon in one word.
type AddonState string

// The states of an Addon.
const (
	// AddonPending is never stored. It stands for a status that is not that of the present spec.
	AddonPending AddonState = "Pending"
	// AddonWaiting waits for another Addon, or for its image.
	AddonWaiting AddonState = "Waiting"
	// AddonBlocked has a requested revision that is refused, and of which nothing is written.
	AddonBlocked     AddonState = "Blocked"
	AddonProgressing AddonState = "Progressing"
	// AddonFailed has an object that cannot be written or does not run.
	AddonFailed   AddonState = "Failed"
	AddonReady    AddonState = "Ready"
	AddonPaused   AddonState = "Paused"
	AddonRemoving AddonState = "Removing"
)

// AddonStatus is what the manager has made of an Addon.
type AddonStatus struct {
	ObservedGeneration int64      `json:"observedGeneration,omitempty"`
	State              AddonState `json:"state,omitempty"`
	// RequestedRevision is the spec's. It is 0 while the manifests cannot be read.
	RequestedRevision int64 `json:"requestedRevision,omitempty"`
	// AppliedRevision is the last that passed the checks, and is being kept applied.
	AppliedRevision int64 `json:"appliedRevision,omitempty"`
	// CompletedRevision is the last whose objects were all healthy.
	CompletedRevision int64 `json:"completedRevision,omitempty"`
	// Conditions are ConditionReady, ConditionReconciling and ConditionStalled.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Objects are those of the applied revision, and then those that have left it and still exist.
	Objects []AddonObject `json:"objects,omitempty"`
	// Refused are the objects at fault in a requested revision that is refused.
	Refused []AddonObject `json:"refused,omitempty"`
	// History has the last revisions, oldest first.
	History []AddonRevision `json:"history,omitempty"`
}

// AddonRevision is one content that an Addon has asked for.
type AddonRevision struct {
	Number    int64       `json:"number"`
	Digest    string      `json:"digest"`
	Source    AddonSource `json:"source,omitzero"`
	Namespace string      `json:"namespace,omitempty"`
	Time      metav1.Time `json:"time"`
	// Completed is set once all its objects have been healthy.
	Completed bool `json:"completed,omitempty"`
}

// ObjectState is how one object of an Addon fares.
type ObjectState string

// The states of an object.
const (
	// ObjectWaiting is yet to be written.
	ObjectWaiting     ObjectState = "Waiting"
	ObjectProgressing ObjectState = "Progressing"
	ObjectReady       ObjectState = "Ready"
	ObjectFailed      ObjectState = "Failed"
	// ObjectSkipped is update-only, and does not exist.
	ObjectSkipped ObjectState = "Skipped"
	ObjectRefused ObjectState = "Refused"
	// ObjectPruning has left the set, and is to be deleted.
	ObjectPruning ObjectState = "Pruning"
	// ObjectKept has left the set, and stays.
	ObjectKept ObjectState = "Kept"
)

// AddonObject is one object of an Addon.
type AddonObject struct {
	APIVersion string      `json:"apiVersion"`
	Kind       string      `json:"kind"`
	Namespace  string      `json:"namespace,omitempty"`
	Name       string      `json:"name"`
	State      ObjectState `json:"state"`
	// Reason is the code of a finding.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Shared is set for an object that is someone else's, and already as its manifest wants.
	Shared bool      `json:"shared,omitempty"`
	Prune  PruneRule `json:"prune,omitempty"`
	// Fields is a hash of which fields davit owned after its last write. It changes when another takes one.
	Fields string `json:"fields,omitempty"`
	// Ran is the hash of the manifest whose Job has completed.
	Ran string `json:"ran,omitempty"`
}
