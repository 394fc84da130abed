package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/davit/davit/internal/finding"
)

// FromDocuments makes a bundle of its objects, each in JSON or YAML. Origin
// stands for their file in messages. The error is a finding.
func FromDocuments(origin string, docs []json.RawMessage) (*Bundle, error) {
	files := make([]file, len(docs))
	for i, doc := range docs {
		files[i] = file{origin, doc}
	}
	parts, err := assemble(origin, files, parseObjects)
	if err != nil {
		return nil, err
	}
	return &parts.Bundle, nil
}

// Bundle parses the manifests. The error is a finding.
func (f *Files) Bundle() (*Bundle, error) {
	parts, err := assemble(path.Join(f.dir, ManifestsDir), f.manifests, parseObjects)
	if err != nil {
		return nil, err
	}
	return &parts.Bundle, nil
}

// assembly is a bundle, and what was learnt on the way to it.
type assembly struct {
	Bundle
	// csv is the CSV as it was saved.
	csv Manifest
	// repeated is set if an object was there more than once.
	repeated bool
	warnings []*finding.Finding
}

type identity struct {
	schema.GroupKind
	name string
}

func assemble(origin string, files []file, parse func(file) ([]Manifest, error)) (*assembly, error) {
	parts := &assembly{}
	objects := map[identity]Manifest{}
	size := 0
	for _, file := range files {
		parsed, err := parse(file)
		if err != nil {
			return nil, err
		}
		for _, m := range parsed {
			if size += len(m.JSON); size > MaxSize {
				return nil, tooLarge(origin)
			}
			if err := parts.add(objects, m); err != nil {
				return nil, err
			}
		}
	}
	if parts.csv.JSON == nil {
		return nil, finding.New(finding.BundleIncomplete, origin, "has no ClusterServiceVersion")
	}
	var err error
	if parts.CSV, err = decodeCSV(parts.csv); err != nil {
		return nil, err
	}
	// By identity and not by file, so that the order is the same in any format.
	parts.Manifests = slices.SortedFunc(maps.Values(objects), func(a, b Manifest) int {
		return cmp.Or(cmp.Compare(a.GVK.Kind, b.GVK.Kind), cmp.Compare(a.GVK.Group, b.GVK.Group), cmp.Compare(a.Name, b.Name))
	})
	return parts, parts.checkOwned()
}

func (a *assembly) add(objects map[identity]Manifest, m Manifest) error {
	if m.GVK == csvKind {
		if a.csv.JSON != nil && !bytes.Equal(a.csv.JSON, m.JSON) {
			return finding.New(finding.BundleAmbiguous, m.File, "ClusterServiceVersion %s is the second, after %s in %s", m.Name, a.csv.Name, a.csv.File).
				WithRemedy("keep one ClusterServiceVersion in a bundle")
		}
		a.csv = m
		return nil
	}
	id := identity{m.GVK.GroupKind(), m.Name}
	first, seen := objects[id]
	a.repeated = a.repeated || seen
	switch {
	case !seen || version.CompareKubeAwareVersionStrings(m.GVK.Version, first.GVK.Version) > 0:
		// A generator that moves on to v1 leaves its v1beta1 file behind.
		objects[id] = m
	case m.GVK == first.GVK && !bytes.Equal(m.JSON, first.JSON):
		// The later wins, as if both were applied.
		objects[id] = m
		a.warnings = append(a.warnings, finding.New(finding.BundlePartIgnored, first.File,
			"%s %s is ignored, because %s has it again with other content", m.GVK.Kind, m.Name, m.File).
			WithRemedy("keep one of the two").AsWarning())
	}
	return nil
}

// checkOwned refuses a CSV that could never leave Pending.
func (a *assembly) checkOwned() error {
	crds, err := a.crds()
	if err != nil {
		return err
	}
	for _, owned := range a.CSV.Spec.CustomResourceDefinitions.Owned {
		crd, shipped := crds[owned.Name]
		if !shipped {
			return finding.New(finding.BundleIncomplete, a.csv.File, "owns the CRD %s, which the bundle does not ship", owned.Name).
				WithRemedy("add the CRD to the bundle, or list it as required")
		}
		if versions := crd.versions(); !slices.Contains(versions, owned.Version) {
			return finding.New(finding.BundleIncomplete, a.csv.File, "owns version %q of the CRD %s, which has only %s",
				owned.Version, owned.Name, finding.List(versions))
		}
	}
	return nil
}
