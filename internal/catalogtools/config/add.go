package config

import (
	"cmp"
	"slices"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
)

// Placement overrides what a bundle says of its place in a catalog.
type Placement struct {
	Channels []string
	Replaces string
}

// Add adds a bundle and its edge in each of its channels. That is the edge of
// its CSV; where the CSV does not succeed the channel's head and replaces
// nothing, the bundle replaces the head. On error, c is as it was.
func (c *Catalog) Add(b *Bundle, at Placement) error {
	s := b.Summary
	p := &Part{Name: s.Package}
	if known := c.Part(s.Package); known != nil {
		*p = *known
	}
	before := p.index()
	if slices.ContainsFunc(p.Bundles, func(o Object[declcfg.Bundle]) bool { return o.Value.Name == b.Value.Name }) {
		return finding.New(finding.CatalogDuplicate, b.Origin, "the catalog has bundle %s already", b.Value.Name).
			WithRemedy("give the new bundle a name and version of its own")
	}
	channels := at.Channels
	if len(channels) == 0 {
		channels = s.Channels
	}
	if len(channels) == 0 {
		return finding.New(finding.CatalogBundleInvalid, b.Origin, "bundle %s names no channel", b.Value.Name).WithRemedy("pass --channel")
	}
	if err := p.add(b, channels, at.Replaces, before.Package(p.Name)); err != nil {
		return err
	}
	if faults := newProblems(before, p.index()); len(faults) > 0 {
		return finding.New(faults[0].Code, b.Origin, "bundle %s does not fit into the catalog", b.Value.Name).Because(faults...).
			WithRemedy("correct its CSV, or pass --replaces with the head of the channel")
	}
	*c.Ensure(p.Name) = *p
	return nil
}

// Lone returns a catalog of b alone, in channels. Its index tells of any fault.
func Lone(b *Bundle, channels []string) (*Catalog, error) {
	if len(channels) == 0 {
		return nil, finding.New(finding.CatalogBundleInvalid, b.Origin, "bundle %s names no channel", b.Value.Name).
			WithRemedy("name one in its metadata/annotations.yaml")
	}
	c := &Catalog{}
	return c, c.Ensure(b.Summary.Package).add(b, channels, "", nil)
}

// add declares b without judging the result. before is nil for a new package.
func (p *Part) add(b *Bundle, channels []string, replaces string, before *catalog.Package) error {
	if s := b.Summary; len(p.Packages) == 0 {
		defaultChannel := channels[max(0, slices.Index(channels, s.DefaultChannel))]
		p.Packages = []Object[declcfg.Package]{{Origin: b.Origin,
			Value: declcfg.Package{Schema: declcfg.SchemaPackage, Name: p.Name, DefaultChannel: defaultChannel, Icon: iconOf(source.IconOf(s.CSV.Spec.Icon...))}}}
	}
	p.Bundles, p.Channels = append(slices.Clip(p.Bundles), b.Object), slices.Clone(p.Channels)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(channels))) {
		entry, err := b.entry(before, name, replaces)
		if err != nil {
			return err
		}
		p.addEntry(name, entry, b.Origin)
	}
	return nil
}

// entry makes the edge in a channel. p is nil for a new package.
func (b *Bundle) entry(p *catalog.Package, channel, replaces string) (declcfg.ChannelEntry, error) {
	spec := b.Summary.CSV.Spec
	entry := declcfg.ChannelEntry{Name: b.Value.Name, Replaces: cmp.Or(replaces, spec.Replaces), Skips: spec.Skips, SkipRange: b.Summary.SkipRange}
	if p == nil || p.Channel(channel) == nil || entry.Replaces != "" {
		return entry, nil
	}
	head := p.Channel(channel).Head()
	switch {
	case spec.Version.LT(head.Bundle.Version):
		return entry, finding.New(finding.CatalogChannelInvalid, b.Origin, "bundle %s is older than %s, the head of channel %q, and names nothing that it replaces",
			entry.Name, head.Bundle.Name, channel).WithRemedy("pass another --channel, or --replaces")
	case !slices.Contains(entry.Skips, head.Bundle.Name):
		entry.Replaces = head.Bundle.Name
	default:
		// The chain goes on at the first entry that is not skipped.
		for _, e := range slices.Backward(p.Channel(channel).Order) {
			if !slices.Contains(entry.Skips, e.Bundle.Name) {
				entry.Replaces = e.Bundle.Name
			}
		}
	}
	return entry, nil
}

func (p *Part) addEntry(channel string, entry declcfg.ChannelEntry, origin string) {
	i := slices.IndexFunc(p.Channels, func(o Object[declcfg.Channel]) bool { return o.Value.Name == channel })
	if i < 0 {
		i = len(p.Channels)
		p.Channels = append(p.Channels, Object[declcfg.Channel]{Origin: origin, Value: declcfg.Channel{Schema: declcfg.SchemaChannel, Package: p.Name, Name: channel}})
	}
	p.Channels[i].Value.Entries = append(slices.Clip(p.Channels[i].Value.Entries), entry)
}

func (p *Part) index() *catalog.Catalog {
	var b catalog.Builder
	p.declare(&b)
	return b.Build()
}

func newProblems(before, after *catalog.Catalog) []*finding.Finding {
	known := map[string]bool{}
	for _, p := range before.Problems {
		known[p.Finding.Message] = true
	}
	var found []*finding.Finding
	for _, p := range after.Problems {
		if !known[p.Finding.Message] {
			found = append(found, p.Finding)
		}
	}
	return found
}
