package check

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/davit/davit/internal/crdschema"
)

type props = apiextensionsv1.JSONSchemaProps

// narrows reports whether next may refuse or drop anything that live serves.
// Where a change is not plainly a widening, it says yes.
func narrows(live, next *apiextensionsv1.CustomResourceDefinition) bool {
	for i := range live.Spec.Versions {
		old := &live.Spec.Versions[i]
		now := version(next, old.Name)
		switch {
		case now == nil:
			return true
		case !old.Served:
		case !now.Served, losesSubresource(old.Subresources, now.Subresources), narrowsSchema(schemaOf(old), schemaOf(now)):
			return true
		}
	}
	return false
}

func schemaOf(v *apiextensionsv1.CustomResourceDefinitionVersion) *props { return crdschema.Of(v) }

func losesSubresource(old, now *apiextensionsv1.CustomResourceSubresources) bool {
	if old == nil {
		return false
	}
	if now == nil {
		now = &apiextensionsv1.CustomResourceSubresources{}
	}
	return old.Status != nil && now.Status == nil || old.Scale != nil && now.Scale == nil
}

func narrowsSchema(old, now *props) bool {
	if old == nil || now == nil {
		return old != now
	}
	if !equality.Semantic.DeepEqual(constraints(*old), constraints(*now)) || !contains(old.Required, now.Required) {
		return true
	}
	if len(now.Enum) > 0 && (len(old.Enum) == 0 || !contains(now.Enum, old.Enum)) {
		return true
	}
	// Where any field was welcome, a newly described one is a new constraint.
	if old.XPreserveUnknownFields != nil && *old.XPreserveUnknownFields && len(now.Properties) > len(old.Properties) {
		return true
	}
	for name, oldField := range old.Properties {
		if field, kept := now.Properties[name]; !kept || narrowsSchema(&oldField, &field) {
			return true
		}
	}
	return narrowsSchema(items(old), items(now)) || narrowsSchema(values(old), values(now))
}

// constraints blanks what narrowsSchema compares by itself, and what has no
// bearing on which objects are valid.
func constraints(p props) props {
	p.Properties, p.Items, p.AdditionalProperties, p.Required, p.Enum = nil, nil, nil, nil, nil
	p.Description, p.Title, p.Example, p.ExternalDocs, p.Default, p.XMapType = "", "", nil, nil, nil, nil
	if p.XListType != nil && *p.XListType == "atomic" {
		p.XListType = nil
	}
	return p
}

func items(p *props) *props {
	if p.Items == nil {
		return nil
	}
	return p.Items.Schema
}

func values(p *props) *props {
	if p.AdditionalProperties == nil {
		return nil
	}
	return p.AdditionalProperties.Schema
}

func contains[T any](all, some []T) bool {
	return !slices.ContainsFunc(some, func(s T) bool {
		return !slices.ContainsFunc(all, func(a T) bool { return equality.Semantic.DeepEqual(a, s) })
	})
}
