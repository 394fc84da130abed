package draw

import (
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/internal/finding"
)

const mermaidHeader = `graph LR
  classDef head stroke-width:3px
  classDef skipped stroke-dasharray:4 3
  classDef stranded fill:#f8d7da,stroke:#b02a37,color:#000
  classDef deprecated color:#777
  classDef missing stroke:#b02a37,stroke-dasharray:2 2
`

// Mermaid draws the channels as a flowchart. The hop that a version takes is a
// solid arrow, and any other replaces or skip a dotted one. Text from the
// catalog is only ever in labels: the identifiers are numbers.
func Mermaid(channels []Channel) string {
	var out strings.Builder
	out.WriteString(mermaidHeader)
	for i, c := range channels {
		if i == 0 || c.Package != channels[i-1].Package {
			fmt.Fprintf(&out, "  subgraph p%d[\"%s\"]\n", i, label(c.Package))
		}
		fmt.Fprintf(&out, "    subgraph c%d[\"%s%s\"]\n", i, label(c.Name), inBrackets(c.notes()))
		c.mermaid(&out, fmt.Sprintf("c%dn", i))
		out.WriteString("    end\n")
		if i == len(channels)-1 || c.Package != channels[i+1].Package {
			out.WriteString("  end\n")
		}
	}
	return out.String()
}

func (c Channel) mermaid(out *strings.Builder, prefix string) {
	at := map[string]int{}
	for i, n := range c.Nodes {
		at[n.Name] = i
		fmt.Fprintf(out, "      %s%d[\"%s%s\"]\n", prefix, i, label(n.Name), inBrackets(n.notes()))
		for _, class := range n.notes() {
			fmt.Fprintf(out, "      class %s%d %s\n", prefix, i, class)
		}
	}
	arrow := func(name string, to int, text string) {
		from, drawn := at[name]
		if !drawn {
			return
		}
		style := "-.->"
		if c.Nodes[from].Next == c.Nodes[to].Name {
			style = "-->"
		}
		fmt.Fprintf(out, "      %s%d %s|\"%s\"| %s%d\n", prefix, from, style, text, prefix, to)
	}
	for i, n := range c.Nodes {
		arrow(n.Replaces, i, "replace")
		for _, name := range n.Skips {
			arrow(name, i, "skip")
		}
		// A skipRange often holds every earlier version, so only hops are drawn.
		if to, drawn := at[n.Next]; drawn && c.Nodes[to].Replaces != n.Name && !slices.Contains(c.Nodes[to].Skips, n.Name) {
			arrow(n.Name, to, "skipRange "+label(c.Nodes[to].SkipRange))
		}
	}
}

// label writes all but letters, digits, dots and dashes as entity codes, which
// mean nothing to Mermaid, Markdown or HTML.
func label(text string) string {
	if text == "" {
		return "#32;"
	}
	var out strings.Builder
	for _, r := range finding.Printable(text) {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}
