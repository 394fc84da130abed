// Package subset cuts a catalog down to some versions and all that they need.
package subset

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/upgrades"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/policy"
	"github.com/davit/davit/internal/resolve"
)

// Selector is versions of a package. A nil Range is all of them.
type Selector struct {
	Package string
	Range   *policy.Range
}

// ParseSelector reads PACKAGE or PACKAGE@RANGE.
func ParseSelector(text string) (s Selector, err error) {
	name, versions, ranged := strings.Cut(text, "@")
	if s.Package = strings.TrimSpace(name); s.Package == "" {
		return s, fmt.Errorf("%q names no package", text)
	}
	if ranged {
		if s.Range, err = policy.ParseRange(strings.TrimSpace(versions)); err != nil {
			return s, fmt.Errorf("the range in %q: %w", text, err)
		}
	}
	return s, nil
}

type place struct{ pkg, channel string }

type selection struct {
	from  *config.Catalog
	index *catalog.Catalog
	// wanted are the names of bundles, without the hops between them.
	wanted map[place]map[string]bool
}

// Select returns the selected versions in every channel that has one, the hops
// between them, and the dependencies of all those as the resolver chooses them.
// Its Problems are those of the packages that it has, and warnings of its own.
// It fails if a part of a channel cannot be made valid.
func Select(ctx context.Context, from *config.Catalog, selectors []Selector) (*config.Catalog, error) {
	s := &selection{from: from, index: from.Index(), wanted: map[place]map[string]bool{}}
	for _, selector := range selectors {
		if err := s.choose(selector); err != nil {
			return nil, err
		}
	}
	for ctx.Err() == nil {
		out := s.build()
		index := out.Index()
		if !s.addDependencies(index, selectors) {
			s.report(out, index)
			return out, s.checkHops(out, selectors)
		}
	}
	return nil, context.Cause(ctx)
}

func (s *selection) want(pkg, channel, name string) (added bool) {
	at := place{pkg, channel}
	if s.wanted[at] == nil {
		s.wanted[at] = map[string]bool{}
	}
	added, s.wanted[at][name] = !s.wanted[at][name], true
	return added
}

func (s *selection) choose(selector Selector) error {
	p := s.index.Package(selector.Package)
	if p == nil {
		return s.absent(selector.Package)
	}
	var others []string
	for _, b := range p.Bundles {
		if !selector.Range.Allows(b.Version) {
			others = append(others, b.Version.String())
		}
	}
	if len(others) == len(p.Bundles) {
		return finding.New("", "", "package %s has no version in the range %q, only %s", p.Name, selector.Range, finding.List(others))
	}
	for _, channel := range p.Channels {
		for _, e := range channel.Entries {
			if selector.Range.Allows(e.Bundle.Version) {
				s.want(p.Name, channel.Name, e.Bundle.Name)
			}
		}
	}
	return nil
}

func (s *selection) absent(pkg string) error {
	f := finding.New("", "", "the catalog has no usable package %q", pkg)
	for _, p := range s.index.Problems {
		if p.Package == pkg && !p.Finding.Warning {
			f.Because(p.Finding)
		}
	}
	var names []string
	for _, p := range s.index.Packages {
		names = append(names, p.Name)
	}
	if len(f.Causes) == 0 && len(names) > 0 {
		f.WithRemedy("choose from %s", finding.List(finding.Nearest(pkg, names)))
	}
	return f
}

