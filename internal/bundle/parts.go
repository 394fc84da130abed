package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// ParseObjects reads the objects of one file, as leniently as in a bundle.
// Origin stands for the file in messages. The error is a finding.
func ParseObjects(origin string, data []byte) ([]Manifest, error) {
	return parseObjects(file{origin, data})
}

// ParseDeclared reads the dependencies and properties of a file that has them
// in the form of metadata/. Dependencies come as the properties that demand
// them. The error is a finding.
func ParseDeclared(origin string, data []byte) ([]catalog.Property, error) {
	m := &metadata{annotations: map[string]string{}}
	if err := m.add(file{origin, data}); err != nil {
		return nil, finding.New(finding.BundleMetadataInvalid, origin, "%v", err)
	}
	return m.declared, nil
}

// Metadata is what a bundle says in metadata/.
type Metadata struct {
	Package        string
	Channels       []string
	DefaultChannel string
	// Annotations are all of them, those behind the fields above included.
	Annotations map[string]string
	// Declared are properties, and dependencies as ParseDeclared gives them.
	Declared []catalog.Property
}

// Metadata parses metadata/. The error is a finding.
func (f *Files) Metadata() (Metadata, error) {
	m, err := f.parseMetadata()
	if err != nil {
		return Metadata{}, err
	}
	return Metadata{
		Package: m.annotations[packageAnnotation], Channels: m.channels(), DefaultChannel: m.annotations[defaultAnnotation],
		Annotations: m.annotations, Declared: m.declared,
	}, nil
}

// Written returns the content of annotations.yaml, in which the fields win over Annotations.
func (m Metadata) Written() map[string]string {
	out := map[string]string{}
	maps.Copy(out, m.Annotations)
	out[mediaTypeAnnotation] = "registry+v1"
	out[annotationPrefix+"manifests.v1"] = ManifestsDir + "/"
	out[annotationPrefix+"metadata.v1"] = MetadataDir + "/"
	out[packageAnnotation] = m.Package
	out[channelsAnnotation] = strings.Join(m.Channels, ",")
	out[defaultAnnotation] = m.DefaultChannel
	if m.DefaultChannel == "" {
		delete(out, defaultAnnotation)
	}
	return out
}

// Others returns the sorted keys of the annotations that are not about the bundle's format, package or channels.
func (m Metadata) Others() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.Annotations)), func(key string) bool { return strings.HasPrefix(key, annotationPrefix) })
}
