package draw

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/davit/davit/internal/finding"
)

// Text draws the channels for a terminal, a line to each version.
func Text(channels []Channel) string {
	var out strings.Builder
	for i, c := range channels {
		if i > 0 {
			out.WriteString("\n")
		}
		out.WriteString(finding.Printable(c.Package+", channel "+c.Name+inBrackets(c.notes())) + "\n")
		if c.Invalid != "" {
			out.WriteString("  " + finding.Printable(c.Invalid) + "\n")
		}
		var aligned strings.Builder
		w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
		for _, n := range c.Nodes {
			_, _ = fmt.Fprintf(w, "  %s %s\t%s\t%s\n", n.symbol(), finding.Printable(n.Name+inBrackets(n.notes())), finding.Printable(n.hop()), finding.Printable(n.edges(c.Invalid != "")))
		}
		_ = w.Flush() // A Builder does not fail.
		for line := range strings.Lines(aligned.String()) {
			out.WriteString(strings.TrimRight(line, " \n") + "\n")
		}
	}
	return out.String()
}

func (n Node) symbol() string {
	switch {
	case n.Stranded || n.Version == "":
		return "✗"
	case n.Skipped:
		return "├─○"
	}
	return "●"
}

func (n Node) hop() string {
	if n.Next == "" {
		return ""
	}
	return "→ " + n.Next
}

// edges leaves out replaces where the order of the lines shows it.
func (n Node) edges(all bool) string {
	var parts []string
	if n.Replaces != "" && (all || n.Skipped || n.Stranded) {
		parts = append(parts, "replaces "+n.Replaces)
	}
	if len(n.Skips) > 0 {
		parts = append(parts, "skips "+finding.List(n.Skips))
	}
	if n.SkipRange != "" {
		parts = append(parts, "skipRange "+n.SkipRange)
	}
	return strings.Join(parts, "; ")
}
