package lint

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// subject is a bundle under examination.
type subject struct {
	Options
	files *bundle.Files
	// bundle has each object that parses, even one that is there twice.
	bundle bundle.Bundle
	// csv is the place of bundle.CSV, and saved its fields as they are written.
	csv   place
	saved map[string]any
	// places has one for each of bundle.Manifests.
	places map[*bundle.Manifest]place
	// unparsed is set if a manifest could not be read, so that nothing can be called missing.
	unparsed bool
	crds     []crd
	meta     metadata

	report Report
}

// place is a field of the nth object of a file.
type place struct {
	file    string
	outline *manifest.Outline
	n       int
	path    string
}

// at goes down to a field, which may start with an index.
func (p place) at(format string, args ...any) place {
	field := fmt.Sprintf(format, args...)
	if p.path != "" && field != "" && field[0] != '[' {
		p.path += "."
	}
	p.path += field
	return p
}

// placeOf takes nil for the CSV.
func (s *subject) placeOf(m *bundle.Manifest) place {
	if m == nil {
		return s.csv
	}
	return s.places[m]
}

func (s *subject) add(p place, f *finding.Finding) *finding.Finding {
	f.Object = p.file
	problem := Problem{Finding: f}
	if p.outline != nil && *s.report.tally(f) < MaxProblems {
		problem.Line = p.outline.Line(p.n, p.path)
	}
	s.report.Add(problem)
	return f
}

// fail reports an error, and returns it for a remedy.
func (s *subject) fail(p place, code finding.Code, format string, args ...any) remedy {
	return remedy{s.add(p, finding.New(code, "", format, args...))}
}

// warn is fail for a warning.
func (s *subject) warn(p place, code finding.Code, format string, args ...any) remedy {
	return remedy{s.add(p, finding.New(code, "", format, args...).AsWarning())}
}

type remedy struct{ f *finding.Finding }

func (r remedy) next(format string, args ...any) { r.f.WithRemedy(format, args...) }

// The parsers tell the line of a syntax error only in its text.
var lineInText = regexp.MustCompile(`line (\d+): `)

// failed reports an error of a loader, which names its file.
func (s *subject) failed(err error) {
	p := Problem{Finding: finding.From(err, finding.BundleUnreadable, "")}
	if at := lineInText.FindStringSubmatchIndex(p.Message); at != nil {
		p.Line, _ = strconv.Atoi(p.Message[at[2]:at[3]]) // One too large for an int is no line.
		p.Message = p.Message[:at[0]] + p.Message[at[1]:]
	}
	s.report.Add(p)
}

func (s *subject) readFiles(fsys fs.FS) bool {
	if _, err := fs.Stat(fsys, bundle.ManifestsDir); errors.Is(err, fs.ErrNotExist) {
		s.fail(place{file: "."}, finding.BundleIncomplete, "there is no directory %s", bundle.ManifestsDir).
			next("pass the directory that holds %s/ and %s/", bundle.ManifestsDir, bundle.MetadataDir)
		return false
	}
	var err error
	if s.files, err = bundle.ReadFiles(fsys, "."); err != nil {
		s.failed(err)
		return false
	}
	for _, dir := range s.files.Nested() {
		s.warn(place{file: dir}, finding.BundlePartIgnored, "a directory is not read here").next("move its files up")
	}
	s.strayDependencies(fsys)
	return true
}

// outline also reports the file's repeated keys.
func (s *subject) outline(file string, data []byte) *manifest.Outline {
	o := manifest.NewOutline(data)
	for _, r := range o.Repeats() {
		f := finding.New(finding.KeyRepeated, file, "the key %.100q comes again on line %d, so this value is lost", r.Key, r.Kept)
		s.report.Add(Problem{f.WithRemedy("keep one of the two").AsWarning(), r.Lost})
	}
	return o
}

