package bundle

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/manifest"
)

// decodeList reads a list of dependencies or properties, and passes each
// through convert.
func decodeList(list json.RawMessage, convert func(catalog.Property) (catalog.Property, error)) ([]catalog.Property, error) {
	var entries []struct {
		Type  string          `json:"type"`
		Value json.RawMessage `json:"value"`
	}
	if err := json.Unmarshal(list, &entries); err != nil {
		return nil, fmt.Errorf("is not a list of type and value: %s", explain(err))
	}
	properties := make([]catalog.Property, len(entries))
	for i, entry := range entries {
		if entry.Type == "" || entry.Value == nil {
			return nil, fmt.Errorf("entry %d needs a type and a value", i+1)
		}
		value, err := manifest.Canonical(entry.Value)
		if err == nil {
			properties[i], err = convert(catalog.Property{Type: entry.Type, Value: value})
		}
		if err != nil {
			return nil, fmt.Errorf("entry %d (%s): %w", i+1, entry.Type, err)
		}
	}
	return properties, nil
}

// toRequirement turns a dependency into the property that demands it.
func toRequirement(dependency catalog.Property) (catalog.Property, error) {
	switch dependency.Type {
	case catalog.PropertyPackage, catalog.PropertyGVK, catalog.PropertyLabel:
		dependency.Type += ".required"
	case catalog.PropertyPackageRequired, catalog.PropertyGVKRequired, catalog.PropertyLabelRequired, catalog.PropertyConstraint:
	default:
		return dependency, errors.New("the type of a dependency is olm.package, olm.gvk, olm.label or olm.constraint")
	}
	return checkProperty(dependency)
}

// checkProperty gives the values that the resolver compares their one form.
func checkProperty(p catalog.Property) (catalog.Property, error) {
	switch p.Type {
	case catalog.PropertyPackageRequired:
		return checkPackageRange(p)
	case catalog.PropertyGVK, catalog.PropertyGVKRequired:
		var gvk catalog.GVK
		if json.Unmarshal(p.Value, &gvk) != nil || gvk.Kind == "" || gvk.Version == "" {
			return p, errors.New("the value needs a group, a version and a kind")
		}
		return catalog.NewProperty(p.Type, gvk), nil
	case catalog.PropertyLabel, catalog.PropertyLabelRequired:
		var label catalog.Label
		if json.Unmarshal(p.Value, &label) != nil || label.Label == "" {
			return p, errors.New("the value needs a label")
		}
		return catalog.NewProperty(p.Type, label), nil
	}
	return p, nil
}

func checkPackageRange(p catalog.Property) (catalog.Property, error) {
	// A dependency says version where a property says versionRange.
	var value struct {
		catalog.PackageRange
		Version string `json:"version"`
	}
	err := json.Unmarshal(p.Value, &value)
	written := cmp.Or(value.VersionRange, value.Version)
	if err != nil || value.PackageName == "" || written == "" {
		return p, errors.New(`the value needs a packageName and a range of versions such as ">=1.2.0"`)
	}
	value.VersionRange = withoutV(written)
	if _, err := catalog.ParseRange(value.VersionRange); err != nil {
		return p, fmt.Errorf(`%q is not a range of versions such as ">=1.2.0"`, written)
	}
	return catalog.NewProperty(p.Type, value.PackageRange), nil
}

var leadingV = regexp.MustCompile(`(^|[\s<>=!|])v(\d)`)

// withoutV takes the v off the versions of a range.
func withoutV(versions string) string { return leadingV.ReplaceAllString(versions, "$1$2") }
