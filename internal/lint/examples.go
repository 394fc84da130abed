package lint

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
)

const (
	examplesAnnotation    = "alm-examples"
	oldExamplesAnnotation = "olm.examples"
)

// ownedAPIs returns the kinds that the CSV says it provides.
func (s *subject) ownedAPIs() []schema.GroupVersionKind {
	var out []schema.GroupVersionKind
	for _, crd := range s.bundle.CSV.Spec.CustomResourceDefinitions.Owned {
		_, group, _ := strings.Cut(crd.Name, ".")
		out = append(out, schema.GroupVersionKind{Group: group, Version: crd.Version, Kind: crd.Kind})
	}
	for _, api := range s.bundle.CSV.Spec.APIServiceDefinitions.Owned {
		out = append(out, schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: api.Kind})
	}
	return out
}

func examples(s *subject) {
	annotations, key := s.bundle.CSV.Annotations, examplesAnnotation
	_, isNew := annotations[examplesAnnotation]
	if _, isOld := annotations[oldExamplesAnnotation]; isOld && isNew {
		s.warn(s.annotation(oldExamplesAnnotation), finding.ExampleInvalid, "%s is not read beside %s", oldExamplesAnnotation, examplesAnnotation)
	} else if isOld {
		key = oldExamplesAnnotation
	}
	at := s.annotation(key)
	var all []metav1.TypeMeta
	if text := annotations[key]; text != "" {
		if err := json.Unmarshal([]byte(text), &all); err != nil {
			s.fail(at, finding.ExampleInvalid, "%s is not a JSON list of objects: %s", key, jsonFault(text, err))
			return
		}
	}
	owned, shown := map[schema.GroupVersionKind]bool{}, map[schema.GroupKind]bool{}
	for _, gvk := range s.ownedAPIs() {
		owned[gvk] = true
	}
	for i, example := range all {
		gvk := example.GroupVersionKind()
		if shown[gvk.GroupKind()] = true; !owned[gvk] {
			s.fail(at, finding.ExampleInvalid, "example %d has the kind %.100q of %.100q, which the CSV does not own", i+1, example.Kind, example.APIVersion)
		}
	}
	var lacking []string
	for _, gvk := range s.ownedAPIs() {
		if !shown[gvk.GroupKind()] {
			shown[gvk.GroupKind()], lacking = true, append(lacking, gvk.Kind)
		}
	}
	if len(lacking) > 0 {
		s.warn(at, finding.PracticeNotFollowed, "%s has no example of %s", key, finding.List(lacking))
	}
}

func jsonFault(text string, err error) string {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("%v, on its line %d", err, 1+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"))
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return "unexpected " + mismatch.Value
	}
	return err.Error()
}
