// Package crdschema says what a new schema of a CRD does to objects, and how it
// differs from the old. It is pure, and never quotes an object's values.
package crdschema

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type props = apiextensionsv1.JSONSchemaProps

// Version returns a version of a CRD, or nil.
func Version(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	for i := range crd.Spec.Versions {
		if crd.Spec.Versions[i].Name == name {
			return &crd.Spec.Versions[i]
		}
	}
	return nil
}

// Of returns the schema of a version, or nil.
func Of(v *apiextensionsv1.CustomResourceDefinitionVersion) *apiextensionsv1.JSONSchemaProps {
	if v == nil || v.Schema == nil {
		return nil
	}
	return v.Schema.OpenAPIV3Schema
}

// Validator holds objects that were read under one schema against another.
type Validator struct {
	from, to *schema.Structural
	openAPI  validation.SchemaValidator
	rules    *rules
}

// NewValidator compiles to. from may be nil.
func NewValidator(from, to *apiextensionsv1.JSONSchemaProps) (*Validator, error) {
	if to == nil {
		return nil, errors.New("there is no schema")
	}
	v := &Validator{}
	if from != nil {
		// A CRD from before Kubernetes 1.16 need not be structural, and then has no defaults.
		v.from, _, _ = structural(from)
	}
	var internal *apiextensions.JSONSchemaProps
	var err error
	if v.to, internal, err = structural(to); err != nil {
		return nil, err
	}
	if err := defaulting.PruneDefaults(v.to); err != nil {
		return nil, err
	}
	if v.openAPI, _, err = validation.NewSchemaValidator(internal); err != nil {
		return nil, err
	}
	return v, nil
}

func structural(external *props) (*schema.Structural, *apiextensions.JSONSchemaProps, error) {
	var internal apiextensions.JSONSchemaProps
	// The conversion shares memory with its input, and the result is changed.
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external.DeepCopy(), &internal, nil); err != nil {
		return nil, nil, err
	}
	s, err := schema.NewStructural(&internal)
	return s, &internal, err
}

// Pruned returns the sorted paths of the fields that the object would lose. One
// that only has its default does not count: reading may have filled it in.
func (v *Validator) Pruned(object map[string]any) []string {
	written := runtime.DeepCopyJSON(object)
	dropDefaults(written, v.from)
	return pruning.PruneWithOptions(written, v.to, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
}

func dropDefaults(value any, s *schema.Structural) {
	if s == nil {
		return
	}
	switch typed := value.(type) {
	case []any:
		for _, item := range typed {
			dropDefaults(item, s.Items)
		}
	case map[string]any:
		for name, child := range typed {
			described, found := s.Properties[name]
			switch {
			case found && hasDefault(child, &described):
				delete(typed, name)
			case found:
				dropDefaults(child, &described)
			case s.AdditionalProperties != nil:
				dropDefaults(child, s.AdditionalProperties.Structural)
			}
		}
	}
}

func hasDefault(value any, s *schema.Structural) bool {
	if s.Default.Object == nil {
		return false
	}
	filled := runtime.DeepCopyJSONValue(s.Default.Object)
	defaulting.Default(filled, s)
	return reflect.DeepEqual(value, filled)
}

// Faults returns, sorted, why the schema rejects the object, status included.
// It changes the object as the API server does to whatever it reads from storage.
func (v *Validator) Faults(ctx context.Context, object map[string]any) ([]string, error) {
	pruning.Prune(object, v.to, true)
	defaulting.PruneNonNullableNullsWithoutDefaults(object, v.to)
	defaulting.Default(object, v.to)
	errs := slices.Concat(
		validation.ValidateCustomResource(nil, object, v.openAPI),
		objectmeta.Validate(ctx, nil, object, v.to, false),
		listtype.ValidateListSetsAndMaps(nil, v.to, object),
	)
	var faults []string
	for _, err := range errs {
		faults = append(faults, at(err, describe(err)))
	}
	if !slices.ContainsFunc(errs, misshapen) {
		if v.rules == nil {
			v.rules = compile(v.to)
		}
		broken, err := v.rules.broken(ctx, object)
		if err != nil {
			return nil, err
		}
		faults = append(faults, broken...)
	}
	slices.Sort(faults) // They come in map order, and a message must not change by itself.
	return slices.Compact(faults), nil
}

// misshapen tells the faults after which the API server runs no CEL rule: the
// rules, and the estimates of their cost, rely on types and sizes.
func misshapen(err *field.Error) bool {
	return slices.Contains([]field.ErrorType{
		field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid,
	}, err.Type)
}

// describe passes on only those details that quote nothing but the schema.
func describe(err *field.Error) string {
	switch err.Type {
	case field.ErrorTypeNotSupported, field.ErrorTypeTooLong, field.ErrorTypeTooMany:
		return err.Detail
	case field.ErrorTypeTypeInvalid:
		return "wrong type or format"
	}
	if bound, found := strings.CutPrefix(err.Detail, err.Field+" in body should "); found {
		return "should " + bound
	}
	return err.Type.String()
}

func at(err *field.Error, text string) string {
	if root := (*field.Path)(nil); err.Field == root.String() {
		return fmt.Sprintf("%.120s", text)
	}
	return fmt.Sprintf("%.120s: %.120s", err.Field, text)
}
