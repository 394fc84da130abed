package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

const (
	formatJSON = "json"
	formatYAML = "yaml"
)

// terminal is the one way out for text. Much of it comes from catalogs and
// from the cluster, so every line is escaped as a whole.
type terminal struct {
	in          io.Reader
	out, err    io.Writer
	interactive bool
}

// say writes a line of progress.
func (t *terminal) say(format string, args ...any) {
	_, _ = fmt.Fprintln(t.err, finding.Printable(fmt.Sprintf(format, args...)))
}

// HandleWarningHeader shows the API server's warnings.
func (t *terminal) HandleWarningHeader(_ int, _, text string) { t.say("warning: %s", text) }

// report writes a finding as a tree of causes, and then its next steps.
func (t *terminal) report(prefix string, f *finding.Finding) {
	t.say("%s%s", prefix, f.Summary())
	var walk func(causes []*finding.Finding, indent string)
	walk = func(causes []*finding.Finding, indent string) {
		for _, c := range causes {
			t.say("%s- %s", indent, c.Summary())
			walk(c.Causes, indent+"  ")
		}
	}
	walk(f.Causes, "  ")
	for _, remedy := range f.Remedies() {
		t.say("Next: %s", remedy)
	}
}

// ask returns whether the person answers yes.
func (t *terminal) ask(ctx context.Context, question string) bool {
	_, _ = fmt.Fprintf(t.err, "%s [y/N] ", finding.Printable(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(t.in).ReadString('\n')
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		t.say("")
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// page is a result for people to read.
type page struct{ bytes.Buffer }

func (p *page) line(format string, args ...any) {
	p.WriteString(finding.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// table writes rows in aligned columns.
func (p *page) table(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(collect(row, finding.Printable), "\t"))
	}
	_ = w.Flush() // A Builder does not fail.
	for line := range strings.Lines(aligned.String()) {
		p.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// listing writes a table whose first row is its heading, or nothing if it has no other.
func (p *page) listing(rows [][]string) {
	if len(rows) > 1 {
		p.table(rows)
	}
}

// list is how several results are printed as data.
type list[T any] struct {
	Items []T `json:"items"`
}

// result writes data in the format of -o, or else what describe writes.
func (a *app) result(data any, describe func(*page)) error {
	var p page
	if a.output == "" {
		describe(&p)
	} else if err := encode(&p.Buffer, a.output, data); err != nil {
		return fmt.Errorf("encoding the result: %w", err)
	}
	_, err := p.WriteTo(a.out)
	return err
}

func encode(out *bytes.Buffer, format string, data any) error {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(data); err != nil {
		return err
	}
	// The encoder escapes only ASCII's controls, but there are more that steer a terminal.
	var text []byte
	for _, r := range raw.String() {
		if r == '\n' || unicode.IsGraphic(r) || utf16.RuneLen(r) > 1 {
			text = append(text, string(r)...)
		} else {
			text = fmt.Appendf(text, `\u%04x`, r)
		}
	}
	var err error
	if format == formatYAML {
		if text, err = yaml.JSONToYAML(text); err == nil {
			text, err = manifest.Visible(text)
		}
	}
	out.Write(text)
	return err
}

// count writes n and the noun that fits it.
func count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	case strings.HasSuffix(noun, "y"):
		return fmt.Sprintf("%d %sies", n, strings.TrimSuffix(noun, "y"))
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
