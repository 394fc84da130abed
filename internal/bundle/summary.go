package bundle

import (
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// Summary is what a catalog needs to know of a bundle.
type Summary struct {
	CSV *v1alpha1.ClusterServiceVersion
	// CSVFile and AnnotationsFile are for messages.
	CSVFile, AnnotationsFile string
	Package                  string
	// Channels and DefaultChannel may be empty.
	Channels       []string
	DefaultChannel string
	// SkipRange is the CSV's annotation, if that parses.
	SkipRange string
	// Properties are those of Bundle.Properties and those of metadata/.
	Properties []catalog.Property
	Warnings   []*finding.Finding
}

// Summary parses the bundle, but for the schemas of its large CRDs. The error
// is a finding.
func (f *Files) Summary() (*Summary, error) {
	parts, err := assemble(path.Join(f.dir, ManifestsDir), f.manifests, parseWithoutSchemas)
	if err != nil || parts.repeated {
		// Only whole files give true line numbers, and tell if two objects differ.
		return f.fullSummary()
	}
	return f.summarize(parts)
}

func (f *Files) fullSummary() (*Summary, error) {
	parts, err := assemble(path.Join(f.dir, ManifestsDir), f.manifests, parseObjects)
	if err != nil {
		return nil, err
	}
	return f.summarize(parts)
}

func (f *Files) summarize(parts *assembly) (*Summary, error) {
	meta, err := f.parseMetadata()
	if err != nil {
		return nil, err
	}
	s := &Summary{
		CSV:             parts.CSV,
		CSVFile:         parts.csv.File,
		AnnotationsFile: meta.annotationsFile,
		Package:         meta.annotations[packageAnnotation],
		Channels:        meta.channels(),
		DefaultChannel:  meta.annotations[defaultAnnotation],
		Warnings:        parts.warnings,
	}
	saved := savedSpec(parts.csv)
	if saved.Version == nil {
		return nil, finding.New(finding.BundleManifestInvalid, s.CSVFile, "has no spec.version")
	}
	s.readSkipRange(saved)
	for _, dir := range f.nested {
		s.warn(finding.New(finding.BundlePartIgnored, dir, "a directory is not read here").WithRemedy("move its files up"))
	}
	if s.Properties, err = parts.properties(s.Package, s.CSVFile, meta.declared); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Summary) readSkipRange(saved rawSpec) {
	written := strings.TrimSpace(s.CSV.Annotations[v1alpha1.SkipRangeAnnotationKey])
	if written == "" {
		if saved.SkipRange != nil || saved.OLMSkipRange != nil {
			s.warn(finding.New(finding.BundlePartIgnored, s.CSVFile, "a skipRange under spec has no effect").
				WithRemedy("move it to the annotation %s", v1alpha1.SkipRangeAnnotationKey))
		}
		return
	}
	if _, err := catalog.ParseRange(written); err != nil {
		s.warn(finding.New(finding.CatalogSkipRangeInvalid, s.CSVFile, "the skipRange %q does not parse, so it has no effect", written).
			WithRemedy(`write whole versions without a "v", as in ">=1.2.0 <1.5.0"`))
		return
	}
	s.SkipRange = written
}

func (s *Summary) warn(f *finding.Finding) { s.Warnings = append(s.Warnings, f.AsWarning()) }

// Names returns the package and the CSV's name of a bundle that has no Summary,
// as far as they can be read.
func (f *Files) Names() (pkg, name string) {
	meta := metadata{annotations: map[string]string{}}
	for _, file := range f.metadata {
		_ = meta.addAnnotations(file) // Summary has told of the fault.
	}
	for _, file := range f.manifests {
		objects, _ := parseWithoutSchemas(file)
		if i := slices.IndexFunc(objects, func(m Manifest) bool { return m.GVK == csvKind }); i >= 0 {
			return meta.annotations[packageAnnotation], objects[i].Name
		}
	}
	return meta.annotations[packageAnnotation], ""
}
