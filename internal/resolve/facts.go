package resolve

import (
	"encoding/json"
	"fmt"
	"slices"
	"unique"

	"github.com/davit/davit/internal/catalog"
)

// A trait is something that an operator has and a requirement can ask for by
// name: its package, an API or a label. Traits compare equal across catalogs.
type trait = unique.Handle[traitValue]

type traitValue struct {
	// property is the type of the property that confers it.
	property string
	name     string
	api      catalog.GVK
}

// noTrait is the zero trait.
var noTrait trait

func packageTrait(name string) trait {
	return unique.Make(traitValue{property: catalog.PropertyPackage, name: name})
}

func apiTrait(api catalog.GVK) trait {
	return unique.Make(traitValue{property: catalog.PropertyGVK, api: api})
}

func labelTrait(label string) trait {
	return unique.Make(traitValue{property: catalog.PropertyLabel, name: label})
}

// exclusive reports whether a namespace has room for only one holder of t.
func exclusive(t trait) bool { return t.Value().property != catalog.PropertyLabel }

// packageOf returns the package that t stands for, if it stands for one.
func packageOf(t trait) (string, bool) {
	if t == noTrait || t.Value().property != catalog.PropertyPackage {
		return "", false
	}
	return t.Value().name, true
}

func describeAPI(api catalog.GVK) string {
	if api.Group == "" {
		return fmt.Sprintf("%s (%s)", api.Kind, api.Version)
	}
	return fmt.Sprintf("%s (%s/%s)", api.Kind, api.Group, api.Version)
}

// facts are a bundle's properties in the form that the search uses.
type facts struct {
	*catalog.Bundle
	// traits start with the package, if it is known.
	traits       []trait
	requirements []*requirement
	withdrawn    bool
}

func (f *facts) has(t trait) bool { return slices.Contains(f.traits, t) }

// factReader reads each distinct property once: the versions of an operator
// repeat most of theirs.
type factReader struct {
	read map[propertyKey]meaning
}

type propertyKey struct{ typ, value string }

// meaning is a trait or a requirement.
type meaning struct {
	trait       trait
	requirement *requirement
}

func newFactReader() *factReader { return &factReader{read: map[propertyKey]meaning{}} }

func (r *factReader) facts(b *catalog.Bundle) *facts {
	f := &facts{Bundle: b, traits: make([]trait, 0, len(b.Properties))}
	if b.Package != "" {
		f.traits = append(f.traits, packageTrait(b.Package))
	}
	for _, p := range b.Properties {
		switch p.Type {
		case catalog.PropertyDeprecated:
			f.withdrawn = true
		case catalog.PropertyGVK, catalog.PropertyLabel, catalog.PropertyConstraint,
			catalog.PropertyPackageRequired, catalog.PropertyGVKRequired, catalog.PropertyLabelRequired:
			if m := r.meaning(p); m.requirement != nil {
				f.requirements = append(f.requirements, m.requirement)
			} else {
				f.traits = append(f.traits, m.trait)
			}
		}
	}
	return f
}

func (r *factReader) meaning(p catalog.Property) meaning {
	key := propertyKey{p.Type, string(p.Value)}
	m, known := r.read[key]
	if !known {
		m = interpret(p)
		r.read[key] = m
	}
	return m
}

// interpret turns a malformed API or label into a requirement that nothing
// meets, so that it rules out its bundle as a malformed constraint does.
func interpret(p catalog.Property) meaning {
	if p.Type != catalog.PropertyGVK && p.Type != catalog.PropertyLabel {
		return meaning{requirement: newRequirement(p, func() (*test, error) { return parseRequirement(p) })}
	}
	t, err := parseTrait(p)
	if err != nil {
		return meaning{requirement: newRequirement(p, func() (*test, error) { return nil, err })}
	}
	return meaning{trait: t}
}

// parseTrait reads an API or a label, provided or required.
func parseTrait(p catalog.Property) (trait, error) {
	if p.Type == catalog.PropertyGVK || p.Type == catalog.PropertyGVKRequired {
		var api catalog.GVK
		err := json.Unmarshal(p.Value, &api)
		return apiTrait(api), err
	}
	var label catalog.Label
	err := json.Unmarshal(p.Value, &label)
	return labelTrait(label.Label), err
}
