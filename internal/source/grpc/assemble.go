package grpc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/spool"
)

// Assembler makes a catalog of the Registry API's messages, whether they come
// from a server or from the database behind one. A broken bundle or channel
// becomes a Problem, and an error ends the load.
type Assembler struct {
	*Budget
	// spool is nil where only the index is wanted.
	spool    *spool.Spool
	builder  catalog.Builder
	packages map[string]*draft
	// parsed counts manifests once for each package that shares them.
	parsed, maxParsed int64
}

// draft is what the messages have said of a package so far.
type draft struct {
	// bundles are true while they wait for a description.
	bundles  map[string]bool
	channels map[string][]catalog.Edge
}

// Budget bounds what one load holds in memory.
type Budget struct {
	origin      string
	held, limit int
}

// Hold counts bytes, and fails once they pass the limit.
func (b *Budget) Hold(bytes int) error {
	if b.held += bytes; b.held > b.limit {
		return finding.New(finding.CatalogLimitExceeded, b.origin, "its names, edges and properties pass the limit of %d MiB", b.limit>>20).
			WithRemedy("split the catalog")
	}
	return nil
}

// NewBudget returns one of the size that an Assembler has.
func NewBudget(origin string) *Budget { return &Budget{origin: origin, limit: defaultLimits.index} }

// NewAssembler returns one that puts manifests, descriptions and icons in content.
func NewAssembler(origin string, content *spool.Spool) *Assembler {
	return newAssembler(origin, content, defaultLimits)
}

func newAssembler(origin string, content *spool.Spool, bounds limits) *Assembler {
	a := &Assembler{Budget: &Budget{origin: origin, limit: bounds.index}, spool: content, maxParsed: bounds.content, packages: map[string]*draft{}}
	a.builder.From(origin)
	return a
}

// Report records a problem that the caller found.
func (a *Assembler) Report(p catalog.Problem) { a.builder.Report(p) }

// AddEntry takes a message of ListBundles. There is one for each channel that
// has the bundle, and all but the first count only for their edges.
func (a *Assembler) AddEntry(m *api.Bundle) error {
	if err := a.Hold(edgeWeight(m)); err != nil {
		return err
	}
	d := a.packages[m.PackageName]
	if d == nil {
		d = &draft{bundles: map[string]bool{}, channels: map[string][]catalog.Edge{}}
		a.packages[m.PackageName] = d
	}
	d.channels[m.ChannelName] = append(d.channels[m.ChannelName], catalog.Edge{
		Name: m.CsvName, Replaces: m.Replaces, SkipRange: m.SkipRange,
		Skips: slices.DeleteFunc(slices.Clone(m.Skips), func(name string) bool { return name == "" }),
	})
	if _, seen := d.bundles[m.CsvName]; seen {
		return nil
	}
	d.bundles[m.CsvName] = m.BundlePath != ""
	if err := a.Hold(bundleWeight(m)); err != nil {
		return err
	}
	if err := a.parse(m.CsvJson, m.Object); err != nil {
		return err
	}
	return a.addBundle(m)
}

func (a *Assembler) parse(csv string, objects []string) error {
	if a.spool == nil {
		return nil
	}
	a.parsed += int64(len(csv))
	for _, object := range objects {
		a.parsed += int64(len(object))
	}
	if a.parsed > a.maxParsed {
		return tooMuchContent(a.origin, a.maxParsed)
	}
	return nil
}

func tooMuchContent(origin string, limit int64) error {
	return finding.New(finding.CatalogLimitExceeded, origin, "its content passes the limit of %d MiB", limit>>20).
		WithRemedy("split the catalog, or publish its bundles as images")
}

func (a *Assembler) addBundle(m *api.Bundle) error {
	b, fault := bundleOf(m)
	var inline spool.Packed
	if fault == nil && a.spool != nil && b.Image == "" {
		inline, fault = packInline(m)
	}
	if fault != nil {
		a.Report(catalog.Problem{Package: m.PackageName, Bundle: m.CsvName, Finding: finding.New(
			finding.CatalogBundleInvalid, a.origin, "bundle %.253q is dropped: %.500v", m.CsvName, fault)})
		return nil
	}
	b.Location = location(m)
	a.builder.AddBundle(b)
	if inline.Manifests == nil {
		return nil
	}
	return a.spool.Put(b.Location, inline)
}

func location(m *api.Bundle) string { return m.PackageName + "/" + m.CsvName }

// packInline checks the manifests now, so that the resolver never picks a
// bundle that cannot be installed.
func packInline(m *api.Bundle) (spool.Packed, error) {
	objects := objectsOf(m)
	if len(objects) == 0 {
		return spool.Packed{}, errors.New("it has neither an image nor manifests")
	}
	b, err := bundle.FromDocuments("", objects)
	if err != nil {
		return spool.Packed{}, err
	}
	if b.CSV.Name != m.CsvName {
		return spool.Packed{}, fmt.Errorf("its CSV has another name, %q", b.CSV.Name)
	}
	return spool.Bundle(b.CSV, objects)
}

// AddHead takes the CSV of a bundle that has an image, for its description and
// icon. It comes after the bundle's first entry.
func (a *Assembler) AddHead(m *api.Bundle) error {
	d := a.packages[m.PackageName]
	if d == nil || !d.bundles[m.CsvName] || m.CsvJson == "" || a.spool == nil {
		return nil
	}
	d.bundles[m.CsvName] = false
	var packed spool.Packed
	csv, fault := bundle.DecodeCSV("", []byte(m.CsvJson))
	if fault == nil {
		packed, fault = spool.Bundle(csv, nil)
	}
	if fault != nil {
		a.Report(catalog.Problem{Package: m.PackageName, Bundle: m.CsvName, Finding: finding.New(
			finding.CatalogBundleInvalid, a.origin, "bundle %.253q has no description: %.500v", m.CsvName, fault).AsWarning()})
		return nil
	}
	return a.spool.Put(location(m), packed)
}

// AddPackage takes an answer of GetPackage.
func (a *Assembler) AddPackage(m *api.Package) error {
	a.builder.AddPackage(m.Name, m.DefaultChannelName)
	weight := perItem + len(m.Name) + len(m.DefaultChannelName)
	deprecate := func(channel string, notice *api.Deprecation) {
		if text := notice.GetMessage(); text != "" {
			weight += 2*perItem + len(channel) + len(text)
			a.builder.Deprecate(m.Name, channel, "", text)
		}
	}
	deprecate("", m.Deprecation)
	for _, channel := range m.Channels {
		deprecate(channel.GetName(), channel.GetDeprecation())
	}
	return a.Hold(weight)
}

// Snapshot ends the load.
func (a *Assembler) Snapshot() *source.Snapshot {
	return &source.Snapshot{Catalog: a.index(), Content: a.spool.Content(nil)}
}

func (a *Assembler) index() *catalog.Catalog {
	for name, d := range a.packages {
		for channel, edges := range d.channels {
			a.builder.AddChannel(name, channel, edges)
		}
		delete(a.packages, name)
	}
	return a.builder.Build()
}
