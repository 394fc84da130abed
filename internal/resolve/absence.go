package resolve

import (
	"fmt"
	"slices"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// sighting is a bundle that meets a requirement, and yet is no option for it.
type sighting struct {
	home   *Catalog
	bundle *catalog.Bundle
}

// explainAbsence tells why a need has no option, and what comes closest.
func (ns *namespace) explainAbsence(n *need) *finding.Finding {
	t := n.test()
	pkg, _ := packageOf(t.key)
	if sub := ns.subsByPackage[pkg]; pkg != "" && sub != nil && sub.stopped() {
		return throughFailed(sub)
	}
	seen := ns.sightings(n)
	for _, s := range seen {
		if sub := ns.subsByPackage[s.bundle.Package]; sub != nil {
			return ns.explainWithheld(sub, filter(seen, func(s sighting) bool { return s.bundle.Package == sub.Package }))
		}
	}
	switch {
	case len(seen) > 0:
		return finding.New(finding.DependencyNotFound, "",
			"that is met only by %s, and an entry that is skipped or off the replaces chain is never a dependency", describeSightings(seen)).
			WithRemedy("subscribe to package %s with spec.startingCSV %s and Manual approval", seen[0].bundle.Package, seen[0].bundle.Name)
	case pkg != "":
		return ns.explainAbsentPackage(pkg)
	}
	f := finding.New(finding.DependencyNotFound, "", "there is none in the namespace or in a visible catalog").
		WithRemedy("add a catalog that offers such an operator")
	if t.key != noTrait && t.key.Value().property == catalog.PropertyGVK {
		if versions := ns.otherVersions(t.key.Value().api); len(versions) > 0 {
			f.Message += "; that kind is offered as " + finding.List(versions)
		}
		f.Message += " (a CRD alone does not count, nor does an operator that does not watch this namespace)"
	}
	return f
}

// sightings looks at skipped entries and subscribed packages too.
func (ns *namespace) sightings(n *need) []sighting {
	var seen []sighting
	var b budget
	for _, c := range ns.searchOrder(n.home) {
		if c.Index == nil {
			continue
		}
		x := indexOf(c.Index)
		for _, position := range x.passing(n.requirement.property, n.test(), &b) {
			seen = append(seen, sighting{c, x.offers[position].entry.Bundle})
		}
		for _, f := range x.skipped {
			if !b.exhausted() && n.test().key != noTrait && f.has(n.test().key) && n.test().passes(f, &b) {
				seen = append(seen, sighting{c, f.Bundle})
			}
		}
	}
	return seen
}

func describeSightings(seen []sighting) string {
	return describeBundles(project(seen, func(s sighting) *catalog.Bundle { return s.bundle }))
}

// stopped reports whether the Subscription failed before it had any candidates.
func (sub *subscription) stopped() bool { return sub.Failure != nil && len(sub.candidates) == 0 }

func throughFailed(sub *subscription) *finding.Finding {
	return because("", fmt.Sprintf("package %s comes only through its Subscription", sub.Package), sub.Failure)
}

// explainWithheld tells why sub does not lead to the versions that would do.
func (ns *namespace) explainWithheld(sub *subscription, seen []sighting) *finding.Finding {
	if sub.stopped() {
		return throughFailed(sub)
	}
	f := finding.New(finding.DependencyNotFound, "", "that is met by %s, but the package comes only through Subscription %s, which ",
		describeSightings(seen), sub.Name)
	at := filter(seen, func(s sighting) bool { return s.home == sub.home })
	followed := filter(at, func(s sighting) bool { return len(channelsWith(sub.channels, s.bundle.Name)) > 0 })
	switch {
	case len(at) == 0:
		f.Message += "uses catalog " + sub.Catalog.String()
		return f.WithRemedy("point Subscription %s at catalog %s", sub.Name, seen[0].home.Key)
	case len(followed) == 0:
		channels := channelsWith(defaultFirst(sub.home.Index.Package(sub.Package)), at[0].bundle.Name)
		f.Message += "follows channel " + sub.Channel
		if to := at[0].bundle; sub.installed != nil && !slices.ContainsFunc(channels, func(c *catalog.Channel) bool { return sub.reaches(c, to) }) {
			f.Message += fmt.Sprintf("; %s is only in channel %s, where no upgrade edge leads to it from the installed %s",
				to.Name, finding.List(channelNames(channels)), sub.installed.Name)
			return f.WithRemedy("%s", ns.moveRemedy(sub, channels[0].Name, to.Version))
		}
		return f.WithRemedy("set spec.channel of Subscription %s to %s", sub.Name, channels[0].Name)
	case !slices.ContainsFunc(followed, func(s sighting) bool { return sub.Range.Allows(s.bundle.Version) }):
		f.Message += fmt.Sprintf("keeps to the range %q", sub.Range)
		return f.WithRemedy("change the annotation %s of Subscription %s", davit.AnnotationVersion, sub.Name)
	case sub.installed == nil && sub.StartingCSV != "":
		f.Message += "starts at " + sub.StartingCSV
		return f.WithRemedy("let Subscription %s upgrade that far, or set its spec.startingCSV to %s", sub.Name, followed[0].bundle.Name)
	case sub.installed == nil:
		f.Message += "passes over skipped entries"
		return f.WithRemedy("set spec.startingCSV of Subscription %s to %s", sub.Name, followed[0].bundle.Name)
	}
	f.Message += "is at " + sub.installed.Name
	newer := filter(followed, func(s sighting) bool { return s.bundle.Version.GT(sub.version) })
	switch {
	case len(newer) == 0:
		f.Message += " and does not downgrade"
		return f.WithRemedy("%s; or use another namespace", ns.moveRemedy(sub, "", followed[0].bundle.Version))
	case sub.held() || slices.ContainsFunc(newer, func(s sighting) bool {
		return slices.ContainsFunc(sub.channels, func(c *catalog.Channel) bool { return sub.reaches(c, s.bundle) })
	}):
		f.Message += " and cannot get there in its next hop"
		return f.WithRemedy("let Subscription %s upgrade that far; its status says if anything holds it", sub.Name)
	}
	f.Message += ", from which no upgrade edge leads there"
	return f.WithRemedy("%s", ns.moveRemedy(sub, "", newer[0].bundle.Version))
}

func (ns *namespace) explainAbsentPackage(pkg string) *finding.Finding {
	if lone := filter(ns.installed, func(op *operator) bool { return op.Package == pkg && op.sub == nil }); len(lone) > 0 {
		return finding.New(finding.DependencyNotFound, "", "%s does not fit, and exists and is not referenced by a subscription", lone[0].Name).
			WithRemedy("subscribe to package %s so that it can be upgraded, or delete CSV %s", pkg, lone[0].Name)
	}
	var bundles []*catalog.Bundle
	for _, c := range ns.catalogsWith(pkg) {
		bundles = append(bundles, c.Index.Package(pkg).Bundles...)
	}
	if len(bundles) > 0 {
		return finding.New(finding.DependencyNotFound, "", "the visible catalogs have only %s", describeBundles(bundles)).
			WithRemedy("add a catalog that has a fitting version of package %s", pkg)
	}
	f := finding.New(finding.DependencyNotFound, "", "no visible catalog has that package")
	for _, c := range ns.catalogs {
		if c.Index != nil && blameDropped(f, c, pkg, func(catalog.Problem) bool { return true }) {
			return f
		}
	}
	return f.WithRemedy("add a catalog that has package %s", clip(pkg))
}

// otherVersions lists the other API versions in which catalogs offer a kind.
func (ns *namespace) otherVersions(api catalog.GVK) []string {
	var versions []string
	for _, c := range ns.catalogs {
		if c.Index == nil {
			continue
		}
		for t := range indexOf(c.Index).holders {
			if other := t.Value().api; other.Kind == api.Kind && other.Group == api.Group && other.Version != api.Version && other.Kind != "" {
				versions = append(versions, other.Version)
			}
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}
