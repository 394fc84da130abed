package crdschema

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// withSpec returns the schema of an object whose spec has that one.
func withSpec(t *testing.T, text string) *props {
	t.Helper()
	spec := props{Type: "object"}
	if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	return &props{Type: "object", Properties: map[string]props{"spec": spec}}
}

func object(t *testing.T, spec string) map[string]any {
	t.Helper()
	var out map[string]any
	if err := utilyaml.Unmarshal([]byte("{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}, spec: "+spec+"}"), &out); err != nil {
		t.Fatal(err)
	}
	return out
}

func validator(t *testing.T, from, to string) *Validator {
	t.Helper()
	v, err := NewValidator(withSpec(t, from), withSpec(t, to))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// Wherever an object has the word "private", no fault may repeat it.
func TestFaults(t *testing.T) {
	const a = "properties: {a: {type: string}}"
	const numbers = "properties: {a: {type: array, items: {type: integer}}}"
	many := "{a: [" + strings.Repeat("1,", 200) + "1]}"
	for name, tc := range map[string]struct {
		schema, spec string
		want         []string
	}{
		"fit":                 {"{" + a + "}", "{a: private}", nil},
		"required":            {"{required: [b, c]}", "{}", []string{"spec.b: Required value", "spec.c: Required value"}},
		"required by default": {"{required: [b], properties: {b: {type: integer, default: 1}}}", "{}", nil},
		"null":                {"{" + a + "}", "{a: null}", nil},
		"pattern":             {"{properties: {a: {type: string, pattern: '^x$'}}}", "{a: private}", []string{"spec.a: should match '^x$'"}},
		"enum":                {"{properties: {a: {type: string, enum: [x]}}}", "{a: private}", []string{`spec.a: supported values: "x"`}},
		"format":              {"{properties: {a: {type: string, format: date}}}", "{a: private}", []string{"spec.a: wrong type or format"}},
		"type":                {"{properties: {a: {type: integer}}}", "{a: private}", []string{"spec.a: wrong type or format"}},
		"maximum":             {"{properties: {a: {type: integer, maximum: 3}}}", "{a: 77}", []string{"spec.a: should be less than or equal to 3"}},
		"set":                 {"{properties: {a: {type: array, x-kubernetes-list-type: set, items: {type: string}}}}", "{a: [private, private]}", []string{"spec.a[1]: Duplicate value"}},
		"map": {
			"{properties: {a: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: {type: object, properties: {k: {type: string}}}}}}",
			"{a: [{k: private}, {k: private}]}", []string{"spec.a[1]: Duplicate value"},
		},
		"embedded resource": {
			"{properties: {a: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}}}",
			"{a: {apiVersion: v1}}", []string{"spec.a.kind: Required value"},
		},
		"rule":         {"{" + a + `, x-kubernetes-validations: [{rule: "self.a == 'x'"}]}`, "{a: private}", []string{"spec: breaks the rule: self.a == 'x'"}},
		"rule is kept": {"{" + a + `, x-kubernetes-validations: [{rule: "self.a == 'x'"}]}`, "{a: x}", nil},
		"rule with a message and a field": {
			"{" + a + `, x-kubernetes-validations: [{rule: "self.a == 'x'", message: only x, messageExpression: self.a, fieldPath: .a}]}`,
			"{a: private}", []string{"spec.a: breaks the rule: only x"},
		},
		"rule that fails to evaluate": {
			"{" + a + `, x-kubernetes-validations: [{rule: "{'x': true}[self.a]", message: lookup}]}`, "{a: private}", []string{"spec: causes an error in the rule: lookup"},
		},
		"rule sees defaults":             {"{properties: {b: {type: integer, default: 1}}, x-kubernetes-validations: [{rule: self.b == 1}]}", "{}", nil},
		"rule is spared a misshapen one": {"{required: [a], " + a + `, x-kubernetes-validations: [{rule: "self.a == 'x'"}]}`, "{}", []string{"spec.a: Required value"}},
		"transition rule":                {"{" + a + ", x-kubernetes-validations: [{rule: self.a != oldSelf.a}]}", "{a: private}", nil},
		"rule for new objects alone":     {"{" + a + `, x-kubernetes-validations: [{rule: "oldSelf.hasValue() || self.a == 'x'", optionalOldSelf: true}]}`, "{a: private}", nil},
		"costly rule": {
			"{" + numbers + `, x-kubernetes-validations: [{rule: "self.a.all(x, self.a.all(y, self.a.all(z, x == z)))"}]}`, many,
			[]string{"its rules cost more than the API server allows"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, err := validator(t, "{}", tc.schema).Faults(t.Context(), object(t, tc.spec))
			if diff := cmp.Diff(tc.want, got); diff != "" || err != nil {
				t.Errorf("error %v; faults (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestRuleThatCannotBeRunRejectsNothing(t *testing.T) {
	if faults, err := validator(t, "{}", "{x-kubernetes-validations: [{rule: fromTheFuture(self)}]}").Faults(t.Context(), object(t, "{}")); err == nil {
		t.Errorf("an unknown function gives no error, and the faults %v", faults)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if faults, err := validator(t, "{}", `{x-kubernetes-validations: [{rule: "false"}]}`).Faults(ended, object(t, "{}")); !errors.Is(err, context.Canceled) {
		t.Errorf("after the deadline: faults %v, error %v", faults, err)
	}
}

func TestValidatorLeavesTheSchemaAlone(t *testing.T) {
	const text = `{x-kubernetes-validations: [{rule: "false", message: never}]}`
	schema := withSpec(t, text)
	v, err := NewValidator(schema, schema)
	if err == nil {
		_, err = v.Faults(t.Context(), object(t, "{}"))
	}
	if diff := cmp.Diff(withSpec(t, text), schema); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestPruned(t *testing.T) {
	const from = `{properties: {a: {type: string}, b: {type: integer, default: 1},
	  c: {type: object, default: {}, properties: {d: {type: string, default: x}}}, list: {type: array, items: {type: object, properties: {e: {type: string, default: x}}}}}}`
	const to = "{properties: {list: {type: array, items: {type: object}}}}"
	for _, tc := range []struct {
		to, spec string
		want     []string
	}{
		{to, "{b: 1, c: {d: x}, list: [{e: x}]}", nil},
		{to, "{a: x, b: 2, c: {d: z}, list: [{e: x}, {e: z}]}", []string{"spec.a", "spec.b", "spec.c", "spec.list[1].e"}},
		{"{x-kubernetes-preserve-unknown-fields: true}", "{a: x}", nil},
	} {
		given := object(t, tc.spec)
		got := validator(t, strings.ReplaceAll(from, "\t", ""), tc.to).Pruned(given)
		if diff := cmp.Diff(tc.want, got) + cmp.Diff(object(t, tc.spec), given); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tc.spec, diff)
		}
	}
}

func TestRisks(t *testing.T) {
	crd := func(field string) *apiextensionsv1.CustomResourceDefinition {
		schema := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: withSpec(t, "{properties: {"+field+"}}")}
		return &apiextensionsv1.CustomResourceDefinition{Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Schema: schema}},
		}}
	}
	// The way back from each of these is safe.
	for _, tc := range [][3]string{
		{"a: {}", "", "v1 .spec.a (removed)"},
		{"a: {description: old}", "a: {description: new, pattern: x, maxLength: 3}", "v1 .spec.a (maxLength, pattern)"},
		{"a: {minimum: 1}", "a: {minimum: 2}", "v1 .spec.a (minimum)"},
		{"a: {enum: [x, z]}", "a: {enum: [x]}", "v1 .spec.a (enum)"},
		{"a: {items: {}}", "a: {items: {required: [b, c]}}", "v1 .spec.a[*] (required)"},
		{"a: {additionalProperties: {nullable: true}}", "a: {additionalProperties: {}}", "v1 .spec.a.* (nullable)"},
		{"a: {}", "a: {x-kubernetes-validations: [{rule: x}], x-kubernetes-list-type: set}", "v1 .spec.a (x-kubernetes-list-type, x-kubernetes-validations)"},
	} {
		wide, narrow := crd(tc[0]), crd(tc[1])
		if got, back := Risks(wide, narrow), Risks(narrow, wide); fmt.Sprint(got) != "["+tc[2]+"]" || len(back) > 0 {
			t.Errorf("from %q to %q: got %q and back %q, want %q", tc[0], tc[1], got, back, tc[2])
		}
	}
	retired := crd("")
	retired.Spec.Versions[0].Served = false
	if got := fmt.Sprint(Risks(crd(""), retired), Risks(crd("a: {default: 1}"), crd("a: {default: 2}"))); got != "[v1 (no longer served)] [v1 .spec.a (default)]" {
		t.Error(got)
	}
}
