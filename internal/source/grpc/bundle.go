package grpc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/catalog"
)

// bundleOf keeps what the resolver needs of a message.
func bundleOf(m *api.Bundle) (catalog.Bundle, error) {
	b := catalog.Bundle{Name: m.CsvName, Package: m.PackageName, Image: m.BundlePath, Deprecation: m.GetDeprecation().GetMessage()}
	var err error
	if b.Properties, err = propertiesOf(m); err != nil {
		return b, err
	}
	text := m.Version
	if text == "" {
		text = declaredVersion(m, b.Properties)
	}
	if b.Version, err = semver.Parse(text); err != nil {
		return b, fmt.Errorf("its version %q is not a semantic version such as 1.2.0", text)
	}
	return b, nil
}

// declaredVersion is for old servers, which leave the field empty.
func declaredVersion(m *api.Bundle, properties []catalog.Property) string {
	if id, err := catalog.Identify(properties); err == nil {
		return id.Version
	}
	var csv struct{ Spec struct{ Version string } }
	_ = json.Unmarshal([]byte(m.CsvJson), &csv) // The caller reports an empty version.
	return csv.Spec.Version
}

// propertiesOf merges the three ways in which a message tells of APIs and
// dependencies. New servers say each thing in all three, and old ones in one.
func propertiesOf(m *api.Bundle) ([]catalog.Property, error) {
	var all []catalog.Property
	for _, p := range m.Properties {
		all = append(all, catalog.Property{Type: p.GetType(), Value: json.RawMessage(p.GetValue())})
	}
	for _, d := range m.Dependencies {
		p := catalog.Property{Type: d.GetType(), Value: json.RawMessage(d.GetValue())}
		switch p.Type {
		case catalog.PropertyGVK:
			p.Type = catalog.PropertyGVKRequired
		case catalog.PropertyLabel:
			p.Type = catalog.PropertyLabelRequired
		case catalog.PropertyPackage:
			var value catalog.PackageValue
			if err := catalog.Decode(p.Value, &value); err != nil {
				return nil, fmt.Errorf("dependency %q: %w", p.Type, err)
			}
			p = catalog.NewProperty(catalog.PropertyPackageRequired, catalog.PackageRange{PackageName: value.PackageName, VersionRange: value.Version})
		}
		all = append(all, p)
	}
	add := func(typ string, apis []*api.GroupVersionKind) {
		for _, a := range apis {
			all = append(all, catalog.NewProperty(typ, catalog.GVK{Group: a.GetGroup(), Version: a.GetVersion(), Kind: a.GetKind()}))
		}
	}
	add(catalog.PropertyGVK, m.ProvidedApis)
	add(catalog.PropertyGVKRequired, m.RequiredApis)
	return distinct(all), nil
}

// distinct drops properties that say the same in another spelling.
func distinct(all []catalog.Property) []catalog.Property {
	type key struct{ typ, value string }
	seen := map[key]bool{}
	out := all[:0]
	for _, p := range all {
		if k := (key{p.Type, string(canonical(p))}); !seen[k] {
			seen[k] = true
			out = append(out, p)
		}
	}
	return out
}

// canonical leaves a malformed value as it is, for the builder to report.
func canonical(p catalog.Property) []byte {
	switch p.Type {
	case catalog.PropertyGVK, catalog.PropertyGVKRequired:
		return respell[catalog.GVK](p)
	case catalog.PropertyPackageRequired:
		return respell[catalog.PackageRange](p)
	}
	var compact bytes.Buffer
	if json.Compact(&compact, p.Value) != nil {
		return p.Value
	}
	return compact.Bytes()
}

func respell[V catalog.GVK | catalog.PackageRange](p catalog.Property) []byte {
	var value V
	if json.Unmarshal(p.Value, &value) != nil {
		return p.Value
	}
	return catalog.NewProperty(p.Type, value).Value
}

// objectsOf returns the manifests in a message. As under OLM, CsvJson is the
// CSV, whatever Object has of that kind.
func objectsOf(m *api.Bundle) []json.RawMessage {
	var objects []json.RawMessage
	if m.CsvJson != "" {
		objects = append(objects, json.RawMessage(m.CsvJson))
	}
	for _, object := range m.Object {
		if m.CsvJson == "" || !isCSV(object) {
			objects = append(objects, json.RawMessage(object))
		}
	}
	return objects
}

func isCSV(object string) bool {
	// This spares parsing the CRDs, which are most of the bytes.
	if !strings.Contains(object, v1alpha1.ClusterServiceVersionKind) {
		return false
	}
	var typed struct{ Kind string }
	return json.Unmarshal([]byte(object), &typed) == nil && typed.Kind == v1alpha1.ClusterServiceVersionKind
}

// isContent reports whether a property repeats what CsvJson and Object hold.
func isContent(p *api.Property) bool {
	return p.GetType() == catalog.PropertyBundleObject || p.GetType() == catalog.PropertyCSVMetadata
}

// The bytes that a load spends on a bundle and on a list item, besides their text.
const perBundle, perItem = 512, 64

func edgeWeight(m *api.Bundle) int {
	weight := 4*perItem + len(m.PackageName) + len(m.ChannelName) + len(m.CsvName) + len(m.Replaces) + len(m.SkipRange)
	for _, name := range m.Skips {
		weight += perItem/2 + len(name)
	}
	return weight
}

func bundleWeight(m *api.Bundle) int {
	weight := perBundle + len(m.Version) + len(m.BundlePath) + len(m.GetDeprecation().GetMessage())
	for _, p := range m.Properties {
		if !isContent(p) {
			weight += perItem + len(p.GetType()) + len(p.GetValue())
		}
	}
	for _, d := range m.Dependencies {
		weight += perItem + len(d.GetType()) + len(d.GetValue())
	}
	for _, apis := range [][]*api.GroupVersionKind{m.ProvidedApis, m.RequiredApis} {
		for _, a := range apis {
			weight += perItem + len(a.GetGroup()) + len(a.GetVersion()) + len(a.GetKind())
		}
	}
	return weight
}
