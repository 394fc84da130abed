package config

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/source/fbc"
)

// The schemas of templates.
const (
	SchemaBasic  = "olm.template.basic"
	SchemaSemver = "olm.semver"
)

// ReadDir reads a file-based catalog. What is broken becomes a Problem.
func ReadDir(ctx context.Context, dir string) (*Catalog, error) {
	var r reader
	return r.result(fbc.Walk(ctx, dir, r.canonical))
}

// ReadStream reads one file of a catalog, or of a template. Bundles that are
// stubs go into the Part without a name.
func ReadStream(name string, stream io.Reader) (*Catalog, error) {
	r := reader{stubs: true}
	return r.result(fbc.Split(name, stream, r.canonical))
}

// Skim is ReadDir for no more than an index needs. It hands the text of each
// package and bundle to keep, whose answer is the object's Location. keep is
// called from several goroutines.
func Skim(ctx context.Context, dir string, keep func(text []byte) (string, error)) (*Catalog, error) {
	r := reader{keep: keep}
	return r.result(fbc.Skim(ctx, dir, r.add))
}

// reader holds files apart, so that the order of their arrival plays no part.
type reader struct {
	keep  func([]byte) (string, error)
	stubs bool
	mu    sync.Mutex
	files map[string]*Catalog
}

func (r *reader) result(problems []catalog.Problem, err error) (*Catalog, error) {
	c := &Catalog{Problems: problems}
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		c.Merge(r.files[name])
	}
	return c, err
}

func (r *reader) file(name string) *Catalog {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files == nil {
		r.files = map[string]*Catalog{}
	}
	if r.files[name] == nil {
		r.files[name] = &Catalog{}
	}
	return r.files[name]
}

// canonical makes the same content give the same bytes, however it was saved.
func (r *reader) canonical(doc fbc.Document) error {
	if !doc.Canonical {
		return fbc.ErrNoSchema // It comes again in that form.
	}
	return r.add(doc)
}

func (r *reader) add(doc fbc.Document) error {
	// Most bytes are in bundles, whose fields include those that all objects share.
	var b declcfg.Bundle
	err := catalog.Decode(doc.JSON, &b)
	if b.Schema == "" {
		return fbc.ErrNoSchema
	}
	c, cfg := r.file(doc.File), &declcfg.DeclarativeConfig{}
	about := catalog.Problem{Package: b.Package}
	var code finding.Code
	switch b.Schema {
	case declcfg.SchemaBundle:
		about.Bundle, code = b.Name, finding.CatalogBundleInvalid
		cfg.Bundles = []declcfg.Bundle{b}
	case declcfg.SchemaPackage:
		about.Package, code = b.Name, finding.CatalogPackageInvalid
		cfg.Packages, err = decodeOne[declcfg.Package](doc.JSON)
	case declcfg.SchemaChannel:
		about.Channel, code = b.Name, finding.CatalogChannelInvalid
		cfg.Channels, err = decodeOne[declcfg.Channel](doc.JSON)
	case declcfg.SchemaDeprecation:
		code = finding.CatalogDeprecationInvalid
		cfg.Deprecations, err = decodeOne[declcfg.Deprecation](doc.JSON)
	default:
		if !r.stubs && (b.Schema == SchemaBasic || b.Schema == SchemaSemver) {
			c.Problems = append(c.Problems, catalog.Problem{Finding: finding.New(finding.CatalogTemplateUnexpanded, doc.File,
				"is a template, and is not expanded as part of a directory").WithRemedy("name the file itself").AsWarning()})
		}
		if r.keep == nil {
			c.Include(doc.File, &declcfg.DeclarativeConfig{Others: []declcfg.Meta{{Schema: b.Schema, Package: b.Package, Name: b.Name, Blob: doc.JSON}}})
		}
		return nil
	}
	if err == nil && about.Package == "" && (!r.stubs || !IsStub(b)) {
		err = errors.New("it names no package")
	}
	if err != nil {
		about.Finding = finding.New(code, doc.File, "the %s object %q cannot be read: %v", b.Schema, b.Name, err)
		c.Problems = append(c.Problems, about)
		return nil
	}
	c.Include(doc.File, cfg)
	return r.setAside(c.Part(about.Package), b.Schema, doc.Text)
}

// setAside moves the bulk of the object that was added last to keep.
func (r *reader) setAside(p *Part, schema string, text []byte) (err error) {
	switch {
	case r.keep == nil:
	case schema == declcfg.SchemaPackage:
		o := &p.Packages[len(p.Packages)-1]
		o.Value.Icon, o.Value.Description = nil, ""
		o.Location, err = r.keep(text)
	case schema == declcfg.SchemaBundle:
		o := &p.Bundles[len(p.Bundles)-1]
		o.Value.RelatedImages = nil
		for i, property := range o.Value.Properties {
			if isContent(property) {
				o.Value.Properties[i].Value = nil
			}
		}
		o.Location, err = r.keep(text)
	}
	return err
}

// IsStub reports whether b is an olm.bundle of a basic template, which only names an image.
func IsStub(b declcfg.Bundle) bool {
	return b.Schema == declcfg.SchemaBundle && b.Image != "" && b.Package == "" && len(b.Properties)+len(b.RelatedImages) == 0
}

func decodeOne[T any](doc json.RawMessage) ([]T, error) {
	one := make([]T, 1)
	return one, catalog.Decode(doc, &one[0])
}

// Parse reads the text that Skim has set aside.
func Parse[T declcfg.Package | declcfg.Bundle](text []byte) (T, error) {
	var value T
	docs, err := manifest.Documents(text)
	if err != nil {
		return value, err
	}
	if len(docs) != 1 {
		return value, errors.New("it is not one document")
	}
	err = catalog.Decode(docs[0], &value)
	return value, err
}
