package v1alpha1

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopyObject implements runtime.Object.
func (a *Addon) DeepCopyObject() runtime.Object { return a.DeepCopy() }

// DeepCopy returns a copy that shares nothing with a.
func (a *Addon) DeepCopy() *Addon {
	if a == nil {
		return nil
	}
	out := new(Addon)
	a.DeepCopyInto(out)
	return out
}

// DeepCopyInto makes out such a copy.
func (a *Addon) DeepCopyInto(out *Addon) {
	*out = *a
	a.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.DependsOn = slices.Clone(a.Spec.DependsOn)
	s := &out.Status
	s.Conditions, s.Objects, s.Refused, s.History = slices.Clone(s.Conditions), slices.Clone(s.Objects), slices.Clone(s.Refused), slices.Clone(s.History)
}

// DeepCopyObject implements runtime.Object.
func (l *AddonList) DeepCopyObject() runtime.Object {
	if l == nil {
		return nil
	}
	out := &AddonList{TypeMeta: l.TypeMeta, Items: slices.Clone(l.Items)}
	l.DeepCopyInto(&out.ListMeta)
	for i := range l.Items {
		l.Items[i].DeepCopyInto(&out.Items[i])
	}
	return out
}