// readManifests returns whether there is a CSV to look at.
func (s *subject) readManifests() bool {
	var places []place
	var csv bundle.Manifest
	size := 0
	for file, data := range s.files.ManifestFiles() {
		if s.misplacedDependencies(file, data) {
			continue
		}
		objects, err := bundle.ParseObjects(file, data)
		if err != nil {
			s.failed(err)
			s.unparsed = true
			continue
		}
		outline := s.outline(file, data)
		for n, m := range objects {
			// Aliases can make the objects much larger than their files.
			if size += len(m.JSON); size > bundle.MaxSize {
				s.fail(place{file: bundle.ManifestsDir}, finding.BundleUnreadable, "the bundle is larger than the limit of %d MiB", bundle.MaxSize>>20)
				return false
			}
			switch at := (place{file: file, outline: outline, n: n}); {
			case m.GVK.Kind != v1alpha1.ClusterServiceVersionKind:
				s.bundle.Manifests, places = append(s.bundle.Manifests, m), append(places, at)
			case csv.JSON == nil:
				csv, s.csv = m, at
			default:
				s.fail(at, finding.BundleAmbiguous, "ClusterServiceVersion %s is the second, after %s in %s", m.Name, csv.Name, csv.File).
					next("keep one ClusterServiceVersion in a bundle")
			}
		}
		s.checkSaved(place{file: file, outline: outline}, data, objects)
	}
	s.places = make(map[*bundle.Manifest]place, len(places))
	for i, at := range places {
		s.places[&s.bundle.Manifests[i]] = at
	}
	s.repeatedObjects()
	s.readCRDs()
	return s.readCSV(csv)
}

// checkSaved tells of what the loader repairs in a file, and OLM does not.
func (s *subject) checkSaved(file place, data []byte, objects []bundle.Manifest) {
	if len(objects) > 1 {
		file.n = 1
		s.warn(file, finding.RefusedByOLM, "the file has %d objects, and OLM reads only the first", len(objects)).next("give each object a file of its own")
	}
	if !repairable(objects) {
		return
	}
	values, _ := manifest.Values(data) // It has been parsed before.
	for n, value := range values {
		fields, _ := value.(map[string]any)
		m, written := objects[n], fields["apiVersion"]
		if m.GVK.Kind == v1alpha1.ClusterServiceVersionKind && s.saved == nil {
			s.saved = fields
		}
		switch file.n = n; {
		case written == m.GVK.GroupVersion().String():
		case m.GVK.Kind != v1alpha1.ClusterServiceVersionKind:
			s.warn(file, finding.InvalidManifest, "%s %s has no apiVersion", m.GVK.Kind, m.Name).next("set it to %s", m.GVK.GroupVersion())
		case written == nil && hasKeyInAnyCase(fields, "apiVersion"): // The rule for unknown fields tells of it.
		case written == nil || written == "":
			s.fail(file, finding.RefusedByOLM, "%s %s has no apiVersion", m.GVK.Kind, m.Name).next("set it to %s", m.GVK.GroupVersion())
		default:
			s.warn(file.at("apiVersion"), finding.CSVFieldInvalid, "the apiVersion of a %s is %s, not %.100v", m.GVK.Kind, m.GVK.GroupVersion(), written)
		}
	}
}

func hasKeyInAnyCase(fields map[string]any, want string) bool {
	for key, value := range fields {
		if value != nil && strings.EqualFold(key, want) {
			return true
		}
	}
	return false
}

// repairable saves a second parse of CRDs, which are most of a bundle.
func repairable(objects []bundle.Manifest) bool {
	for _, m := range objects {
		if m.GVK.GroupKind() != crdKind {
			return true
		}
	}
	return false
}

func (s *subject) repeatedObjects() {
	type identity struct {
		schema.GroupKind
		name string
	}
	first := map[identity]*bundle.Manifest{}
	for i := range s.bundle.Manifests {
		m := &s.bundle.Manifests[i]
		id := identity{m.GVK.GroupKind(), m.Name}
		earlier := first[id]
		if earlier == nil {
			first[id] = m
			continue
		}
		report, content := s.warn, "other"
		if id.GroupKind == crdKind {
			report = s.fail
		}
		if bytes.Equal(m.JSON, earlier.JSON) {
			content = "the same"
		}
		report(s.places[m], finding.BundleAmbiguous, "%s %s is also in %s, with %s content", m.GVK.Kind, m.Name, earlier.File, content).next("keep one of the two")
	}
}

func (s *subject) readCSV(m bundle.Manifest) bool {
	if m.JSON == nil {
		if !s.unparsed {
			s.fail(place{file: bundle.ManifestsDir}, finding.BundleIncomplete, "there is no ClusterServiceVersion")
		}
		return false
	}
	var err error
	if s.bundle.CSV, err = bundle.DecodeCSV(m.File, m.JSON); err != nil {
		s.add(s.csv.at("%s", undecodable(m.JSON, csvType)), finding.From(err, finding.BundleManifestInvalid, ""))
	}
	return err == nil
}

// askLoader makes sure that nothing passes which a catalog would drop.
func (s *subject) askLoader() {
	if s.report.Errors > 0 {
		return
	}
	if _, err := s.files.Summary(); err != nil {
		s.failed(err)
	}
}
