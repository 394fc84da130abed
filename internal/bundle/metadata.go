package bundle

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

const (
	annotationPrefix    = "operators.operatorframework.io.bundle."
	mediaTypeAnnotation = annotationPrefix + "mediatype.v1"
	packageAnnotation   = annotationPrefix + "package.v1"
	channelsAnnotation  = annotationPrefix + "channels.v1"
	defaultAnnotation   = annotationPrefix + "channel.default.v1"
)

// metadata is what the files of metadata/ say together. Their names mean
// nothing: each part is recognised by its top-level key.
type metadata struct {
	annotations map[string]string
	// declared are properties, and dependencies in the form of properties.
	declared []catalog.Property
	// annotationsFile is where a missing annotation belongs.
	annotationsFile string
}

func (f *Files) parseMetadata() (*metadata, error) {
	m := &metadata{annotations: map[string]string{}, annotationsFile: path.Join(f.dir, MetadataDir, "annotations.yaml")}
	for _, file := range f.metadata {
		if err := m.add(file); err != nil {
			return nil, finding.New(finding.BundleMetadataInvalid, file.name, "%v", err)
		}
	}
	if mediaType := m.annotations[mediaTypeAnnotation]; mediaType != "" && mediaType != "registry+v1" {
		return nil, finding.New(finding.BundleMetadataInvalid, m.annotationsFile, "the bundle's format is %q, and only registry+v1 is supported", mediaType)
	}
	if m.annotations[packageAnnotation] == "" {
		return nil, finding.New(finding.BundleMetadataInvalid, m.annotationsFile, "the bundle names no package").
			WithRemedy("set the annotation %s", packageAnnotation)
	}
	return m, nil
}

// add fails on a file that does not parse, where opm passes over it: the bundle
// would be installed without the dependencies that the file may hold.
func (m *metadata) add(f file) error {
	docs, err := manifest.Documents(f.data)
	if err != nil {
		return err
	}
	for _, doc := range docs {
		var lists struct {
			Dependencies json.RawMessage `json:"dependencies"`
			Properties   json.RawMessage `json:"properties"`
			Annotations  json.RawMessage `json:"annotations"`
		}
		if err := json.Unmarshal(doc, &lists); err != nil {
			return fmt.Errorf("needs the key annotations, dependencies or properties at the top: %s", explain(err))
		}
		if lists.Dependencies == nil && lists.Properties == nil && lists.Annotations == nil &&
			strings.HasPrefix(path.Base(f.name), "dependenc") && string(doc) != "{}" {
			return fmt.Errorf("lacks the key %q at the top", "dependencies")
		}
		if err := m.addList("dependencies", lists.Dependencies, toRequirement); err != nil {
			return err
		}
		if err := m.addList("properties", lists.Properties, checkProperty); err != nil {
			return err
		}
	}
	return m.addAnnotations(f)
}

func (m *metadata) addList(key string, list json.RawMessage, convert func(catalog.Property) (catalog.Property, error)) error {
	if list == nil {
		return nil
	}
	properties, err := decodeList(list, convert)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	m.declared = append(m.declared, properties...)
	return nil
}

func (m *metadata) addAnnotations(f file) error {
	docs, err := manifest.Settings[struct {
		Annotations map[string]string `yaml:"annotations"`
	}](f.data)
	if err != nil {
		return fmt.Errorf("annotations: %w", err)
	}
	for _, doc := range docs {
		for _, key := range slices.Sorted(maps.Keys(doc.Annotations)) {
			value := strings.TrimSpace(doc.Annotations[key])
			if earlier, set := m.annotations[key]; set && earlier != value && strings.HasPrefix(key, annotationPrefix) {
				return fmt.Errorf("sets %s to %q, and %s to %q", key, value, m.annotationsFile, earlier)
			}
			m.annotations[key] = value
		}
		if len(doc.Annotations) > 0 {
			m.annotationsFile = f.name
		}
	}
	return nil
}

// channels returns each named channel once, in the order written.
func (m *metadata) channels() []string {
	var names []string
	seen := map[string]bool{"": true}
	for name := range strings.SplitSeq(m.annotations[channelsAnnotation], ",") {
		if name = strings.TrimSpace(name); !seen[name] {
			seen[name] = true
			names = append(names, name)
		}
	}
	return names
}
