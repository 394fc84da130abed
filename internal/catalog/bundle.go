package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
)

// admit checks a bundle by itself, and swaps its properties for the pool's.
func (p *pool) admit(b *Bundle) error {
	switch {
	case b.Package == "":
		return errors.New("it names no package")
	case len(validation.IsDNS1123Subdomain(b.Name)) > 0:
		return errors.New("the name of a CSV is at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end")
	}
	if err := b.Version.Validate(); err != nil {
		return fmt.Errorf("version %q: %w", b.Version, err)
	}
	given := b.Properties
	if !slices.ContainsFunc(given, func(p Property) bool { return p.Type == PropertyPackage }) {
		given = append(slices.Clip(given), NewProperty(PropertyPackage, PackageValue{b.Package, b.Version.String()}))
	}
	b.Properties = make([]Property, 0, len(given))
	for _, property := range given {
		if property.Type == PropertyBundleObject || property.Type == PropertyCSVMetadata {
			continue
		}
		held, err := p.property(property)
		if err != nil {
			return err
		}
		b.Properties = append(b.Properties, held)
	}
	id, err := Identify(b.Properties)
	if err == nil && (id.PackageName != b.Package || id.Version != b.Version.String()) {
		return fmt.Errorf("its %s property says %q at %q, but it is %q at %q",
			PropertyPackage, id.PackageName, id.Version, b.Package, b.Version)
	}
	return err
}

// Identify returns the value of the one olm.package property.
func Identify(properties []Property) (PackageValue, error) {
	var id PackageValue
	found := 0
	for _, p := range properties {
		if p.Type != PropertyPackage {
			continue
		}
		found++
		if err := Decode(p.Value, &id); err != nil {
			return id, fmt.Errorf("property %q: %w", p.Type, err)
		}
	}
	if found != 1 {
		return id, fmt.Errorf("it has %d %s properties, and needs exactly one", found, PropertyPackage)
	}
	return id, nil
}

// checkShape refuses values that do not decode. What ranges and constraints
// mean is for the resolver, which can tell the Subscription that meets them.
func checkShape(typ string, value json.RawMessage) error {
	switch typ {
	case "":
		return errors.New("it has no type")
	case PropertyGVK, PropertyGVKRequired:
		return Decode(value, new(GVK))
	case PropertyPackageRequired:
		return Decode(value, new(PackageRange))
	case PropertyLabel, PropertyLabelRequired:
		return Decode(value, new(Label))
	}
	return nil
}

// settleBundles leaves at most one bundle to each name.
func (a *assembly) settleBundles() {
	a.settled = make(map[string]declared[*Bundle], len(a.bundles))
	for name, all := range a.bundles {
		kept := all
		if !agree(all, sameBundle) {
			// A version bump that forgot the name does not take the older release along.
			kept = slices.DeleteFunc(slices.Clone(all), func(d declared[Bundle]) bool { return !namedForVersion(d.value) })
		}
		about := Problem{Bundle: name}
		switch {
		case len(kept) == 0 || !agree(kept, sameBundle):
			a.report(about, finding.New(finding.CatalogDuplicate, origins(all),
				"bundle %q is dropped: it is declared %d times with different content", name, len(all)).
				WithRemedy("remove or rename all but one"))
			continue
		case len(kept) < len(all):
			a.report(about, finding.New(finding.CatalogDuplicate, origins(all),
				"bundles of different versions are named %q, and only %s is kept", name, kept[0].value.Version).
				WithRemedy("give each version a name of its own"))
		case len(all) > 1:
			a.report(about, repeated(all, "bundle", name))
		}
		bundle := kept[0].value
		a.settled[name] = declared[*Bundle]{origins(kept), &bundle}
	}
}

func namedForVersion(b Bundle) bool {
	rest, ok := strings.CutSuffix(b.Name, b.Version.String())
	return ok && rest == strings.TrimRight(rest, "0123456789")
}

func sameBundle(a, b Bundle) bool {
	return a.Image == b.Image && a.Location == b.Location && a.Deprecation == b.Deprecation &&
		slices.EqualFunc(a.Properties, b.Properties, func(a, b Property) bool {
			return a.Type == b.Type && bytes.Equal(a.Value, b.Value)
		})
}

func repeated[T any](all []declared[T], kind, name string) *finding.Finding {
	return finding.New(finding.CatalogDuplicate, origins(all), "%s %q is declared %d times", kind, name, len(all)).
		WithRemedy("remove all but one").AsWarning()
}

// members returns the bundles that the channels hold, and reports the others.
func (a *assembly) members(channels []*Channel) []*Bundle {
	held, listed := map[string]bool{}, map[string]bool{}
	for _, c := range channels {
		for _, e := range c.Entries {
			held[e.Bundle.Name] = true
		}
	}
	for _, all := range a.channels {
		for _, d := range all {
			for _, e := range d.value {
				listed[e.Name] = true
			}
		}
	}
	bundles := make([]*Bundle, 0, len(held))
	for _, name := range slices.Sorted(maps.Keys(a.settled)) {
		switch d := a.settled[name]; {
		case held[name]:
			bundles = append(bundles, d.value)
		case !listed[name] && len(a.lostChannels) == 0:
			a.report(Problem{Bundle: name}, finding.New(finding.CatalogBundleInvalid, d.origin,
				"bundle %q is dropped: it is in no channel of package %q", name, a.name).WithRemedy("add it to a channel"))
		}
	}
	return bundles
}

// checkVersions warns of bundles that no range can tell apart. They stay,
// because edges go by name.
func (a *assembly) checkVersions(bundles []*Bundle) {
	first := make(map[string]string, len(bundles))
	for _, b := range bundles {
		// The whole value counts, since it may hold a release as well.
		i := slices.IndexFunc(b.Properties, func(p Property) bool { return p.Type == PropertyPackage })
		id := string(b.Properties[i].Value)
		if other, taken := first[id]; taken {
			a.report(Problem{Bundle: b.Name}, finding.New(finding.CatalogDuplicate, a.settled[b.Name].origin,
				"bundles %q and %q both have version %s", other, b.Name, b.Version).AsWarning())
			continue
		}
		first[id] = b.Name
	}
}
