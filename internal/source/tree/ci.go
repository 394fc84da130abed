package tree

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// ciConfig is the part of a ci.yaml that bears on the graph.
type ciConfig struct {
	UpdateGraph string `yaml:"updateGraph"`
	FBC         struct {
		Enabled *bool `yaml:"enabled"`
		Mapping []struct {
			Template string   `yaml:"template_name"`
			Catalogs []string `yaml:"catalog_names"`
		} `yaml:"catalog_mapping"`
	} `yaml:"fbc"`
}

// graph builds the channels in the way that the package asks for. Where that
// cannot be told it fails, because a guessed edge is an upgrade that nobody meant.
func (o *operator) graph() (*graph, *finding.Finding) {
	file := path.Join(o.dir, ciFile)
	ci, fault := readSettings[ciConfig](o.fsys, file)
	if fault != nil {
		return nil, fault
	}
	if template := o.templateName(ci); template != "" {
		return o.templateGraph(template)
	}
	switch strings.TrimSuffix(ci.UpdateGraph, "-mode") {
	case "replaces":
		return o.annotatedGraph(o.byReplaces), nil
	case "semver":
		return o.annotatedGraph(bySemver), nil
	case "semver-skippatch":
		return o.annotatedGraph(bySkipPatch), nil
	case "":
		// The community repositories differ in their default. Bundles that
		// declare no edge can only mean the order of their versions.
		if slices.ContainsFunc(o.bundles, func(r *record) bool { return r.Edge.Replaces != "" || len(r.Edge.Skips) > 0 }) {
			return o.annotatedGraph(o.byReplaces), nil
		}
		return o.annotatedGraph(bySemver), nil
	}
	return nil, finding.New(finding.BundleGraphInvalid, file, "updateGraph is %q", ci.UpdateGraph).
		WithRemedy("set it to replaces-mode, semver-mode or semver-skippatch")
}

// templateName picks the template for the newest platform version, or is empty
// for a package that uses none.
func (o *operator) templateName(ci *ciConfig) string {
	if enabled := ci.FBC.Enabled; enabled != nil && !*enabled || enabled == nil && ci.UpdateGraph != "" {
		return ""
	}
	var template, newest string
	for _, m := range ci.FBC.Mapping {
		for _, catalog := range m.Catalogs {
			if template == "" || compareNumbered(catalog, newest) > 0 {
				template, newest = m.Template, catalog
			}
		}
	}
	if template != "" {
		return template
	}
	entries, _ := fs.ReadDir(o.fsys, path.Join(o.dir, templatesDir)) // Most packages have none.
	for _, entry := range entries {
		if !bundle.Ignored(entry.Name()) && compareNumbered(entry.Name(), template) > 0 {
			template = entry.Name()
		}
	}
	return template
}

var digits = regexp.MustCompile(`\d+`)

// compareNumbered puts v4.9 before v4.10.
func compareNumbered(a, b string) int {
	return cmp.Or(slices.CompareFunc(digits.FindAllString(a, -1), digits.FindAllString(b, -1), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	}), cmp.Compare(a, b))
}

// readSettings returns the zero T for a file that is missing or empty.
func readSettings[T any](fsys fs.FS, file string) (*T, *finding.Finding) {
	data, err := bundle.ReadFile(fsys, file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, bundle.Unreadable(file, err)
	}
	docs, err := manifest.Settings[T](data)
	switch {
	case err != nil:
		return nil, finding.New(finding.BundleGraphInvalid, file, "%v", err)
	case len(docs) > 1:
		return nil, finding.New(finding.BundleGraphInvalid, file, "has %d documents, and may have one", len(docs))
	case len(docs) == 0:
		return new(T), nil
	}
	return docs[0], nil
}