// addDependencies reports whether the subset lacked any that the whole catalog has.
func (s *selection) addDependencies(subset *catalog.Catalog, selectors []Selector) (added bool) {
	// The resolver takes what the subset has before it turns to the rest.
	catalogs := []resolve.Catalog{upgrades.Offer("subset", 1, subset), upgrades.Offer("whole", 0, s.index)}
	take := func(changes []resolve.Change) {
		for _, c := range changes {
			if c.Catalog == catalogs[1].Key && s.want(c.Entry.Bundle.Package, c.Channel, c.Entry.Bundle.Name) {
				added = true
			}
		}
	}
	for _, p := range subset.Packages {
		for _, w := range upgrades.Dependants(p) {
			changes, failure := upgrades.Install(catalogs, w)
			if failure != nil {
				changes = meetEach(catalogs, w)
			}
			take(changes)
		}
	}
	// Side by side, the selected packages may need a version that none does alone.
	var heads []upgrades.Wish
	for _, p := range subset.Packages {
		if slices.ContainsFunc(selectors, func(s Selector) bool { return s.Package == p.Name }) {
			heads = append(heads, upgrades.Wish{Channel: p.DefaultChannel, Bundle: p.Channel(p.DefaultChannel).Head().Bundle})
		}
	}
	if !added {
		changes, _ := upgrades.Install(catalogs, heads...) // They need not fit into one namespace.
		take(changes)
	}
	return added
}

// meetEach resolves the requirements of a bundle one by one, so that one which
// is met by another catalog does not cost the rest.
func meetEach(catalogs []resolve.Catalog, w upgrades.Wish) []resolve.Change {
	var all []resolve.Change
	own := slices.DeleteFunc(slices.Clone(w.Bundle.Properties), upgrades.IsRequirement)
	for _, requirement := range w.Bundle.Properties {
		if !upgrades.IsRequirement(requirement) {
			continue
		}
		probe := *w.Bundle
		probe.Properties = append(slices.Clip(own), requirement)
		var b catalog.Builder
		b.AddPackage(probe.Package, w.Channel)
		b.AddChannel(probe.Package, w.Channel, []catalog.Edge{{Name: probe.Name}})
		b.AddBundle(probe)
		changes, _ := upgrades.Install(append([]resolve.Catalog{upgrades.Offer("probe", 0, b.Build())}, catalogs...), w) // report tells of failures.
		all = append(all, changes...)
	}
	return all
}

func (s *selection) build() *config.Catalog {
	out := &config.Catalog{}
	for _, p := range s.index.Packages {
		if part := s.cut(p); part != nil {
			*out.Ensure(p.Name) = *part
		}
	}
	return out
}

// cut returns nil if nothing of p is wanted.
func (s *selection) cut(p *catalog.Package) *config.Part {
	from := s.from.Part(p.Name)
	part := &config.Part{Name: p.Name, Others: from.Others}
	kept := map[declcfg.PackageScopedReference]bool{{Schema: declcfg.SchemaPackage}: true}
	var newest *catalog.Bundle
	defaultChannel := ""
	for _, o := range from.Channels {
		wanted := s.wanted[place{p.Name, o.Value.Name}]
		if len(wanted) == 0 {
			continue
		}
		names, _ := withHops(p.Channel(o.Value.Name), wanted) // checkHops tells.
		o.Value.Entries = slices.DeleteFunc(slices.Clone(o.Value.Entries), func(e declcfg.ChannelEntry) bool { return !names[e.Name] })
		part.Channels = append(part.Channels, o)
		kept[declcfg.PackageScopedReference{Schema: declcfg.SchemaChannel, Name: o.Value.Name}] = true
		for name := range names {
			kept[declcfg.PackageScopedReference{Schema: declcfg.SchemaBundle, Name: name}] = true
			if b := p.Bundle(name); newest == nil || b.Version.GT(newest.Version) {
				newest, defaultChannel = b, o.Value.Name
			}
		}
	}
	if newest == nil {
		return nil
	}
	if len(s.wanted[place{p.Name, p.DefaultChannel}]) > 0 {
		defaultChannel = p.DefaultChannel
	}
	for _, o := range from.Packages {
		o.Value.DefaultChannel = defaultChannel
		part.Packages = append(part.Packages, o)
	}
	part.Bundles = slices.DeleteFunc(slices.Clone(from.Bundles), func(o config.Object[declcfg.Bundle]) bool {
		return !kept[declcfg.PackageScopedReference{Schema: declcfg.SchemaBundle, Name: o.Value.Name}]
	})
	for _, o := range from.Deprecations {
		if o.Value.Entries = slices.DeleteFunc(slices.Clone(o.Value.Entries), func(e declcfg.DeprecationEntry) bool { return !kept[e.Reference] }); len(o.Value.Entries) > 0 {
			part.Deprecations = append(part.Deprecations, o)
		}
	}
	return part
}

