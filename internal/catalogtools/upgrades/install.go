package upgrades

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

// Offer makes an index a catalog for the resolver. The name shows in its messages.
func Offer(name string, priority int, index *catalog.Catalog) resolve.Catalog {
	return resolve.Catalog{Key: types.NamespacedName{Namespace: "local", Name: name}, Priority: priority, Index: index}
}

// Wish is a bundle to install from a channel.
type Wish struct {
	Channel string
	Bundle  *catalog.Bundle
}

// Install asks the resolver for bundles of the first catalog, together in an
// empty namespace. It returns what would be installed, and why any would not.
func Install(catalogs []resolve.Catalog, wishes ...Wish) (changes []resolve.Change, failure *finding.Finding) {
	in := resolve.Input{Namespace: catalogs[0].Key.Namespace, Catalogs: catalogs}
	for _, w := range wishes {
		in.Subscriptions = append(in.Subscriptions, resolve.Subscription{
			Name: w.Bundle.Package, Catalog: catalogs[0].Key, Package: w.Bundle.Package, Channel: w.Channel, StartingCSV: w.Bundle.Name,
		})
	}
	result := resolve.Resolve(in)
	for _, unit := range result.Units {
		changes = append(changes, unit.Changes...)
	}
	for _, w := range wishes {
		if f := result.Outcomes[w.Bundle.Package].Failure; f != nil {
			return changes, f
		}
	}
	return changes, nil
}

// IsRequirement reports whether a property asks for another operator.
func IsRequirement(p catalog.Property) bool {
	return slices.Contains([]string{catalog.PropertyPackageRequired, catalog.PropertyGVKRequired, catalog.PropertyLabelRequired, catalog.PropertyConstraint}, p.Type)
}

// Dependants returns each bundle of p that has requirements and can be
// installed at all, the heads first.
func Dependants(p *catalog.Package) []Wish {
	var wishes []Wish
	seen := map[*catalog.Bundle]bool{}
	for _, channel := range append([]*catalog.Channel{p.Channel(p.DefaultChannel)}, p.Channels...) {
		for _, e := range channel.Entries {
			if b := e.Bundle; !seen[b] && !Withdrawn(b) && slices.ContainsFunc(b.Properties, IsRequirement) {
				seen[b] = true
				wishes = append(wishes, Wish{channel.Name, b})
			}
		}
	}
	return wishes
}

// Unmet returns a warning for the bundles of p that the catalogs cannot install.
// Those that require the same share one.
func Unmet(catalogs []resolve.Catalog, p *catalog.Package) []*finding.Finding {
	var order []string
	names, causes := map[string][]string{}, map[string]*finding.Finding{}
	for _, w := range Dependants(p) {
		_, failure := Install(catalogs, w)
		if failure == nil {
			continue
		}
		var key []byte
		for _, property := range w.Bundle.Properties {
			if IsRequirement(property) {
				key = append(append(key, property.Type...), property.Value...)
			}
		}
		if causes[string(key)] == nil {
			order, causes[string(key)] = append(order, string(key)), failure
		}
		names[string(key)] = append(names[string(key)], w.Bundle.Name)
	}
	var found []*finding.Finding
	for _, key := range order {
		f := finding.New(finding.CatalogDependencyUnmet, "package "+p.Name, "%s cannot be installed without another catalog", finding.List(names[key]))
		if f.Causes = withoutRemedies(causes[key].Causes); len(f.Causes) == 0 {
			f.Causes = withoutRemedies([]*finding.Finding{causes[key]})
		}
		found = append(found, f.WithRemedy("add what is required, or have users add the catalog that holds it").AsWarning())
	}
	return found
}

// withoutRemedies leaves out the resolver's next steps, which are for a cluster.
func withoutRemedies(all []*finding.Finding) []*finding.Finding {
	var out []*finding.Finding
	for _, f := range all {
		out = append(out, &finding.Finding{Code: f.Code, Object: f.Object, Message: f.Message, Causes: withoutRemedies(f.Causes)})
	}
	return out
}
