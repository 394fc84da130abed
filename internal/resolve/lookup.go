package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// lookUp returns the channels that a Subscription follows, or which of its
// fields matches nothing.
func (ns *namespace) lookUp(sub *subscription) ([]*catalog.Channel, *finding.Finding) {
	if sub.home == nil {
		return nil, ns.wrongCatalog(sub)
	}
	if sub.home.Index == nil {
		return nil, because(ns.ref(sub), "waits for its catalog", unread(sub.home))
	}
	p := sub.home.Index.Package(sub.Package)
	if p == nil {
		return nil, ns.wrongPackage(sub)
	}
	channels := defaultFirst(p)
	if sub.Channel != "" {
		channels = filter(channels, func(c *catalog.Channel) bool { return c.Name == sub.Channel })
	}
	if len(channels) == 0 {
		return nil, ns.wrongChannel(sub, p)
	}
	if sub.installed == nil && sub.StartingCSV != "" && len(channelsWith(channels, sub.StartingCSV)) == 0 {
		return nil, ns.wrongStartingCSV(sub, p, channels)
	}
	return channels, nil
}

func defaultFirst(p *catalog.Package) []*catalog.Channel {
	others := filter(p.Channels, func(c *catalog.Channel) bool { return c.Name != p.DefaultChannel })
	return append([]*catalog.Channel{p.Channel(p.DefaultChannel)}, others...)
}

func channelsWith(channels []*catalog.Channel, csv string) []*catalog.Channel {
	return filter(channels, func(c *catalog.Channel) bool { return c.Entry(csv) != nil })
}

func channelNames(channels []*catalog.Channel) []string {
	return project(channels, func(c *catalog.Channel) string { return c.Name })
}

func packageNames(c *catalog.Catalog) []string {
	return project(c.Packages, func(p *catalog.Package) string { return p.Name })
}

func catalogNames(catalogs []*Catalog) []string {
	return project(catalogs, func(c *Catalog) string { return c.Key.String() })
}

func nearest(wrong string, valid []string) string {
	return finding.List(finding.Nearest(wrong, valid))
}

func (ns *namespace) catalogsWith(pkg string) []*Catalog {
	return filter(ns.catalogs, func(c *Catalog) bool { return c.Index != nil && c.Index.Package(pkg) != nil })
}

func (ns *namespace) wrongCatalog(sub *subscription) *finding.Finding {
	f := finding.New(finding.CatalogNotFound, ns.ref(sub),
		"no operators found from catalog %q (spec.source) in namespace %q (spec.sourceNamespace): "+
			"no such CatalogSource is visible from here; visible catalogs: %s",
		clip(sub.Catalog.Name), clip(sub.Catalog.Namespace), nearest(sub.Catalog.String(), catalogNames(ns.catalogs)))
	if ns.pointElsewhere(f, sub) {
		return f
	}
	return f.WithRemedy("set spec.source and spec.sourceNamespace to a visible catalog, " +
		"or create the CatalogSource in this namespace or the global catalog namespace")
}

// pointElsewhere adds the visible catalogs that have the package, if any do.
func (ns *namespace) pointElsewhere(f *finding.Finding, sub *subscription) bool {
	others := ns.catalogsWith(sub.Package)
	if len(others) == 0 {
		return false
	}
	f.Message += fmt.Sprintf("; package %s is in %s", sub.Package, finding.List(catalogNames(others)))
	f.Remedy = fmt.Sprintf("set spec.source to %s and spec.sourceNamespace to %s", others[0].Key.Name, others[0].Key.Namespace)
	return true
}

func (ns *namespace) wrongPackage(sub *subscription) *finding.Finding {
	f := finding.New(finding.PackageNotFound, ns.ref(sub),
		"no operators found in package %q (spec.name) of catalog %s", clip(sub.Package), sub.home.Key)
	if !blameDropped(f, sub.home, sub.Package, func(catalog.Problem) bool { return true }) {
		f.Message += "; nearest packages: " + nearest(sub.Package, packageNames(sub.home.Index))
		f.Remedy = "set spec.name to a package of the catalog"
	}
	ns.pointElsewhere(f, sub)
	return f
}

func (ns *namespace) wrongChannel(sub *subscription, p *catalog.Package) *finding.Finding {
	f := finding.New(finding.ChannelNotFound, ns.ref(sub),
		"no operators found in channel %q (spec.channel) of package %s in catalog %s", clip(sub.Channel), p.Name, sub.home.Key)
	channels := nearest(sub.Channel, channelNames(p.Channels))
	if blameDropped(f, sub.home, p.Name, func(problem catalog.Problem) bool { return problem.Channel == sub.Channel }) {
		return f.WithRemedy("%s, or set spec.channel to one of %s", f.Remedy, channels)
	}
	f.Message += fmt.Sprintf("; its channels: %s (default: %s)", channels, p.DefaultChannel)
	return f.WithRemedy("set spec.channel to one of these")
}

func (ns *namespace) wrongStartingCSV(sub *subscription, p *catalog.Package, channels []*catalog.Channel) *finding.Finding {
	place := "package " + p.Name
	if sub.Channel != "" {
		place = "channel " + sub.Channel + " of " + place
	}
	var names []string
	for _, channel := range channels {
		names = append(names, project(channel.Entries, func(e *catalog.Entry) string { return e.Bundle.Name })...)
	}
	entries := nearest(sub.StartingCSV, names)
	f := finding.New(finding.StartingCSVNotFound, ns.ref(sub),
		"no operators found with name %q (spec.startingCSV) in %s in catalog %s", clip(sub.StartingCSV), place, sub.home.Key)
	if others := channelNames(channelsWith(defaultFirst(p), sub.StartingCSV)); len(others) > 0 {
		f.Message += fmt.Sprintf("; it is in channel %s; nearest entries of %s: %s", finding.List(others), sub.Channel, entries)
		return f.WithRemedy("set spec.channel to %s, or spec.startingCSV to one of these", others[0])
	}
	if blameDropped(f, sub.home, p.Name, func(problem catalog.Problem) bool { return problem.Bundle == sub.StartingCSV }) {
		return f.WithRemedy("%s, or set spec.startingCSV to one of %s", f.Remedy, entries)
	}
	f.Message += "; nearest entries: " + entries
	return f.WithRemedy("set spec.startingCSV to one of these, or remove it")
}

// blameDropped reports whether the catalog lost such a part of the package
// while loading, and if so makes that the cause of f.
func blameDropped(f *finding.Finding, c *Catalog, pkg string, about func(catalog.Problem) bool) bool {
	losses := filter(c.Index.Problems, func(p catalog.Problem) bool {
		return p.Package == pkg && pkg != "" && !p.Finding.Warning && about(p)
	})
	if len(losses) == 0 {
		return false
	}
	// A lost bundle can take its channel with it, and a channel its package.
	slices.SortStableFunc(losses, func(a, b catalog.Problem) int { return cmp.Compare(breadth(a), breadth(b)) })
	f.Code = finding.CatalogContentDropped
	f.Message += "; it was dropped as broken"
	f.Causes = project(losses[:min(len(losses), maxBranches)], func(p catalog.Problem) *finding.Finding { return p.Finding })
	f.Remedy = fmt.Sprintf("have package %s repaired in catalog %s", pkg, c.Key)
	return true
}

func breadth(p catalog.Problem) int {
	switch {
	case p.Bundle != "":
		return 0
	case p.Channel != "":
		return 1
	}
	return 2
}
