package config

import (
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/operator-framework/operator-registry/alpha/property"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// Index returns the catalog as the manager would index it. Its problems include
// those of c.
func (c *Catalog) Index() *catalog.Catalog {
	var b catalog.Builder
	for _, p := range c.Problems {
		b.Report(p)
	}
	for _, p := range c.parts {
		p.declare(&b)
	}
	return b.Build()
}

func (p *Part) declare(b *catalog.Builder) {
	for _, o := range p.Packages {
		b.From(o.Origin).AddPackage(p.Name, o.Value.DefaultChannel)
	}
	for _, o := range p.Channels {
		b.From(o.Origin).AddChannel(p.Name, o.Value.Name, Edges(o.Value.Entries))
	}
	for _, o := range p.Bundles {
		indexed, err := Indexed(o.Value)
		if err == nil && o.Value.Image == "" && o.Complete == nil && !slices.ContainsFunc(o.Value.Properties, isObject) {
			err = fmt.Errorf("it has neither an image nor %s properties", catalog.PropertyBundleObject)
		}
		if err != nil {
			b.Report(catalog.Problem{Package: p.Name, Bundle: o.Value.Name,
				Finding: finding.New(finding.CatalogBundleInvalid, o.Origin, "bundle %q is dropped: %v", o.Value.Name, err)})
			continue
		}
		indexed.Location = o.Location
		b.From(o.Origin).AddBundle(indexed)
	}
	for _, o := range p.Deprecations {
		for _, e := range o.Value.Entries {
			switch ref := e.Reference; {
			case ref.Schema == declcfg.SchemaPackage:
				b.From(o.Origin).Deprecate(p.Name, "", "", e.Message)
			case ref.Schema == declcfg.SchemaChannel && ref.Name != "":
				b.From(o.Origin).Deprecate(p.Name, ref.Name, "", e.Message)
			case ref.Schema == declcfg.SchemaBundle && ref.Name != "":
				b.From(o.Origin).Deprecate(p.Name, "", ref.Name, e.Message)
			default:
				b.Report(catalog.Problem{Package: p.Name, Finding: finding.New(finding.CatalogDeprecationInvalid, o.Origin,
					"a deprecation of package %q refers to nothing", p.Name).
					WithRemedy("refer to olm.package, or by name to an olm.channel or olm.bundle").AsWarning()})
			}
		}
	}
}

// Edges converts the entries of a channel.
func Edges(entries []declcfg.ChannelEntry) []catalog.Edge {
	edges := make([]catalog.Edge, len(entries))
	for i, e := range entries {
		edges[i] = catalog.Edge(e)
	}
	return edges
}

// Indexed returns what an index holds of a bundle.
func Indexed(b declcfg.Bundle) (catalog.Bundle, error) {
	indexed := catalog.Bundle{Name: b.Name, Package: b.Package, Image: b.Image}
	for _, p := range b.Properties {
		if !isContent(p) {
			indexed.Properties = append(indexed.Properties, catalog.Property(p))
		}
	}
	id, err := catalog.Identify(indexed.Properties)
	if err != nil {
		return indexed, err
	}
	if indexed.Version, err = semver.Parse(id.Version); err != nil {
		return indexed, fmt.Errorf("its version %q is not a semantic version such as 1.2.0", id.Version)
	}
	return indexed, nil
}

// Properties converts the properties of an index.
func Properties(all []catalog.Property) []property.Property {
	out := make([]property.Property, len(all))
	for i, p := range all {
		out[i] = property.Property(p)
	}
	return out
}

func isObject(p property.Property) bool   { return p.Type == catalog.PropertyBundleObject }
func isMetadata(p property.Property) bool { return p.Type == catalog.PropertyCSVMetadata }
func isContent(p property.Property) bool  { return isObject(p) || isMetadata(p) }
