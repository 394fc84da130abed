package manifest

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

func joined(t *testing.T, text string) string {
	t.Helper()
	docs, err := Documents([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	lines := make([]string, len(docs))
	for i, doc := range docs {
		lines[i] = string(doc)
	}
	return strings.Join(lines, "\n")
}

func utf16(t *testing.T, order unicode.Endianness, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestEveryWayToSaveGivesTheSameDocuments(t *testing.T) {
	const (
		clean = "kind: A\ntext: |\n  é <b>\n  😀/\nsize: 1\n---\nkind: B\n"
		a     = `{"kind":"A","size":1,"text":"é <b>\n😀/\n"}`
		b     = `{"kind":"B"}`
	)
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":             "\ufeff" + clean,
		"BOM after ---":   strings.ReplaceAll(clean, "---\n", "---\r\n\ufeff"),
		"BOM before ---":  strings.ReplaceAll(clean, "---", "\ufeff---"),
		"UTF-16LE":        utf16(t, unicode.LittleEndian, clean),
		"UTF-16BE":        utf16(t, unicode.BigEndian, clean),
		"no last newline": strings.TrimSpace(clean),
		"empty documents": "# top\n---\n---\n# none\n--- # here\n" + clean + "...\n---\nnull\n---\n",
		"directive":       "%YAML 1.1\n---\n" + clean,
		"JSON stream":     a + "\n" + b,
		"JSON escapes":    "\ufeff{\r\n\t\"text\": \"\\u00e9 <b>\\n\\ud83d\\ude00\\/\\n\",\r\n\t\"size\": 1.0, \"kind\": \"A\"\r\n}" + b,
		"JSON in UTF-16":  utf16(t, unicode.LittleEndian, a+b),
		"JSON with ---":   a + "\n---\n" + b,
		"flow style":      `{kind: A, size: 1, text: "é <b>\n😀/\n"}` + "\n---\n{kind: B}",
		"List":            "kind: List\nitems:\n- " + a + "\n- " + b,
		"nested List":     `{"kind":"List","items":[{"kind":"List","items":[` + a + `]},{"kind":"List"},` + b + `]}`,
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := joined(t, text), a+"\n"+b; got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func TestValuesMeanWhatTheyDoToKubectl(t *testing.T) {
	for text, want := range map[string]string{
		"kind: A\nkind: B":                         `{"kind":"B"}`,
		"a: 1\na: 2":                               `{"a":2}`,
		"a: {x: 1}\na: {z: 2}":                     `{"a":{"z":2}}`,
		"at: 2019-02-28 01:03:00\nd: 2020-01-01":   `{"at":"2019-02-28 01:03:00","d":"2020-01-01"}`,
		"a: yes\nb: off\nc: 'no'":                  `{"a":true,"b":false,"c":"no"}`,
		"mode: 0644\nbig: 9007199254740993":        `{"big":9007199254740993,"mode":420}`,
		"80: http\ntrue: x":                        `{"80":"http","true":"x"}`,
		"a: &x {k: 1}\nb: *x\nc: {<<: *x, j: 2}":   `{"a":{"k":1},"b":{"k":1},"c":{"j":2,"k":1}}`,
		"- a\n- b":                                 `["a","b"]`,
		"apiVersion: a.b/v1\nkind: List\nspec: {}": `{"apiVersion":"a.b/v1","kind":"List","spec":{}}`,
		"kind: AllowList\nspec: {}":                `{"kind":"AllowList","spec":{}}`,
	} {
		if got := joined(t, text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
		if kubectl, err := yaml.YAMLToJSON([]byte(text)); err != nil || string(kubectl) != want {
			t.Errorf("%q: kubectl's decoder gives %s, %v", text, kubectl, err)
		}
	}
}

func TestTypedListLendsItsType(t *testing.T) {
	if got, want := joined(t, "apiVersion: v1\nkind: SecretList\nitems: [{a: 1}]"), `{"a":1,"apiVersion":"v1","kind":"Secret"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNothingIsNoDocument(t *testing.T) {
	for _, text := range []string{"", "\n", "\ufeff", "# only this", "---\n---\n"} {
		if got := joined(t, text); got != "" {
			t.Errorf("%q: got %s", text, got)
		}
	}
}

func TestErrors(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 10; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for name, c := range map[string]struct{ text, want string }{
		"indentation":      {"a: 1\n---\nb: 1\n  c: 2\n", "invalid YAML: line 4"},
		"tab":              {"a:\n\tb: 1\n", "invalid YAML: line 2: a tab indents it"},
		"key out of line":  {"a:\n    b: 1\n  c: 2\n", "invalid YAML: line 3: did not find expected key"},
		"key among items":  {"- a\nb: 1\n", "invalid YAML: line 2: did not find expected '-'"},
		"after U+FFFD":     {"a: \ufffd\nb: caf\xe9\n", "line 2: not valid UTF-8"},
		"misspelt items":   {"a: 1\n---\n{apiVersion: v1, kind: List, Items: [{kind: A}]}", `document 2 is a List, but has no list under the key "items"`},
		"items of no list": {"{kind: List, items: [{apiVersion: v1, kind: List, items: {kind: A}}]}", "item 1 of document 1 is a List, but"},
		"Latin-1":          {"a: 1\nb: caf\xe9\n", "line 2: not valid UTF-8"},
		"control":          {"a: 1\nb: \x1b[0m\n", "line 2: the control character"},
		"JSON":             {"{\"a\": 1}\n\n\n{\n\"a\": 1\n\"b\": 2}", "line 6: invalid JSON"},
		"JSON cut short":   {"{\n\"a\": [1,", "line 2: invalid JSON"},
		"unknown alias":    {"a: *b", "unknown anchor 'b'"},
		"infinity":         {"a: .inf", "has no JSON form"},
		"null key":         {"~: 1", "a key is null"},
		"key twice":        {"1: a\n'1': b", "with and without quotes"},
		"too large":        {strings.Repeat(" ", MaxSize+1), "limit of 16 MiB"},
		"too many values":  {"[" + strings.Repeat("0,", maxValues) + "0]", "limit of 1000000"},
		"too deep":         {strings.Repeat("[", 20_000), "max depth"},
		"many aliases":     {laughs, "aliases expanded"},
		"aliases in a key": {"a: &a " + strings.Repeat("x", 1<<20) + "\n? [" + strings.Repeat("*a,", 100_000) + "]\n: b", "aliases expanded"},
		"alias of itself":  {"a: &a [*a]", "contains itself"},
		"first line":       {"```yaml\na: 1", "invalid YAML: line 1: found character"},
		"template":         {"a: {{ .Values.a }}", "{{ template }}"},
		"long aliases":     {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 20) + "]", "aliases expanded"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Documents([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestSettingsKeepTextAsWritten(t *testing.T) {
	type settings struct {
		Names []string `yaml:"names"`
	}
	for _, text := range []string{"---\n---\nnames: [4.10, 1.0, on, 010]\n", "{\n\t\"names\": [4.10, \"1.0\", \"on\", \"010\"]\n}", `{"names": ["4.10", "1.0", "\u006fn", "010"], "url": "a\/b\ud83d\ude00"}`} {
		docs, err := Settings[settings]([]byte(text))
		if err != nil || len(docs) != 1 || strings.Join(docs[0].Names, " ") != "4.10 1.0 on 010" {
			t.Errorf("%q: got %+v, %v", text, docs, err)
		}
	}
	if _, err := Settings[settings]([]byte("\nnames: {a: b}")); err == nil || err.Error() != "line 2: unexpected mapping" {
		t.Errorf("got %v", err)
	}
}
