package compose

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// maxEntries bounds the walk of a directory, which may be a whole repository by mistake.
const maxEntries = 100_000

// Source is one operator as it was given: manifests, a CSV, or both.
type Source struct {
	// Name is that of a component, and Origin where it comes from.
	Name, Origin string
	Settings     Settings
	// Values are those of the flags that reach into the operator's container, by flag.
	Values map[string]string
	// Image is the one that the source was read from, if any.
	Image string
	// Split marks a CSV that was parted from its CRDs, whose lack only warns.
	Split bool

	base       *v1alpha1.ClusterServiceVersion
	baseOrigin string
	objects    []bundle.Manifest
	metadata   bundle.Metadata
	scorecard  map[string][]byte
	warnings   []*finding.Finding
	size       int
}

func (s *Source) label() string {
	if s.Name == "" {
		return s.Origin
	}
	return "component " + s.Name
}

// Empty reports whether nothing was read into s.
func (s *Source) Empty() bool { return s.base == nil && len(s.objects) == 0 }

// Package returns the package that s says it is, or nothing.
func (s *Source) Package() string {
	switch {
	case s.Settings.Package != "":
		return s.Settings.Package
	case s.metadata.Package != "":
		return s.metadata.Package
	case s.base != nil:
		name, _, _ := strings.Cut(s.base.Name, ".")
		return name
	}
	return ""
}

