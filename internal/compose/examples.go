package compose

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const annotationExamples = "alm-examples"

// provided returns the APIs that the CSV owns.
func (op *Operator) provided() map[schema.GroupVersionKind]bool {
	out := map[schema.GroupVersionKind]bool{}
	for _, crd := range op.CSV.Spec.CustomResourceDefinitions.Owned {
		out[schema.GroupVersionKind{Group: groupOf(crd.Name), Version: crd.Version, Kind: crd.Kind}] = true
	}
	for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
		out[schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: api.Kind}] = true
	}
	return out
}

// examples reads the annotation, which may also be a lone object or missing.
func (op *Operator) examples(r *report) []json.RawMessage {
	text := strings.TrimSpace(op.CSV.Annotations[annotationExamples])
	if text == "" {
		return nil
	}
	if strings.HasPrefix(text, "{") {
		text = "[" + text + "]"
	}
	var list []json.RawMessage
	if err := json.Unmarshal([]byte(text), &list); err != nil || slices.ContainsFunc(list, func(e json.RawMessage) bool { return e[0] != '{' }) {
		r.invalid(op.label(), "its annotation %s is not a JSON array of objects", annotationExamples)
		return nil
	}
	return list
}

// foldExamples makes examples of the operator's own custom resources, which a bundle cannot create.
func (f *folder) foldExamples() {
	provided, examples := f.provided(), f.examples(f.report)
	type key struct {
		gvk  schema.GroupVersionKind
		name string
	}
	var added []json.RawMessage
	replaced := map[key]bool{}
	for _, o := range f.objects {
		if !o.taken && provided[o.GVK] {
			o.taken, replaced[key{o.GVK, o.Name}] = true, true
			added = append(added, o.shipped().JSON)
			f.leftOut(o.File, "%s becomes an example in %s, and is not created by an install", o, annotationExamples)
		}
	}
	if len(added) == 0 && !strings.HasPrefix(strings.TrimSpace(f.CSV.Annotations[annotationExamples]), "{") {
		return
	}
	examples = slices.DeleteFunc(examples, func(example json.RawMessage) bool {
		var old metav1.PartialObjectMetadata
		return json.Unmarshal(example, &old) == nil && replaced[key{old.GroupVersionKind(), old.Name}]
	})
	f.annotate(annotationExamples, string(encode(append(examples, added...))))
}
