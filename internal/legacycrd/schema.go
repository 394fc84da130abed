package legacycrd

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
)

type schema = apiextensions.JSONSchemaProps

// openRoot is open for a whole object, whose apiVersion, kind and metadata have known types.
func openRoot(root *schema) {
	root.Type = cmp.Or(root.Type, "object")
	metadata, hasMetadata := root.Properties["metadata"]
	delete(root.Properties, "metadata")
	typeAsStrings(root, "apiVersion", "kind")
	open(root)
	if hasMetadata {
		root.Properties["metadata"] = reduceMetadata(metadata)
	}
}

func typeAsStrings(s *schema, names ...string) {
	for _, name := range names {
		if property, found := s.Properties[name]; found {
			property.Type = cmp.Or(property.Type, "string")
			s.Properties[name] = property
		}
	}
}

// open keeps the API server from pruning anything at or below s. The mark that
// does so is not inherited by the properties that a schema names.
func open(s *schema) {
	trimChoices(s, s)
	values := s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil
	if !values && s.AdditionalProperties != nil && s.AdditionalProperties.Allows {
		// It rules nothing out, and would have the values pruned in spite of the mark.
		s.AdditionalProperties = nil
	}
	// Where there is no type, null passed, and v1 would prune it.
	switch {
	case s.XIntOrString:
	case s.Type == "" && intOrString(s):
		s.XIntOrString, s.XPreserveUnknownFields, s.Nullable = true, nil, true
		s.AnyOf, s.OneOf = []schema{{Type: "integer"}, {Type: "string"}}, nil
	case s.Type == "":
		s.XPreserveUnknownFields, s.Nullable = new(true), true
	case s.Type == "object" && !values:
		s.XPreserveUnknownFields = new(true)
	case s.Type == "array" && s.Items == nil:
		s.Items = &apiextensions.JSONSchemaPropsOrArray{Schema: &schema{}}
	}
	for name, property := range s.Properties {
		open(&property)
		s.Properties[name] = property
	}
	if values {
		open(s.AdditionalProperties.Schema)
	}
	if s.Items != nil && s.Items.Schema != nil {
		open(s.Items.Schema)
	}
}

// trimChoices applies trim to the logical operators of s, which is about the same value as outer.
func trimChoices(s, outer *schema) {
	for _, choices := range [][]schema{s.AllOf, s.AnyOf, s.OneOf} {
		for i := range choices {
			trim(&choices[i], outer)
		}
	}
	if s.Not != nil {
		trim(s.Not, outer)
	}
}

// trim drops what v1 forbids under a logical operator, as far as that is no
// rule: prose, and a type that outer demands anyway.
func trim(s, outer *schema) {
	if s.Description, s.Title = "", ""; s.Type == outer.Type && !outer.Nullable {
		s.Type = ""
	}
	trimChoices(s, outer)
	for name, property := range s.Properties {
		trim(&property, new(outer.Properties[name]))
		s.Properties[name] = property
	}
	if s.Items != nil && s.Items.Schema != nil {
		items := cmp.Or(outer.Items, &apiextensions.JSONSchemaPropsOrArray{})
		trim(s.Items.Schema, cmp.Or(items.Schema, &schema{}))
	}
}

// intOrString reports whether s offers just those two types, in either order.
func intOrString(s *schema) bool {
	if len(s.AnyOf) > 0 && len(s.OneOf) > 0 {
		return false
	}
	choices := slices.Concat(s.AnyOf, s.OneOf)
	has := func(kind string) bool {
		return slices.ContainsFunc(choices, func(c schema) bool { return reflect.DeepEqual(c, schema{Type: kind}) })
	}
	return len(choices) == 2 && has("integer") && has("string")
}

// reduceMetadata drops what only repeats the form of ObjectMeta, which the API
// server enforces by itself. v1 allows rules for the name alone, and so refuses any that stay.
func reduceMetadata(s schema) schema {
	s.Type, s.Description, s.Title, s.XPreserveUnknownFields = cmp.Or(s.Type, "object"), "", "", nil
	s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return name == "name" })
	typeAsStrings(&s, "name", "generateName")
	maps.DeleteFunc(s.Properties, func(name string, property schema) bool {
		// An owner's fields are required anyway, and initializers are gone from ObjectMeta.
		return name != "name" && name != "generateName" && onlyTypes(property, name == "ownerReferences" || name == "initializers")
	})
	if len(s.Properties) == 0 {
		s.Properties = nil
	}
	if len(s.Required) == 0 {
		s.Required = nil
	}
	return s
}

// onlyTypes reports whether s and all below it have no rule but types and formats.
func onlyTypes(s schema, mayRequire bool) bool {
	below := slices.Collect(maps.Values(s.Properties))
	if s.Items != nil && s.Items.Schema != nil {
		below, s.Items = append(below, *s.Items.Schema), nil
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		below, s.AdditionalProperties = append(below, *s.AdditionalProperties.Schema), nil
	}
	if s.Type, s.Format, s.Description, s.Title, s.Nullable, s.Properties = "", "", "", "", false, nil; mayRequire {
		s.Required = nil
	}
	return reflect.DeepEqual(s, schema{}) && !slices.ContainsFunc(below, func(b schema) bool { return !onlyTypes(b, mayRequire) })
}