// AddStream adds the objects of one file. A CSV among them is the base. Errors
// are findings, here and in the other methods.
func (s *Source) AddStream(origin string, data []byte) error {
	objects, err := bundle.ParseObjects(origin, data)
	if err != nil {
		return err
	}
	if err := manifest.CheckSeparated(data); err != nil {
		s.warnings = append(s.warnings, finding.New(finding.ComponentPartLeftOut, origin, "only the later value is kept: %v", err).AsWarning())
	}
	for _, m := range objects {
		if s.size += len(m.JSON); s.size > bundle.MaxSize {
			return invalid(origin, "takes the manifests past a bundle's limit of %d MiB", bundle.MaxSize>>20)
		}
		if m.GVK.Kind != v1alpha1.ClusterServiceVersionKind {
			s.objects = append(s.objects, m)
			continue
		}
		csv, err := bundle.DecodeCSV(origin, m.JSON)
		if err != nil {
			return err
		}
		if unknown, _ := decodeStrictly(m.JSON, &v1alpha1.ClusterServiceVersion{}); len(unknown) > 0 {
			s.warnings = append(s.warnings, finding.New(finding.ComponentPartLeftOut, origin, "a CSV has no %s", finding.List(unknown)).AsWarning())
		}
		if err := s.setBase(origin, csv); err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) setBase(origin string, csv *v1alpha1.ClusterServiceVersion) error {
	if s.base != nil && !same(s.base, csv) {
		return invalid(origin, "has the CSV %s, and %s has the CSV %s", csv.Name, s.baseOrigin, s.base.Name).
			WithRemedy("give one as the base, or join them with `davit csv merge`")
	}
	s.base, s.baseOrigin = csv, origin
	return nil
}

// AddDir adds a bundle, or what a SettingsFile lists, or else all manifests
// below the root of fsys. Origin names that root in messages.
func (s *Source) AddDir(fsys fs.FS, origin string) error {
	settings, err := ReadSettings(fsys, origin)
	switch {
	case err != nil:
		return err
	case settings != nil:
		s.Settings = *settings
		return s.AddListed(fsys, origin)
	case IsBundle(fsys):
		return s.addBundle(fsys, origin)
	}
	return s.addTree(fsys, origin, ".")
}

// ReadSettings returns the SettingsFile at the root of fsys, or nil if there is none.
func ReadSettings(fsys fs.FS, origin string) (*Settings, error) {
	name := path.Join(origin, SettingsFile)
	data, err := bundle.ReadFile(fsys, SettingsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, bundle.Unreadable(name, err)
	}
	return ParseSettings(name, data)
}

// AddListed adds the manifests and the base that the settings name, from the directory of their file.
func (s *Source) AddListed(fsys fs.FS, origin string) error {
	names := s.Settings.Manifests
	if len(names) == 0 {
		names = []string{bundle.ManifestsDir}
	}
	for _, name := range names {
		if err := s.addTree(fsys, origin, path.Clean(name)); err != nil {
			return err
		}
	}
	return s.AddListedBase(fsys, origin)
}

// AddListedBase is AddListed for manifests that come from elsewhere.
func (s *Source) AddListedBase(fsys fs.FS, origin string) error {
	if s.Settings.Base == "" {
		return nil
	}
	return s.addTree(fsys, origin, path.Clean(s.Settings.Base))
}

// IsBundle reports whether the root of fsys has both directories of a bundle.
func IsBundle(fsys fs.FS) bool {
	return !slices.ContainsFunc([]string{bundle.ManifestsDir, bundle.MetadataDir}, func(dir string) bool {
		info, err := fs.Stat(fsys, dir)
		return err != nil || !info.IsDir()
	})
}

func (s *Source) addBundle(fsys fs.FS, origin string) error {
	unreadable := func(err error) error {
		return invalid(origin, "the bundle cannot be read").Because(finding.From(err, finding.BundleUnreadable, ""))
	}
	files, err := bundle.ReadFiles(fsys, ".")
	if err != nil {
		return unreadable(err)
	}
	summary, err := files.Summary()
	if err != nil {
		return unreadable(err)
	}
	b, err := files.Bundle()
	if err != nil {
		return unreadable(err)
	}
	if s.metadata, err = files.Metadata(); err != nil {
		return unreadable(err)
	}
	for _, warning := range summary.Warnings {
		warning.Object = path.Join(origin, warning.Object)
		s.warnings = append(s.warnings, warning)
	}
	for _, m := range b.Manifests {
		m.File = path.Join(origin, m.File)
		s.objects = append(s.objects, m)
	}
	if err := s.addScorecard(fsys, origin); err != nil {
		return err
	}
	return s.setBase(origin, b.CSV)
}

// unrendered maps the files that mark a directory as another tool's input to that tool.
var unrendered = map[string]string{
	"kustomization.yaml": "kubectl kustomize", "kustomization.yml": "kubectl kustomize", "Kustomization": "kubectl kustomize",
	"Chart.yaml": "helm template --include-crds",
}

// addTree adds a file, or the YAML and JSON files below a directory.
func (s *Source) addTree(fsys fs.FS, origin, top string) error {
	entries := 0
	return fs.WalkDir(fsys, top, func(name string, entry fs.DirEntry, err error) error {
		full, base := path.Join(origin, name), path.Base(name)
		switch entries++; {
		case err != nil:
			return bundle.Unreadable(full, err)
		case entries > maxEntries:
			return invalid(path.Join(origin, top), "has more than the limit of %d files", maxEntries)
		case name != top && bundle.Ignored(base) && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir():
			return nil
		case name == top:
		case unrendered[base] != "":
			return invalid(path.Dir(full), "has a %s, so its files are not the finished manifests", base).
				WithRemedy("pass the output of `%s`", unrendered[base])
		case entry.Type()&fs.ModeSymlink != 0 && isDir(fsys, name):
			s.warnings = append(s.warnings, finding.New(finding.ComponentPartLeftOut, full, "a link to a directory is not followed").AsWarning())
			return nil
		case bundle.Ignored(base), base == SettingsFile, !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(base))):
			return nil
		}
		data, err := bundle.ReadFile(fsys, name)
		if err != nil {
			return bundle.Unreadable(full, err)
		}
		return s.AddStream(full, data)
	})
}

func isDir(fsys fs.FS, name string) bool {
	info, err := fs.Stat(fsys, name)
	return err == nil && info.IsDir()
}

// ShareOutCRDs gives each source the CRDs of pool that its CSV owns and it does
// not ship. It names the objects that no source owns.
func ShareOutCRDs(pool *Source, sources []*Source) (unowned []string) {
	owned := map[string]bool{}
	for _, s := range sources {
		shipped := crdNames(s.objects)
		for _, m := range pool.objects {
			if s.base != nil && m.GVK.GroupKind() == crdKind && s.base.OwnsCRD(m.Name) {
				if owned[identify(m)] = true; !shipped[m.Name] {
					s.objects = append(s.objects, m)
				}
			}
		}
	}
	return names(slices.DeleteFunc(slices.Clone(pool.objects), func(m bundle.Manifest) bool { return owned[identify(m)] }))
}

func names(manifests []bundle.Manifest) []string {
	out := make([]string, len(manifests))
	for i, m := range manifests {
		out[i] = m.GVK.Kind + " " + m.Name
	}
	return out
}
