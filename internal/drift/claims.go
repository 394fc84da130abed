package drift

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// claim is what one field manager owns below some path, in the format FieldsV1.
// With no fields, it owns all of it.
type claim struct {
	manager string
	fields  object
}

type claims []claim

// claimsOf returns those of all managers but some.
func claimsOf(live metav1.Object, except []string) claims {
	var out claims
	for _, entry := range live.GetManagedFields() {
		c := claim{manager: entry.Manager}
		if !slices.Contains(except, entry.Manager) && entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &c.fields) == nil && len(c.fields) > 0 {
			out = append(out, c)
		}
	}
	return out
}

// below follows the keys that match.
func (cs claims) below(match func(key string) bool) claims {
	var out claims
	for _, c := range cs {
		if len(c.fields) == 0 {
			out = append(out, c)
		}
		for key, child := range c.fields {
			if fields, is := child.(object); is && match(key) {
				out = append(out, claim{c.manager, fields})
			}
		}
	}
	return out
}

func (cs claims) field(name string) claims {
	return cs.below(func(key string) bool { return key == "f:"+name })
}

// entry finds that of a list by the fields that identify it.
func (cs claims) entry(value any) claims {
	fields, _ := value.(object)
	return cs.below(func(key string) bool {
		var identity object
		if text, keyed := strings.CutPrefix(key, "k:"); !keyed || json.Unmarshal([]byte(text), &identity) != nil {
			return false
		}
		for name, want := range identity {
			if fields[name] != want {
				return false
			}
		}
		return true
	})
}
