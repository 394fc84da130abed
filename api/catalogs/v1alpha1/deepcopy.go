package v1alpha1

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopyObject implements runtime.Object.
func (p *Preview) DeepCopyObject() runtime.Object { return p.DeepCopy() }

// DeepCopy returns a copy that shares nothing with p.
func (p *Preview) DeepCopy() *Preview {
	if p == nil {
		return nil
	}
	out := *p
	p.DeepCopyInto(&out.ObjectMeta)
	out.Status.Changes = slices.Clone(p.Status.Changes)
	for i, change := range p.Status.Changes {
		out.Status.Changes[i].RequiredBy = slices.Clone(change.RequiredBy)
		out.Status.Changes[i].Objects = slices.Clone(change.Objects)
	}
	out.Status.Findings = cloneFindings(p.Status.Findings)
	return &out
}

func cloneFindings(findings []Finding) []Finding {
	out := slices.Clone(findings)
	for i, f := range findings {
		out[i].Causes = cloneFindings(f.Causes)
	}
	return out
}
