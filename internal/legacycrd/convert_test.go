package legacycrd

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	exactjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	must(t, exactjson.Unmarshal(data, &value))
	return value
}

func widgets(t *testing.T, spec string) *v1beta1.CustomResourceDefinition {
	t.Helper()
	return decode[*v1beta1.CustomResourceDefinition](t, "{metadata: {name: widgets.example.com}, spec: {group: example.com, names: {kind: Widget, plural: widgets}, "+spec+"}}")
}

// admitted runs the API server's own validation, and returns the schema of the first version.
func admitted(t *testing.T, crd *apiextensionsv1.CustomResourceDefinition) *schema {
	t.Helper()
	crd = crd.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	var internal apiextensions.CustomResourceDefinition
	must(t, apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd, &internal, nil))
	if faults := crdvalidation.ValidateCustomResourceDefinition(t.Context(), &internal); len(faults) > 0 {
		t.Errorf("%s would be refused: %.600v", crd.Name, faults)
	}
	v, err := apiextensions.GetSchemaForVersion(&internal, crd.Spec.Versions[0].Name)
	must(t, err)
	return v.OpenAPIV3Schema
}

func valid(t *testing.T, s *schema, object any) bool {
	t.Helper()
	validator, _, err := validation.NewSchemaValidator(s)
	must(t, err)
	return len(validation.ValidateCustomResource(nil, object, validator)) == 0
}

// The old schema is the oracle: the new one gives each object the same verdict, and prunes none that passes.
func TestTheSameObjectsPassAndKeepTheirFields(t *testing.T) {
	values := []string{
		`1`, `1.5`, `"text"`, `true`, `null`, `[]`, `[1, {deep: {er: 1}}]`, `[{size: 1, more: {a: 1}}]`, `{}`, `{size: 1}`, `{size: "1"}`,
		`{size: null}`, `{size: 1, more: {a: [{b: null}]}}`, `{a: {size: 1, more: 2}}`, `{size: {more: 1}}`,
	}
	for _, field := range []string{
		`{}`, `{type: object}`, `{type: array}`, `{type: string, enum: [text]}`, `{enum: [1, text]}`, `{minimum: 2}`,
		`{properties: {size: {type: integer}}, required: [size]}`,
		`{type: object, properties: {size: {}}, required: [size]}`,
		`{type: object, properties: {size: {type: object}}}`,
		`{type: object, additionalProperties: true}`,
		`{type: object, additionalProperties: {type: object, properties: {size: {type: integer}}}}`,
		`{type: array, items: {properties: {size: {type: integer}}}}`,
		`{anyOf: [{type: string}, {type: integer}]}`,
		`{oneOf: [{type: integer}, {type: string}]}`,
		`{type: object, properties: {size: {}, more: {}}, oneOf: [{required: [size]}, {required: [more]}]}`,
		`{type: object, properties: {size: {type: integer}}, anyOf: [{type: object, description: d, properties: {size: {type: integer, minimum: 2}}}]}`,
		`{properties: {size: {}}, anyOf: [{required: [size]}]}`,
	} {
		t.Run(field, func(t *testing.T) {
			old := widgets(t, "version: v1, validation: {openAPIV3Schema: {properties: {spec: {properties: {field: "+field+"}}}}}")
			crd, err := Convert(old)
			must(t, err)
			before, after := &schema{}, admitted(t, crd)
			must(t, v1beta1.Convert_v1beta1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(old.Spec.Validation.OpenAPIV3Schema, before, nil))
			s, err := structural.NewStructural(after)
			must(t, err)
			for _, value := range values {
				sent := decode[map[string]any](t, "{apiVersion: example.com/v1, kind: Widget, unknown: {a: 1}, spec: {unknown: 1, field: "+value+"}}")
				stored := runtime.DeepCopyJSON(sent)
				pruning.Prune(stored, s, true)
				defaulting.PruneNonNullableNullsWithoutDefaults(stored, s)
				switch was, is := valid(t, before, sent), valid(t, after, stored); {
				case was && (!is || !cmp.Equal(sent, stored)):
					t.Errorf("%s passed, and now: passes %t, %s", value, is, cmp.Diff(sent, stored))
				// v1 drops a null that its field's type rules out, where v1beta1 refused it.
				case !was && is && !strings.Contains(value, "null"):
					t.Errorf("%s was refused, and now passes", value)
				}
			}
		})
	}
}

