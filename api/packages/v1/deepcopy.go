package v1

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopyObject implements runtime.Object.
func (m *PackageManifest) DeepCopyObject() runtime.Object { return m.DeepCopy() }

// DeepCopy returns a copy that shares nothing with m.
func (m *PackageManifest) DeepCopy() *PackageManifest {
	if m == nil {
		return nil
	}
	out := *m
	m.DeepCopyInto(&out.ObjectMeta)
	out.Status.Deprecation = m.Status.Deprecation.clone()
	out.Status.Channels = slices.Clone(m.Status.Channels)
	for i, channel := range m.Status.Channels {
		out.Status.Channels[i] = channel.clone()
	}
	return &out
}

// DeepCopyObject implements runtime.Object.
func (l *PackageManifestList) DeepCopyObject() runtime.Object {
	out := *l
	l.DeepCopyInto(&out.ListMeta)
	out.Items = slices.Clone(l.Items)
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return &out
}

func (c PackageChannel) clone() PackageChannel {
	c.CurrentCSVDesc = c.CurrentCSVDesc.clone()
	c.Deprecation = c.Deprecation.clone()
	c.Entries = slices.Clone(c.Entries)
	for i, entry := range c.Entries {
		c.Entries[i].Deprecation = entry.Deprecation.clone()
	}
	return c
}

func (d CSVDescription) clone() CSVDescription {
	d.Annotations = maps.Clone(d.Annotations)
	d.Keywords = slices.Clone(d.Keywords)
	d.Links = slices.Clone(d.Links)
	d.Maintainers = slices.Clone(d.Maintainers)
	d.InstallModes = slices.Clone(d.InstallModes)
	d.CustomResourceDefinitions = d.CustomResourceDefinitions.clone()
	d.APIServiceDefinitions = d.APIServiceDefinitions.clone()
	d.NativeAPIs = slices.Clone(d.NativeAPIs)
	d.RelatedImages = slices.Clone(d.RelatedImages)
	return d
}

func (a APIs) clone() APIs {
	return APIs{Owned: slices.Clone(a.Owned), Required: slices.Clone(a.Required)}
}

func (d *Deprecation) clone() *Deprecation {
	if d == nil {
		return nil
	}
	return new(*d)
}
