package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	davit "github.com/davit/davit/api/v1alpha1"
)

// AddonPreview asks what an Addon of its name would do with a spec. It is
// cluster-scoped, can only be created, and is not stored.
type AddonPreview struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   AddonPreviewSpec   `json:"spec"`
	Status AddonPreviewStatus `json:"status,omitzero"`
}

// AddonPreviewSpec is what to try.
type AddonPreviewSpec struct {
	// Addon may lack a digest, and then gets that of its source or upload.
	Addon davit.AddonSpec `json:"addon"`
	// Upload is manifests in their stored form, in base64. The answer leaves it out.
	Upload string `json:"upload,omitempty"`
	// Remove asks what deleting the Addon would do. Of the spec, only prune counts then.
	Remove bool `json:"remove,omitempty"`
}

// AddonPreviewStatus is the plan.
type AddonPreviewStatus struct {
	// Digest is that of the manifests.
	Digest string `json:"digest,omitempty"`
	// StoreNamespace is where an upload must be stored.
	StoreNamespace string `json:"storeNamespace"`
	// Objects are in the order of their writing.
	Objects []AddonChange `json:"objects,omitempty"`
	// Findings refuse the plan, unless they are all warnings.
	Findings []Finding `json:"findings,omitempty"`
}

// AddonAction is what happens to one object.
type AddonAction string

// The actions.
const (
	AddonCreate   AddonAction = "Create"
	AddonUpdate   AddonAction = "Update"
	AddonRecreate AddonAction = "Recreate"
	// AddonKeep is for an object of the set that needs no write.
	AddonKeep   AddonAction = "Keep"
	AddonDelete AddonAction = "Delete"
	// AddonLeave is for one that has left the set, and is not deleted.
	AddonLeave AddonAction = "Leave"
)

// AddonChange is the plan for one object.
type AddonChange struct {
	Action AddonAction `json:"action"`
	// Object has no manifests.
	Object Object        `json:"object"`
	Fields []FieldChange `json:"fields,omitempty"`
}

// FieldChange is one difference. Its values are JSON, and empty where the field is absent.
type FieldChange struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// OpenAPIModelName names the kind's schema.
func (AddonPreview) OpenAPIModelName() string { return "dev.davit.catalogs.v1alpha1.AddonPreview" }

// DeepCopyObject implements runtime.Object.
func (p *AddonPreview) DeepCopyObject() runtime.Object {
	if p == nil {
		return nil
	}
	out := *p
	p.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Addon.DependsOn = slices.Clone(p.Spec.Addon.DependsOn)
	out.Status.Objects = slices.Clone(p.Status.Objects)
	for i, change := range p.Status.Objects {
		out.Status.Objects[i].Fields = slices.Clone(change.Fields)
	}
	out.Status.Findings = cloneFindings(p.Status.Findings)
	return &out
}
