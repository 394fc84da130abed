package draw

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/catalogtools/configtest"
)

func channels(t *testing.T, filter Filter, texts ...string) []Channel {
	t.Helper()
	all, err := Channels(configtest.Read(t, texts...), filter)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

var shop = configtest.Package("shop",
	"stable: 0.9.0; 1.0.0; 1.0.1 skips=0.9.0; 1.1.0 replaces=1.0.0 skips=1.0.1; 2.0.0 replaces=1.1.0 range=1.0.0", "forked: 1.0.0; 2.0.0")

func TestText(t *testing.T) {
	const want = `shop, channel forked (invalid)
  channel "forked" of package "shop" is dropped: it has 2 heads, which no entry replaces or skips: shop.v1.0.0, shop.v2.0.0
  ● shop.v2.0.0 (head)
  ● shop.v1.0.0 (head)

shop, channel stable (default)
  ● shop.v2.0.0 (head)                              skipRange 1.0.0
  ● shop.v1.1.0                      → shop.v2.0.0  skips shop.v1.0.1
  ├─○ shop.v1.0.1 (skipped)          → shop.v1.1.0  skips shop.v0.9.0
  ● shop.v1.0.0                      → shop.v2.0.0
  ✗ shop.v0.9.0 (skipped, stranded)
`
	if diff := cmp.Diff(want, Text(channels(t, Filter{}, shop))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMermaid(t *testing.T) {
	const want = mermaidHeader + `  subgraph p0["shop"]
    subgraph c0["stable (default)"]
      c0n0["shop.v2.0.0 (head)"]
      class c0n0 head
      c0n1["shop.v1.1.0"]
      c0n2["shop.v1.0.1 (skipped)"]
      class c0n2 skipped
      c0n3["shop.v1.0.0"]
      c0n1 -->|"replace"| c0n0
      c0n3 -.->|"replace"| c0n1
      c0n2 -->|"skip"| c0n1
      c0n3 -->|"skipRange 1.0.0"| c0n0
    end
  end
`
	got := Mermaid(channels(t, Filter{Channel: "stable", Minimum: "shop.v1.0.0"}, shop, configtest.Package("bank", "stable: 1.0.0")))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if all := Mermaid(channels(t, Filter{Channel: "stable"}, shop)); !strings.Contains(all, "class c0n4 stranded") {
		t.Errorf("nothing is marked as stranded:\n%s", all)
	}
}

func TestTextFromACatalogStaysText(t *testing.T) {
	const odd = `"\"]\nend\n<b>x</b> %%{}%% \u001b[2J\t#quot; ` + "`*a*`\""
	all := channels(t, Filter{}, strings.ReplaceAll(`{"schema":"olm.channel","package":ODD,"name":ODD,"entries":[{"name":ODD,"replaces":"a","skips":[ODD],"skipRange":ODD},{"name":"a"}]}`, "ODD", odd))
	if text := Text(all); strings.ContainsAny(text, "\x1b\t") || strings.Count(text, "\n") != 4 {
		t.Errorf("got %q", text)
	}
	const label = `"([A-Za-z0-9.(), -]|#\d+;)+"`
	plain := regexp.MustCompile(`^ +(end|class \w+ \w+|(subgraph )?\w+\[` + label + `\]|\w+ -\.?->\|` + label + `\| \w+)\n$`)
	for line := range strings.Lines(strings.TrimPrefix(Mermaid(all), mermaidHeader)) {
		if !plain.MatchString(line) {
			t.Errorf("got the line %q", line)
		}
	}
}
