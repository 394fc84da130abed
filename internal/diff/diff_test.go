package diff

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestFields(t *testing.T) {
	for name, c := range map[string]struct{ live, previous, desired, want string }{
		"a default is no change":       {`{a: 1, b: 2}`, `{a: 1}`, `{a: 1}`, ``},
		"a dropped field":              {`{a: 1, b: 2}`, `{a: 1, b: 2}`, `{a: 1}`, `.b 2>`},
		"one that is gone already":     {`{a: 1}`, `{a: 1, b: 2}`, `{a: 1}`, ``},
		"a hand edit is overwritten":   {`{a: 5}`, `{a: 1}`, `{a: 1}`, `.a 5>1`},
		"nothing on record":            {`{a: 1, b: 2}`, `{}`, `{a: 2, c: {d: 1}}`, `.a 1>2; .c >{"d":1}`},
		"zero values that are omitted": {`{a: 1}`, `{}`, `{a: 1, b: "", c: {}, d: [], e: null, f: false}`, ``},
		"turned off":                   {`{a: true}`, `{}`, `{a: false}`, `.a true>false`},
		"odd keys":                     {`{a.b/c: x}`, `{}`, `{a.b/c: z}`, `["a.b/c"] "x">"z"`},
		"lists by name": {
			`{l: [{name: a, v: 1, d: 0}, {name: b}, {name: injected}]}`, `{l: [{name: a, v: 1}, {name: b}]}`, `{l: [{name: c}, {name: a, v: 2}]}`,
			`.l[name=a].v 1>2; .l[name=b] {"name":"b"}>; .l[name=c] >{"name":"c"}`,
		},
		"lists by position": {`{l: [{p: 1, d: 0}]}`, `{}`, `{l: [{p: 2}]}`, `.l[0].p 1>2`},
		"a longer list":     {`{l: [{p: 1}]}`, `{}`, `{l: [{p: 2}, {p: 1}]}`, `.l [{"p":1}]>[{"p":2},{"p":1}]`},
		"a list of words":   {`{l: [a, b]}`, `{}`, `{l: [b, a]}`, `.l ["a","b"]>["b","a"]`},
	} {
		var objects [3]Object
		for i, text := range []string{c.live, c.previous, c.desired} {
			if err := yaml.Unmarshal([]byte(text), &objects[i]); err != nil {
				t.Fatal(err)
			}
		}
		var got []string
		for _, f := range Fields(objects[0], objects[1], objects[2]) {
			got = append(got, fmt.Sprintf("%s %s>%s", f.Path, f.From, f.To))
		}
		if got := strings.Join(got, "; "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
