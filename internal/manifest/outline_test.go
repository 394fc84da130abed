package manifest_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/davit/davit/internal/manifest"
)

func TestOutlineLines(t *testing.T) {
	const yaml = `# comment
---
---
kind: List
items:
- kind: A
  metadata:
    labels: &labels
      app: x
      app.kubernetes.io/name: y
- null
- kind: B
  Spec:
    versions:
    - name: v1
    - served: true
      name: v2
---
kind: C
`
	const json = `{"kind": "List", "items": [
  {"kind": "A", "note": "\/ \ud83d\ude00",
	"metadata": {"labels": {"app": "x",
      "app.kubernetes.io/name": "y"}}},
  null,
  {"kind": "B", "Spec": {"versions": [
    {"name": "v1"},
    {"served": true,
     "name": "v2"}]}}]}

{"kind": "C"}`
	queries := []struct {
		n          int
		path       string
		yaml, json int
	}{
		{0, "", 6, 2},
		{0, "metadata.labels[app]", 9, 3},
		{0, "metadata.labels[app.kubernetes.io/name]", 10, 4},
		{0, "metadata.labels.app.kubernetes.io/name", 10, 4},
		{1, "spec.versions[1].name", 17, 9},
		{1, "spec.versions[1].absent", 16, 8},
		{1, "spec.versions[7]", 14, 6},
		{2, "kind", 19, 11},
		{3, "kind", 1, 1},
	}
	utf16 := func(text string) string {
		out, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return out
	}
	for name, save := range map[string]func(string) string{
		"plain":  func(text string) string { return text },
		"CRLF":   func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": utf16,
	} {
		fromYAML, fromJSON := manifest.NewOutline([]byte(save(yaml))), manifest.NewOutline([]byte(save(json)))
		for _, q := range queries {
			if y, j := fromYAML.Line(q.n, q.path), fromJSON.Line(q.n, q.path); y != q.yaml || j != q.json {
				t.Errorf("%s: %q of object %d is on lines %d and %d, want %d and %d", name, q.path, q.n, y, j, q.yaml, q.json)
			}
		}
	}
}

func TestOutlineRepeats(t *testing.T) {
	for text, want := range map[string][]manifest.Repeat{
		"a: 1\nb:\n  c: 1\n  c: 2\na: 2\n":               {{Key: "a", Lost: 1, Kept: 5}, {Key: "c", Lost: 3, Kept: 4}},
		"{\"a\": 1,\n\"a\": 2}":                          {{Key: "a", Lost: 1, Kept: 2}},
		"x: &x {a: 1}\ny:\n  <<: *x\n  <<: *x\n  a: 2\n": nil,
		"&l {kind: List, items: [*l, *l, *l, *l]}":       nil,
	} {
		if got := manifest.NewOutline([]byte(text)).Repeats(); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}
