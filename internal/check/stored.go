package check

import (
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

const maxNamedObjects = 10

// Stored is how the objects of a CRD fare under a new schema.
type Stored struct {
	Rejected int
	// Named describes the first few that are in the group's namespaces, by
	// field and kind of fault. It never quotes a value.
	Named []string
	// Err is why not all objects could be checked.
	Err error
}

// Pages hands over all objects of a CRD in one version, a page at a time.
type Pages func(version string, visit func([]unstructured.Unstructured)) error

// StoredObjects validates the objects of live in each version that both CRDs
// serve and whose schema narrows.
func StoredObjects(live, next *apiextensionsv1.CustomResourceDefinition, group tenancy.Group, pages Pages) Stored {
	var stored Stored
	rejected := map[types.UID]bool{}
	for i := range live.Spec.Versions {
		old := &live.Spec.Versions[i]
		now := version(next, old.Name)
		if now == nil || !old.Served || !now.Served || schemaOf(now) == nil || !narrowsSchema(schemaOf(old), schemaOf(now)) {
			continue
		}
		validate, err := validator(schemaOf(now))
		if err == nil {
			err = pages(old.Name, func(page []unstructured.Unstructured) {
				for _, object := range page {
					if fault := validate(object); fault != nil && !rejected[object.GetUID()] {
						rejected[object.GetUID()] = true
						stored.reject(object, fault, group)
					}
				}
			})
		}
		if err != nil {
			stored.Err = fmt.Errorf("version %s: %w", old.Name, err)
		}
	}
	return stored
}

func (s *Stored) reject(object unstructured.Unstructured, fault *field.Error, group tenancy.Group) {
	s.Rejected++
	visible := group.Global() || slices.Contains(group.Targets, object.GetNamespace())
	if visible && len(s.Named) < maxNamedObjects {
		ref := finding.Ref(object.GetKind(), object.GetNamespace(), object.GetName())
		s.Named = append(s.Named, fmt.Sprintf("%s (%s: %s)", ref, fault.Field, fault.Type))
	}
}

// validator returns a function that gives an object's first fault, or nil.
func validator(external *props) (func(unstructured.Unstructured) *field.Error, error) {
	var schema apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external, &schema, nil); err != nil {
		return nil, err
	}
	structural, err := structuralschema.NewStructural(&schema)
	if err != nil {
		return nil, err
	}
	v, _, err := validation.NewSchemaValidator(&schema)
	if err != nil {
		return nil, err
	}
	return func(object unstructured.Unstructured) *field.Error {
		// The API server does the same to whatever it reads from storage.
		defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, structural)
		defaulting.Default(object.Object, structural)
		var first *field.Error
		// Faults come in map order, and a message must not change by itself.
		for _, fault := range validation.ValidateCustomResource(nil, object.Object, v) {
			if first == nil || fault.Field+string(fault.Type) < first.Field+string(first.Type) {
				first = fault
			}
		}
		return first
	}, nil
}
