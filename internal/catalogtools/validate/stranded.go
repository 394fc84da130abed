package validate

import (
	"slices"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/upgrades"
	"github.com/davit/davit/internal/finding"
)

const addEdge = "have a version that reaches the head skip them, or cover them with its skipRange"

// strandedVersions are warnings, because opm passes them.
func strandedVersions(p *catalog.Package) []*finding.Finding {
	var found []*finding.Finding
	for _, channel := range p.Channels {
		if stranded := upgrades.Stranded(channel); len(stranded) > 0 {
			found = append(found, finding.New(finding.CatalogVersionStranded, "package "+p.Name, "no upgrades lead to %s, the head of channel %q, from %s",
				channel.Head().Bundle.Name, channel.Name, names(stranded)).WithRemedy(addEdge).AsWarning())
		}
	}
	return found
}

// strandedReleases finds who followed a channel of old, and could not go on in index.
func strandedReleases(old, index *catalog.Catalog, c *config.Catalog) []*finding.Finding {
	var found []*finding.Finding
	for _, was := range old.Packages {
		object, p := "package "+was.Name, index.Package(was.Name)
		if p == nil {
			// One that is there but broken has its own finding.
			if c.Part(was.Name) == nil {
				found = append(found, finding.New(finding.CatalogReleaseStranded, object, "it was released, and is gone").
					WithRemedy("keep it, and deprecate it with olm.deprecations"))
			}
			continue
		}
		for _, before := range was.Channels {
			declared := slices.ContainsFunc(c.Part(p.Name).Channels, func(o config.Object[declcfg.Channel]) bool { return o.Value.Name == before.Name })
			unread := slices.ContainsFunc(c.Problems, func(o catalog.Problem) bool { return o.Package == p.Name && o.Channel == before.Name })
			if p.Channel(before.Name) == nil && (declared || unread) {
				continue // So has a broken channel.
			}
			if f := strandedIn(before, p.Channel(before.Name)); f != nil {
				f.Object = object
				found = append(found, f)
			}
		}
	}
	return found
}

func strandedIn(before, now *catalog.Channel) *finding.Finding {
	if now == nil {
		return finding.New(finding.CatalogReleaseStranded, "", "channel %q is gone, which strands %s", before.Name, names(before.Entries)).
			WithRemedy("keep the channel, and deprecate it with olm.deprecations")
	}
	then, paths := upgrades.Of(before), upgrades.Of(now)
	// What was stranded already is not this change's doing.
	stranded := slices.DeleteFunc(slices.Clone(before.Entries), func(e *catalog.Entry) bool {
		return !then.ReachesHead(e.Bundle) || paths.ReachesHead(e.Bundle)
	})
	if len(stranded) == 0 {
		return nil
	}
	return finding.New(finding.CatalogReleaseStranded, "", "no upgrades lead to %s, the head of channel %q, from the released %s",
		now.Head().Bundle.Name, now.Name, names(stranded)).WithRemedy(addEdge)
}

func names(entries []*catalog.Entry) string {
	all := make([]string, len(entries))
	for i, e := range entries {
		all[i] = e.Bundle.Name
	}
	return finding.List(all)
}
