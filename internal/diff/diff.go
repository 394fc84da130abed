// Package diff tells what writing a manifest changes in a live object. It is pure.
package diff

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
)

// Field is one difference. From is nil for a field that is added, and To for
// one that is removed.
type Field struct {
	Path string          `json:"path"`
	From json.RawMessage `json:"from,omitempty"`
	To   json.RawMessage `json:"to,omitempty"`
}

// Object is an API object of any kind, as encoding/json decodes it.
type Object = map[string]any

// Fields compares live with desired. A live object also has defaults, and what
// others wrote; so a field counts as removed only if previous, the manifest
// that was written last, has it. previous may be nil.
func Fields(live, previous, desired Object) []Field {
	return compare(nil, "", live, previous, desired)
}

func compare(out []Field, path string, live, previous, desired any) []Field {
	if empty(desired) && (empty(previous) || empty(live)) {
		return out
	}
	if members := membersOf(live, previous, desired); members != nil {
		for _, m := range members {
			out = compare(out, path+m.step, m.live, m.previous, m.desired)
		}
		return out
	}
	if reflect.DeepEqual(live, desired) || live == nil && reflect.ValueOf(desired).IsZero() {
		return out
	}
	return append(out, Field{Path: path, From: encode(live), To: encode(desired)})
}

// member is the same part of the three values.
type member struct {
	step                    string
	live, previous, desired any
}

// membersOf returns nil for values that are compared whole.
func membersOf(live, previous, desired any) []member {
	l, p, d := parts(live), parts(previous), parts(desired)
	if l == nil || d == nil {
		return nil
	}
	// Without names, only lists of the same length have members that match.
	_, liveCounted := l["[0]"]
	_, counted := d["[0]"]
	if liveCounted != counted || counted && len(l) != len(d) {
		return nil
	}
	steps := slices.Concat(slices.Collect(maps.Keys(p)), slices.Collect(maps.Keys(d)))
	slices.Sort(steps)
	members := []member{}
	for _, step := range slices.Compact(steps) {
		members = append(members, member{step, l[step], p[step], d[step]})
	}
	return members
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

// parts splits an object, or a list of objects, by the step that leads to each part.
func parts(value any) map[string]any {
	out := map[string]any{}
	switch value := value.(type) {
	case Object:
		for key, part := range value {
			if plainKey.MatchString(key) {
				out["."+key] = part
			} else {
				out["["+strconv.Quote(key)+"]"] = part
			}
		}
	case []any:
		for _, item := range value {
			object, isObject := item.(Object)
			if !isObject {
				return nil
			}
			if name, named := object["name"].(string); named {
				out["[name="+name+"]"] = item
			}
		}
		if len(out) != len(value) {
			clear(out)
			for i, item := range value {
				out[fmt.Sprintf("[%d]", i)] = item
			}
		}
	default:
		return nil
	}
	return out
}

// empty tells the values that the API server does not keep apart from absence.
func empty(value any) bool {
	switch value := value.(type) {
	case Object:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil
}

func encode(value any) json.RawMessage {
	if value == nil {
		return nil
	}
	data, _ := json.Marshal(value) // It was decoded from JSON.
	return data
}
