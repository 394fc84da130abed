package manifest_test

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	yaml "go.yaml.in/yaml/v2"

	"github.com/davit/davit/internal/manifest"
)

func TestVisibleKeepsTheValue(t *testing.T) {
	for _, hidden := range []string{"\u202e", "\u200b", "\u2028", "\ufeff", "\u009b", "\U000e0041"} {
		want := map[string]any{
			"key" + hidden: `back\` + hidden,
			"block":        "one\n  two" + hidden + "\n\n",
			"long":         strings.Repeat("word ", 50) + hidden,
			"others":       []any{"yes", "1.10", "", "é", `\u202E`, "a\n b\n", " a\nb", "\n\ta", strings.Repeat("word ", 50), 1.5, true, nil},
		}
		doc, err := yaml.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		if doc, err = manifest.Visible(doc); err != nil || bytes.Contains(doc, []byte(hidden)) {
			t.Errorf("%q is still in %q: %v", hidden, doc, err)
		}
		var got map[string]any
		if err := yaml.Unmarshal(doc, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s\nreads as %q, want %q: %v", doc, got, want, err)
		}
	}
}