func TestTopLevelSettingsMoveIntoEachVersion(t *testing.T) {
	old := widgets(t, `versions: [{name: v2, served: true, storage: true}, {name: v1, served: false}], subresources: {status: {}},
  additionalPrinterColumns: [{name: Size, type: string, JSONPath: .spec.size}]`)
	untouched := old.DeepCopy()
	crd, err := Convert(old)
	must(t, err)
	admitted(t, crd)
	const each = `subresources: {status: {}}, additionalPrinterColumns: [{name: Size, type: string, jsonPath: .spec.size}],
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
	want := decode[*apiextensionsv1.CustomResourceDefinition](t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced, names: {kind: Widget, listKind: WidgetList, plural: widgets, singular: widget},
  versions: [{name: v2, served: true, storage: true, `+each+`}, {name: v1, `+each+`}]}}`)
	if diff := cmp.Diff(want, crd) + cmp.Diff(untouched, old); diff != "" {
		t.Error(diff)
	}
}

func TestWhatConvertsAndWhatDoesNot(t *testing.T) {
	root := func(s string) string { return "version: v1, validation: {openAPIV3Schema: " + s + "}" }
	for spec, want := range map[string]string{
		root(`{properties: {kind: {}, metadata: {description: d, properties: {name: {pattern: ^a$}, labels: {type: object}}}}}`): "",
		root(`{type: object, properties: {spec: {type: object}}}`) + ", preserveUnknownFields: false":                            "",
		root(`{properties: {metadata: {properties: {labels: {type: object, required: [team]}}}}}`):                               "properties[metadata] must not specify anything other than name",
		root(`{properties: {spec: {oneOf: [{type: array}, {type: object}]}}}`):                                                   "properties[spec].oneOf[0].type must be empty to be structural (and 1 more)",
		root(`{properties: {spec: {type: array, items: [{type: string}]}}}`):                                                     "'items' must be a schema",
		root(`{}`) + ", versions: [{name: v1, storage: true, schema: {openAPIV3Schema: {}}}]":                                    `version "v1" has a schema`,
		"version: v1, versions: [{name: v2, storage: true}]":                                                                     "is not among spec.versions",
	} {
		switch crd, err := Convert(widgets(t, spec)); {
		case err != nil && (want == "" || !strings.Contains(err.Error(), want)), err == nil && want != "":
			t.Errorf("%s: got %v, want %q", spec, err, want)
		case err == nil:
			s := admitted(t, crd)
			if pruned := strings.Contains(spec, "preserveUnknownFields"); pruned != (s.XPreserveUnknownFields == nil) ||
				!pruned && s.Properties["metadata"].Properties["name"].Pattern != "^a$" {
				t.Errorf("%s: got %+v", spec, s)
			}
		}
	}
}

func TestAGroupOfKubernetesIsMarkedUnapproved(t *testing.T) {
	old := widgets(t, "version: v1")
	old.Name, old.Spec.Group = "widgets.example.k8s.io", "example.k8s.io"
	crd, err := Convert(old)
	must(t, err)
	admitted(t, crd)
}

func TestTheCorpus(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(fixture.Corpus(t, "legacy"), "legacy", "*", "*", "*"))
	must(t, err)
	converted, refused, verdicts := 0, map[string]int{}, map[string]error{}
	last := map[string]*apiextensionsv1.CustomResourceDefinition{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil || !bytes.Contains(data, []byte("apiextensions.k8s.io/v1beta1")) {
			continue
		}
		docs, err := manifest.Documents(data)
		must(t, err)
		for _, doc := range docs {
			old := &v1beta1.CustomResourceDefinition{}
			if json.Unmarshal(doc, old) != nil || old.Kind != "CustomResourceDefinition" {
				continue
			}
			verdict, known := verdicts[string(doc)]
			if !known {
				var crd *apiextensionsv1.CustomResourceDefinition
				if crd, verdict = Convert(old); verdict == nil {
					last[crd.Name] = crd
				} else {
					t.Log(filepath.Base(filepath.Dir(file)), old.Name, verdict)
				}
				verdicts[string(doc)] = verdict
			}
			if verdict == nil {
				converted++
			} else {
				refused[old.Spec.Group]++
			}
		}
	}
	// To validate every version of each takes several seconds more.
	for _, crd := range last {
		admitted(t, crd)
	}
	if diff := cmp.Diff(map[string]int{"enmasse.io": 2, "kafka.strimzi.io": 3}, refused); diff != "" || converted != 493 {
		t.Errorf("%d convert, and these groups have some that do not:\n%s", converted, diff)
	}
}
