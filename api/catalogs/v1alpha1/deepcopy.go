package v1alpha1

import (
	"maps"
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
	out.Spec.Annotations = maps.Clone(p.Spec.Annotations)
	out.Status.Changes = slices.Clone(p.Status.Changes)
	for i, change := range p.Status.Changes {
		out.Status.Changes[i].RequiredBy = slices.Clone(change.RequiredBy)
		out.Status.Changes[i].Objects = slices.Clone(change.Objects)
		out.Status.Changes[i].Removed = slices.Clone(change.Removed)
		out.Status.Changes[i].Permissions = clonePermissions(change.Permissions)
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

func clonePermissions(permissions []Permission) []Permission {
	out := slices.Clone(permissions)
	for i, p := range permissions {
		out[i].Roles, out[i].Rules = slices.Clone(p.Roles), slices.Clone(p.Rules)
		for j := range p.Rules {
			p.Rules[j].DeepCopyInto(&out[i].Rules[j])
		}
	}
	return out
}

// DeepCopyObject implements runtime.Object.
func (in *Install) DeepCopyObject() runtime.Object {
	if in == nil {
		return nil
	}
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	s := &out.Status
	s.CSVs, s.Targets, s.Revisions, s.Rejected = slices.Clone(s.CSVs), slices.Clone(s.Targets), slices.Clone(s.Revisions), slices.Clone(s.Rejected)
	s.Requires, s.RequiredBy, s.Parts = slices.Clone(s.Requires), slices.Clone(s.RequiredBy), slices.Clone(s.Parts)
	return &out
}
