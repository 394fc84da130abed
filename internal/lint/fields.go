package lint

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

var (
	csvType     = reflect.TypeFor[v1alpha1.ClusterServiceVersion]()
	unmarshaler = reflect.TypeFor[json.Unmarshaler]()
)

// walker goes through decoded JSON beside the Go type that it is meant for.
type walker struct {
	// stray gets each key that its struct does not have in that spelling.
	stray func(parent, key string, valid []string)
	// leaf gets each value that is not looked into.
	leaf   func(path string, value any, t reflect.Type)
	fields map[reflect.Type]map[string]reflect.Type
}

func (w *walker) walk(path string, value any, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	object, isObject := value.(map[string]any)
	list, isList := value.([]any)
	switch opaque := reflect.PointerTo(t).Implements(unmarshaler); {
	case !opaque && isObject && t.Kind() == reflect.Struct:
		w.walkStruct(path, object, w.fieldsOf(t))
	case !opaque && isObject && t.Kind() == reflect.Map:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			w.walk(path+"["+key+"]", object[key], t.Elem())
		}
	case !opaque && isList && t.Kind() == reflect.Slice:
		for i, item := range list {
			w.walk(fmt.Sprintf("%s[%d]", path, i), item, t.Elem())
		}
	case w.leaf != nil:
		w.leaf(path, value, t)
	}
}

func (w *walker) walkStruct(path string, object map[string]any, fields map[string]reflect.Type) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		t, known := fields[key]
		if !known {
			valid := slices.Sorted(maps.Keys(fields))
			if w.stray != nil {
				w.stray(path, key, valid)
			}
			i := slices.IndexFunc(valid, func(name string) bool { return strings.EqualFold(name, key) })
			if i < 0 {
				continue
			}
			t = fields[valid[i]]
		}
		w.walk(join(path, key), object[key], t)
	}
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

func (w *walker) fieldsOf(t reflect.Type) map[string]reflect.Type {
	if known, found := w.fields[t]; found {
		return known
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			maps.Copy(fields, w.fieldsOf(field.Type))
		case name != "" && name != "-":
			fields[name] = field.Type
		}
	}
	if w.fields == nil {
		w.fields = map[reflect.Type]map[string]reflect.Type{}
	}
	w.fields[t] = fields
	return fields
}

// undecodable returns the path of the first value that t cannot hold. The
// decoder's own error leaves out the indexes of lists, or the whole path.
func undecodable(doc json.RawMessage, t reflect.Type) (found string) {
	var value any
	_ = json.Unmarshal(doc, &value) // It is JSON.
	w := walker{leaf: func(path string, value any, t reflect.Type) {
		if found != "" {
			return
		}
		if data, _ := manifest.Encode(value); json.Unmarshal(data, reflect.New(t).Interface()) != nil {
			found = path
		}
	}}
	w.walk("", value, t)
	return found
}

// elsewhere has the fields that authors put under spec, and where they belong.
var elsewhere = map[string]string{
	"skipRange":     "the annotation " + v1alpha1.SkipRangeAnnotationKey,
	"olm.skipRange": "metadata.annotations",
	"dependencies":  dependenciesFile,
}

func unknownFields(s *subject) {
	w := walker{stray: func(parent, key string, valid []string) {
		at, in := s.csv.at("%s", join(parent, key)), parent
		if in == "" {
			in = "a ClusterServiceVersion"
		}
		name, _ := meant(key, valid)
		switch home := elsewhere[key]; {
		case parent == "status" || strings.HasPrefix(parent, "status."):
		case strings.EqualFold(name, key):
			s.warn(at, finding.FieldUnknown, "%s is spelt %s; an install takes either, but kubectl does not", key, name)
		case parent == "spec" && key == "maxKubeVersion": // It is close to a field that means the opposite.
			s.warn(at, finding.FieldUnknown, "%s has no effect: a CSV can only name the oldest Kubernetes that it takes", key)
		case parent == "spec" && home != "":
			s.warn(at, finding.FieldUnknown, "%s has no effect under spec", key).next("move it to %s", home)
		default:
			s.warn(at, finding.FieldUnknown, "%s has no field %.100q, so it is dropped%s", in, key, hint(key, valid))
		}
	}}
	w.walk("", s.saved, csvType)
}
