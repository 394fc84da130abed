// Package finding holds causes as data, so that a condition, a preview and a
// terminal all tell the same story.
package finding

import (
	"errors"
	"fmt"
	"strings"
)

// Code names a kind of cause. Codes are CamelCase, appear as condition
// reasons, and never change once released.
type Code string

// Finding is one reason why something does not progress, or deserves notice.
type Finding struct {
	Code Code `json:"code"`
	// Object is what is at fault: "Kind namespace/name", "Kind name" or a file.
	Object string `json:"object,omitempty"`
	// Message is a clause: lower case at the start, no full stop at the end.
	Message string `json:"message"`
	// Remedy is the next step, in the imperative and in the form of Message.
	Remedy string `json:"remedy,omitempty"`
	// Warning marks a finding that blocks nothing.
	Warning bool `json:"warning,omitempty"`
	// Causes explain Message. Several causes hold together.
	Causes []*Finding `json:"causes,omitempty"`
}

// New returns a finding about object.
func New(code Code, object, format string, args ...any) *Finding {
	return &Finding{Code: code, Object: object, Message: fmt.Sprintf(format, args...)}
}

// From returns the finding that err carries, or a new one with err's text.
func From(err error, code Code, object string) *Finding {
	if f, ok := errors.AsType[*Finding](err); ok {
		return f
	}
	return New(code, object, "%v", err)
}

// Ref formats an API object for Finding.Object.
func Ref(kind, namespace, name string) string {
	if namespace == "" {
		return kind + " " + name
	}
	return kind + " " + namespace + "/" + name
}

// WithRemedy sets the next step and returns f.
func (f *Finding) WithRemedy(format string, args ...any) *Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

// Because appends causes and returns f.
func (f *Finding) Because(causes ...*Finding) *Finding {
	f.Causes = append(f.Causes, causes...)
	return f
}

// AsWarning marks f as blocking nothing and returns it.
func (f *Finding) AsWarning() *Finding {
	f.Warning = true
	return f
}

// Summary is the object and the message, without causes or remedy.
func (f *Finding) Summary() string {
	if f.Object == "" {
		return f.Message
	}
	return f.Object + ": " + f.Message
}

// Error tells the whole chain on one line, and then the next steps.
func (f *Finding) Error() string {
	remedies := f.Remedies()
	if len(remedies) == 0 {
		return f.Chain()
	}
	return f.Chain() + ". Next: " + strings.Join(remedies, "; ")
}

// Chain is Error without the next steps.
func (f *Finding) Chain() string {
	switch len(f.Causes) {
	case 0:
		return f.Summary()
	case 1:
		return f.Summary() + ": " + f.Causes[0].Chain()
	}
	parts := make([]string, len(f.Causes))
	for i, c := range f.Causes {
		parts[i] = fmt.Sprintf("(%d) %s", i+1, c.Chain())
	}
	return f.Summary() + ": " + strings.Join(parts, "; ")
}

// Remedies lists the distinct next steps of f and its causes, deepest first.
func (f *Finding) Remedies() []string {
	var out []string
	seen := map[string]bool{"": true}
	var walk func(*Finding)
	walk = func(f *Finding) {
		for _, c := range f.Causes {
			walk(c)
		}
		if !seen[f.Remedy] {
			seen[f.Remedy] = true
			out = append(out, f.Remedy)
		}
	}
	walk(f)
	return out
}

// Blocking returns the findings that are not warnings.
func Blocking(all []*Finding) []*Finding {
	var out []*Finding
	for _, f := range all {
		if !f.Warning {
			out = append(out, f)
		}
	}
	return out
}

// Join folds findings into one that has the code of the first. It returns nil
// for none.
func Join(all []*Finding) *Finding {
	switch len(all) {
	case 0:
		return nil
	case 1:
		return all[0]
	}
	return New(all[0].Code, "", "%d problems", len(all)).Because(all...)
}
