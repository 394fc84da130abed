package resolve_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/resolve"
)

// spec describes one bundle. Its name is PACKAGE.vN, and its version N.0.0.
type spec struct {
	name       string
	channels   []string
	edge       catalog.Edge
	ownEdge    bool
	properties []catalog.Property
}

// op describes a bundle of channel stable that replaces the one listed before it.
func op(name string, properties ...catalog.Property) spec {
	return spec{name: name, channels: []string{"stable"}, properties: properties}
}

func (s spec) in(channels ...string) spec {
	s.channels = channels
	return s
}

func (s spec) with(edge catalog.Edge) spec {
	s.edge, s.ownEdge = edge, true
	return s
}

func split(name string) (string, semver.Version) {
	pkg, major, _ := strings.Cut(name, ".v")
	return pkg, semver.MustParse(major + ".0.0")
}

func gvk(kind string) catalog.GVK { return catalog.GVK{Group: "x.io", Version: "v1", Kind: kind} }

func provides(kind string) catalog.Property {
	return catalog.NewProperty(catalog.PropertyGVK, gvk(kind))
}

func needsAPI(kind string) catalog.Property {
	return catalog.NewProperty(catalog.PropertyGVKRequired, gvk(kind))
}

func needs(pkg, versions string) catalog.Property {
	return catalog.NewProperty(catalog.PropertyPackageRequired, catalog.PackageRange{PackageName: pkg, VersionRange: versions})
}

func label(name string) catalog.Property {
	return catalog.NewProperty(catalog.PropertyLabel, catalog.Label{Label: name})
}

func needsLabel(name string) catalog.Property {
	return catalog.NewProperty(catalog.PropertyLabelRequired, catalog.Label{Label: name})
}

func property(typ, value string) catalog.Property {
	return catalog.Property{Type: typ, Value: json.RawMessage(value)}
}

func constraint(value string) catalog.Property { return property(catalog.PropertyConstraint, value) }

func rule(expression string) catalog.Property {
	return constraint(fmt.Sprintf(`{"cel":{"rule":%q}}`, expression))
}

func gvkJSON(kind string) string {
	return fmt.Sprintf(`{"gvk":{"group":"x.io","version":"v1","kind":%q}}`, kind)
}

func packageJSON(pkg, versions string) string {
	return fmt.Sprintf(`{"package":{"packageName":%q,"versionRange":%q}}`, pkg, versions)
}

func compound(key string, parts ...string) string {
	return fmt.Sprintf(`{%q:{"constraints":[%s]}}`, key, strings.Join(parts, ","))
}

var withdrawn = property(catalog.PropertyDeprecated, "{}")

// key reads NAMESPACE/NAME, or a NAME in the global namespace.
func key(name string) types.NamespacedName {
	if namespace, rest, found := strings.Cut(name, "/"); found {
		return types.NamespacedName{Namespace: namespace, Name: rest}
	}
	return types.NamespacedName{Namespace: "olm", Name: name}
}

// cat builds a catalog. A package's default channel is stable, or else its first.
func cat(name string, specs ...spec) resolve.Catalog {
	var b catalog.Builder
	edges := map[[2]string][]catalog.Edge{}
	defaults := map[string]string{}
	for _, s := range specs {
		pkg, version := split(s.name)
		b.AddBundle(catalog.Bundle{Name: s.name, Package: pkg, Version: version, Properties: s.properties})
		for _, channel := range s.channels {
			edge, before := s.edge, edges[[2]string{pkg, channel}]
			if edge.Name = s.name; !s.ownEdge && len(before) > 0 {
				edge.Replaces = before[len(before)-1].Name
			}
			edges[[2]string{pkg, channel}] = append(before, edge)
			if defaults[pkg] == "" || channel == "stable" {
				defaults[pkg] = channel
			}
		}
	}
	for pkg, channel := range defaults {
		b.AddPackage(pkg, channel)
	}
	for at, list := range edges {
		b.AddChannel(at[0], at[1], list)
	}
	return resolve.Catalog{Key: key(name), Index: b.Build()}
}

