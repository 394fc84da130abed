package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

func addFiles(f *testing.F) {
	for _, text := range []string{
		"kind: A\nmetadata: {name: a}\n---\n# nothing\n---\nkind: B\ntext: |\n  one\n  two\n",
		`{"kind": "List", "items": [{"kind": "AList", "apiVersion": "v1", "items": [{"a": "\ud83d\ude00"}]}, null]} {"b": 1.0}`,
		"a: &x {b: [1, yes, 2001-01-01, 0x1f, ~]}\nc: {<<: *x, 5: five}\na: again\n",
		"%YAML 1.1\n---\n- ? a\n  : 'b'\n...\n",
		"kind: ConfigMapList\nitems: null\n---\nkind: List\n---\nkind: List\nspec: {}\n",
		"maximum: 18446744073709551615\nzero: -0.0\n",
		"{1: a, 1.0: b}",
		`{"name": "\u007f\u0085\ufffe"}`,
	} {
		f.Add([]byte(text))
	}
}

func sameDocuments(t *testing.T, form string, data []byte, want []json.RawMessage) {
	t.Helper()
	if got, err := Documents(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("as %s: got %s, %v; want %s", form, got, err, want)
	}
}

// A file means the same when it is saved in another way.
func FuzzDocuments(f *testing.F) {
	addFiles(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, err := Documents(data)
		// A !!binary value need not be text.
		if err != nil || bytes.Contains(Text(data), []byte("binary")) {
			return
		}
		text := string(Text(data))
		sameDocuments(t, "UTF-8 with a mark", []byte("\ufeff"+text), docs)
		sameDocuments(t, "UTF-16", []byte(utf16(t, unicode.LittleEndian, text)), docs)
		if !strings.ContainsAny(text, "\r\ufeff") {
			sameDocuments(t, "CRLF", []byte(strings.ReplaceAll(text, "\n", "\r\n")), docs)
		}
		// The wrapper must not take it past the limit on nesting.
		if list, _ := Encode(map[string]any{"kind": "List", "items": docs}); len(docs) > 0 && bytes.Count(list, []byte("["))+bytes.Count(list, []byte("{")) < maxDepth {
			sameDocuments(t, "a List in JSON", list, docs)
		}
	})
}

// kubectl's converter is the oracle for one document of YAML.
func FuzzAgreesWithKubectl(f *testing.F) {
	addFiles(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := toText(data)
		if err != nil {
			return
		}
		docs, err := parseYAML(text)
		if err != nil || len(docs) == 0 {
			return
		}
		theirs, err := yaml.YAMLToJSON(text)
		if err != nil {
			return // It refuses a key that is a uint64.
		}
		ours, _ := Encode(docs[0])
		var got, want any
		if err := errors.Join(json.Unmarshal(ours, &got), json.Unmarshal(theirs, &want)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %s, want %s", ours, theirs)
		}
	})
}

// What passes the limit on aliases expands to a bounded size.
func FuzzAliases(f *testing.F) {
	f.Add("a: &a [TEXT, TEXT]\nb: &b [*a, *a, *a]\nc: [*b, *b]\n")
	f.Add("a: &a-1 TEXT\nb: &b {x: *a-1, y: *a-1, z: [*a-1, *a-1]}\nc: &c [*b, *b, *b, *b, {<<: *b}]\nd: &d [*c, *c, *c, *c, *c]\ne: [*d, *d, *d, *d, *d]\n")
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := Values([]byte(strings.Replace(text, "TEXT", strings.Repeat("x", MaxSize/256), 2)))
		if size := textIn(values); size > MaxSize {
			t.Fatalf("it expands to %d bytes", size)
		}
	})
}

func textIn(value any) (size int) {
	switch v := value.(type) {
	case string:
		return len(v)
	case []any:
		for _, item := range v {
			size += textIn(item)
		}
	case map[string]any:
		for key, item := range v {
			size += len(key) + textIn(item)
		}
	}
	return size
}

// An outline has a root for each value, and names only lines that exist.
func FuzzOutline(f *testing.F) {
	addFiles(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		values, err := Values(data)
		if err != nil {
			return
		}
		outline, text := NewOutline(data), string(Text(data))
		// It follows neither merges nor tags, and gives an item of a typed list no kind.
		if !strings.ContainsAny(text, "<!") && !strings.Contains(text, "ListList") && len(outline.roots) != len(values) {
			t.Fatalf("%d roots for %d values", len(outline.roots), len(values))
		}
		lines := len(regexp.MustCompile("[\n\r\u0085\u2028\u2029]").FindAllString(text, -1)) + 1
		for n, value := range values {
			fields, _ := value.(map[string]any)
			for key := range fields {
				if line := outline.Line(n, key+"[0].a"); line < 1 || line > lines {
					t.Fatalf("%q is in line %d of %d", key, line, lines)
				}
			}
		}
		for _, r := range outline.Repeats() {
			if r.Lost < 1 || r.Lost > r.Kept || r.Kept > lines {
				t.Fatalf("%+v in %d lines", r, lines)
			}
		}
	})
}

// Any text survives Settings as JSON, also in a List, and survives Visible.
func FuzzTextSurvives(f *testing.F) {
	for _, text := range []string{"4.10", "null", "a\u202eb\n c", "\x7f\u0085\ufffe\U0001F600\U000E0001"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		doc, _ := Encode(map[string]string{"name": text})
		for _, form := range []string{"%s", `{"kind": "List", "items": [null, {"kind": "List", "items": [%s]}]}`} {
			got, err := Settings[struct{ Name string }](fmt.Appendf(nil, form, doc))
			if err != nil || len(got) != 1 || got[0].Name != text {
				t.Fatalf("in %s: got %v, %v", form, got, err)
			}
		}
		written, err := yaml.JSONToYAML(jsonAsYAML(doc))
		if before, _ := Documents(written); err == nil && before != nil {
			shown, err := Visible(written)
			if err != nil || bytes.ContainsFunc(shown, invisible) {
				t.Fatalf("shown as %q, %v", shown, err)
			}
			sameDocuments(t, "visible", shown, before)
		}
	})
}

func TestKeysThatReadAlikeAreRefused(t *testing.T) {
	if docs, err := Documents([]byte("a: {1: x, 1.0: y}")); err == nil || !strings.Contains(err.Error(), "the key 1 is there twice") {
		t.Errorf("got %s, %v", docs, err)
	}
}

func TestNestingIsLimited(t *testing.T) {
	for _, key := range []string{`"a"`, `a`} {
		nested := func(n int) []byte { return []byte(strings.Repeat("{"+key+": ", n) + "1" + strings.Repeat("}", n)) }
		if _, err := Documents(nested(maxDepth)); err != nil {
			t.Error(err)
		}
		if _, err := Documents(nested(maxDepth + 1)); err == nil || !strings.Contains(err.Error(), "limit of 256 levels") {
			t.Errorf("got %v", err)
		}
	}
	for _, pair := range [][2]string{{"[", "]"}, {`{"a":`, "}"}} {
		nested := func(n int) []byte { return []byte(strings.Repeat(pair[0], n) + "1.10" + strings.Repeat(pair[1], n)) }
		if got, err := Canonical(nested(maxDepth)); err != nil || !bytes.Equal(got, nested(maxDepth)) {
			t.Errorf("got %s, %v", got, err)
		}
		if _, err := Canonical(nested(maxDepth + 1)); !errors.Is(err, errTooDeep) {
			t.Errorf("got %v", err)
		}
	}
}
