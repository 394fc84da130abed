package config

import (
	"context"
	"slices"

	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/operator-framework/operator-registry/alpha/property"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/source"
)

// FromSnapshot writes out what one of the manager's loaders has read. Manifests
// are read from s when they are needed.
func FromSnapshot(origin string, s *source.Snapshot) *Catalog {
	c := &Catalog{Problems: slices.Clone(s.Catalog.Problems)}
	for _, p := range s.Catalog.Packages {
		c.Include(origin, declarations(p))
		part := c.Part(p.Name)
		part.Packages[0].Complete = func(_ context.Context, into *declcfg.Package) error {
			icon, err := s.Content.Icon(p.Channel(p.DefaultChannel).Head().Bundle)
			into.Icon = iconOf(icon)
			return err
		}
		for i, b := range p.Bundles {
			part.Bundles[i].Complete = func(ctx context.Context, into *declcfg.Bundle) error { return fill(ctx, into, s.Content, b) }
		}
	}
	return c
}

func declarations(p *catalog.Package) *declcfg.DeclarativeConfig {
	cfg := &declcfg.DeclarativeConfig{Packages: []declcfg.Package{{Schema: declcfg.SchemaPackage, Name: p.Name, DefaultChannel: p.DefaultChannel}}}
	var notices []declcfg.DeprecationEntry
	deprecate := func(schema, name, message string) {
		if message != "" {
			notices = append(notices, declcfg.DeprecationEntry{Reference: declcfg.PackageScopedReference{Schema: schema, Name: name}, Message: message})
		}
	}
	deprecate(declcfg.SchemaPackage, "", p.Deprecation)
	for _, channel := range p.Channels {
		out := declcfg.Channel{Schema: declcfg.SchemaChannel, Package: p.Name, Name: channel.Name}
		for _, e := range slices.Backward(channel.Entries) {
			out.Entries = append(out.Entries, declcfg.ChannelEntry{Name: e.Bundle.Name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange})
		}
		cfg.Channels = append(cfg.Channels, out)
		deprecate(declcfg.SchemaChannel, channel.Name, channel.Deprecation)
	}
	for _, b := range p.Bundles {
		cfg.Bundles = append(cfg.Bundles, declcfg.Bundle{Schema: declcfg.SchemaBundle, Package: p.Name, Name: b.Name, Image: b.Image, Properties: Properties(b.Properties)})
		deprecate(declcfg.SchemaBundle, b.Name, b.Deprecation)
	}
	if len(notices) > 0 {
		cfg.Deprecations = []declcfg.Deprecation{{Schema: declcfg.SchemaDeprecation, Package: p.Name, Entries: notices}}
	}
	return cfg
}

// fill pulls no image: a bundle that has one gets the description that its source holds.
func fill(ctx context.Context, into *declcfg.Bundle, from source.Content, b *catalog.Bundle) error {
	if b.Image == "" {
		content, err := from.Bundle(ctx, b)
		if err != nil {
			return err
		}
		return embed(into, content)
	}
	d, err := from.Describe(b)
	if d == nil || err != nil {
		AddRelated(into, b.Image)
		return err
	}
	into.Properties = append(slices.Clip(into.Properties), property.MustBuildCSVMetadata(*d.CSV))
	relate(into, d)
	return nil
}

func iconOf(icon *source.Icon) *declcfg.Icon {
	if icon == nil {
		return nil
	}
	return &declcfg.Icon{Data: icon.Data, MediaType: icon.MediaType}
}