// report fills in the Problems of out, whose index is subset.
func (s *selection) report(out *config.Catalog, subset *catalog.Catalog) {
	for _, p := range s.index.Problems {
		if p.Package == "" || out.Part(p.Package) != nil {
			out.Problems = append(out.Problems, p)
		}
	}
	if loose := s.from.Part(""); loose != nil && len(loose.Others) > 0 {
		var schemas []string
		for _, o := range loose.Others {
			schemas = append(schemas, o.Schema)
		}
		slices.Sort(schemas)
		out.Problems = append(out.Problems, catalog.Problem{Finding: finding.New(finding.CatalogSubsetInexact, "",
			"the objects of these schemas name no package, and are left out: %s", finding.List(slices.Compact(schemas))).AsWarning()})
	}
	catalogs := []resolve.Catalog{upgrades.Offer("subset", 0, subset)}
	for _, p := range subset.Packages {
		warnings := upgrades.Unmet(catalogs, p)
		if was := s.index.Package(p.Name).DefaultChannel; was != p.DefaultChannel {
			warnings = append(warnings, finding.New(finding.CatalogDefaultChannelInvalid, "package "+p.Name,
				"nothing of its default channel %q is selected, so %q is the default", was, p.DefaultChannel).AsWarning())
		}
		for _, f := range warnings {
			out.Problems = append(out.Problems, catalog.Problem{Package: p.Name, Finding: f})
		}
	}
}

// checkHops warns where out goes beyond a range, and fails where that did not make it valid.
func (s *selection) checkHops(out *config.Catalog, selectors []Selector) error {
	var faults []*finding.Finding
	for _, part := range out.Parts() {
		object := "package " + part.Name
		selected := slices.ContainsFunc(selectors, func(s Selector) bool { return s.Package == part.Name })
		for _, o := range part.Channels {
			channel, wanted := s.index.Package(part.Name).Channel(o.Value.Name), s.wanted[place{part.Name, o.Value.Name}]
			hops, sound := withHops(channel, wanted)
			maps.DeleteFunc(hops, func(name string, _ bool) bool { return wanted[name] })
			var warning *finding.Finding
			switch {
			case !sound && len(hops) > 0:
				faults = append(faults, finding.New(finding.CatalogChannelInvalid, object, "opm refuses channel %q, and any part of it that has %s beside the other versions needed",
					channel.Name, versionsOf(obstacles(channel, wanted))).
					WithRemedy("choose another range, or take the channel as it is with --package %s", part.Name))
			case !sound:
				warning = finding.New(finding.CatalogRefusedByOpm, object, "opm refuses channel %q, here as in the whole catalog", channel.Name)
			case selected && len(hops) > 0:
				warning = finding.New(finding.CatalogSubsetInexact, object, "channel %q also keeps %s, outside the range, to stay valid and keep its upgrades",
					channel.Name, versionsOf(among(channel.Entries, hops)))
			}
			if warning != nil {
				out.Problems = append(out.Problems, catalog.Problem{Package: part.Name, Finding: warning.AsWarning()})
			}
		}
	}
	if fault := finding.Join(faults); fault != nil {
		return fault
	}
	return nil
}

func versionsOf(entries []*catalog.Entry) string {
	all := make([]string, len(entries))
	for i, e := range entries {
		all[i] = e.Bundle.Version.String()
	}
	return finding.List(all)
}