func priority(n int, c resolve.Catalog) resolve.Catalog {
	c.Priority = n
	return c
}

// sub is a Subscription named for its package, to channel stable of catalog main.
func sub(pkg string, changes ...func(*resolve.Subscription)) resolve.Subscription {
	s := resolve.Subscription{Name: pkg, Catalog: key("main"), Package: pkg, Channel: "stable"}
	for _, change := range changes {
		change(&s)
	}
	return s
}

func at(csv string) func(*resolve.Subscription) {
	return func(s *resolve.Subscription) { s.Installed = csv }
}

func channel(name string) func(*resolve.Subscription) {
	return func(s *resolve.Subscription) { s.Channel = name }
}

func from(name string) func(*resolve.Subscription) {
	return func(s *resolve.Subscription) { s.Catalog = key(name) }
}

func starting(csv string) func(*resolve.Subscription) {
	return func(s *resolve.Subscription) { s.StartingCSV = csv }
}

func hold(s *resolve.Subscription) { s.Hold = true }

func csv(name string, properties ...catalog.Property) resolve.Installed {
	pkg, version := split(name)
	own := catalog.NewProperty(catalog.PropertyPackage, catalog.PackageValue{PackageName: pkg, Version: version.String()})
	return resolve.Installed{Name: name, Version: version, Properties: append(slices.Clone(properties), own)}
}

// input gathers catalogs, Subscriptions and CSVs. Loose bundles make up catalog main.
func input(parts ...any) resolve.Input {
	in := resolve.Input{Namespace: "ns"}
	var loose []spec
	for _, part := range parts {
		switch part := part.(type) {
		case spec:
			loose = append(loose, part)
		case []spec:
			loose = append(loose, part...)
		case resolve.Catalog:
			in.Catalogs = append(in.Catalogs, part)
		case resolve.Subscription:
			in.Subscriptions = append(in.Subscriptions, part)
		case resolve.Installed:
			in.Installed = append(in.Installed, part)
		default:
			panic(fmt.Sprintf("no part of an input: %T", part))
		}
	}
	if len(loose) > 0 {
		in.Catalogs = append(in.Catalogs, cat("main", loose...))
	}
	return in
}

// summary gives each unit as "[SUBSCRIPTIONS] CHANGES", then the codes of
// failures after "!" and of held upgrades after "~". A generated dependency has
// a "+", and a catalog or channel is shown if it is not main or stable.
func summary(result resolve.Result) string {
	var parts []string
	for _, unit := range result.Units {
		words := []string{fmt.Sprint(unit.Subscriptions)}
		for _, c := range unit.Changes {
			word := c.Entry.Bundle.Name
			if c.Subscription == "" {
				word = "+" + word
			}
			if c.From != "" {
				word = c.From + ">" + word
			}
			if c.Channel != "stable" {
				word += ":" + c.Channel
			}
			if c.Catalog != key("main") {
				word += "@" + strings.TrimPrefix(c.Catalog.String(), "olm/")
			}
			words = append(words, word)
		}
		parts = append(parts, strings.Join(words, " "))
	}
	for _, name := range slices.Sorted(maps.Keys(result.Outcomes)) {
		if f := result.Outcomes[name].Failure; f != nil {
			parts = append(parts, name+"!"+string(f.Code))
		}
		if f := result.Outcomes[name].Held; f != nil {
			parts = append(parts, name+"~"+string(f.Code))
		}
	}
	return cmp.Or(strings.Join(parts, "; "), "nothing")
}

// messages gives every finding of a result in full.
func messages(result resolve.Result) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(result.Outcomes)) {
		if f := result.Outcomes[name].Failure; f != nil {
			lines = append(lines, "failure "+string(f.Code)+": "+f.Error())
		}
		if f := result.Outcomes[name].Held; f != nil {
			lines = append(lines, "held "+string(f.Code)+": "+f.Error())
		}
	}
	return strings.Join(lines, "\n")
}
