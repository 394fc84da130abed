package resolve

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/operator-framework/api/pkg/constraints"

	"github.com/davit/davit/internal/catalog"
)

// maxQuoted bounds the text from a bundle that one message repeats.
const maxQuoted = 400

// A requirement demands one operator that passes its test.
type requirement struct {
	property catalog.Property
	// test is built on first use, since most bundles are never considered.
	test func() (*test, error)
}

func newRequirement(p catalog.Property, parse func() (*test, error)) *requirement {
	return &requirement{property: p, test: sync.OnceValues(parse)}
}

// A test judges a single operator.
type test struct {
	passes func(*facts, *budget) bool
	// key, if set, is a trait of every operator that passes.
	key trait
	// text completes "an operator ...".
	text string
	// message is the author's failureMessage.
	message string
}

func parseRequirement(p catalog.Property) (*test, error) {
	switch p.Type {
	case catalog.PropertyConstraint:
		c, err := constraints.Parse(p.Value)
		if err != nil {
			return nil, err
		}
		// Parse stops after the first value.
		if err := json.Unmarshal(p.Value, &json.RawMessage{}); err != nil {
			return nil, err
		}
		return constraintTest(c)
	case catalog.PropertyPackageRequired:
		var wanted catalog.PackageRange
		if err := json.Unmarshal(p.Value, &wanted); err != nil {
			return nil, err
		}
		return packageTest(wanted.PackageName, wanted.VersionRange)
	}
	t, err := parseTrait(p)
	if err != nil {
		return nil, err
	}
	return traitTest(t), nil
}

func traitTest(t trait) *test {
	text := fmt.Sprintf("with label %q", t.Value().name)
	if t.Value().property == catalog.PropertyGVK {
		text = "providing API " + describeAPI(t.Value().api)
	}
	return &test{key: t, text: clip(text), passes: func(f *facts, b *budget) bool {
		b.spend(1)
		return f.has(t)
	}}
}

func packageTest(name, versions string) (*test, error) {
	inRange, err := catalog.ParseRange(versions)
	if err != nil {
		return nil, fmt.Errorf("versionRange %q of package %s: %w", versions, name, err)
	}
	return &test{
		key:  packageTrait(name),
		text: clip(fmt.Sprintf("of package %s in range %q", name, versions)),
		passes: func(f *facts, b *budget) bool {
			b.spend(1 + len(versions)/8)
			return name != "" && f.Package == name && inRange(f.Version)
		},
	}, nil
}

func constraintTest(c constraints.Constraint) (t *test, err error) {
	switch {
	case c.GVK != nil:
		t = traitTest(apiTrait(catalog.GVK{Group: c.GVK.Group, Version: c.GVK.Version, Kind: c.GVK.Kind}))
	case c.Package != nil:
		t, err = packageTest(c.Package.PackageName, c.Package.VersionRange)
	case c.All != nil:
		t, err = compoundTest(c.All, allOf)
	case c.Any != nil:
		t, err = compoundTest(c.Any, anyOf)
	case c.Not != nil:
		t, err = compoundTest(c.Not, noneOf)
	case c.Cel != nil:
		t, err = celTest(c.Cel.Rule)
	default:
		err = errors.New("a constraint has none of package, gvk, all, any, not and cel")
	}
	if err != nil {
		return nil, err
	}
	t.message = clip(cmp.Or(c.FailureMessage, t.message))
	return t, nil
}

func compoundTest(c *constraints.CompoundConstraint, combine func([]*test) *test) (*test, error) {
	var parts []*test
	var messages []string
	for _, inner := range c.Constraints {
		part, err := constraintTest(inner)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
		if part.message != "" {
			messages = append(messages, part.message)
		}
	}
	t := combine(parts)
	t.message = strings.Join(messages, "; ")
	return t, nil
}

func allOf(parts []*test) *test {
	t := &test{text: joinTexts(parts, " and "), passes: func(f *facts, b *budget) bool {
		b.spend(1)
		return !slices.ContainsFunc(parts, func(part *test) bool { return !part.passes(f, b) })
	}}
	for _, part := range parts {
		t.key = cmp.Or(t.key, part.key)
	}
	return t
}

func anyOf(parts []*test) *test {
	return &test{text: joinTexts(parts, " or "), passes: func(f *facts, b *budget) bool {
		b.spend(1)
		return slices.ContainsFunc(parts, func(part *test) bool { return part.passes(f, b) })
	}}
}

func noneOf(parts []*test) *test {
	some := anyOf(parts)
	return &test{text: "not " + some.text, passes: func(f *facts, b *budget) bool { return !some.passes(f, b) }}
}

func joinTexts(parts []*test, conjunction string) string {
	switch len(parts) {
	case 0:
		return "matching an empty list of constraints"
	case 1:
		return parts[0].text
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.text
	}
	return "(" + clip(strings.Join(texts, conjunction)) + ")"
}

func clip(s string) string {
	if len(s) <= maxQuoted {
		return s
	}
	return strings.ToValidUTF8(s[:maxQuoted], "") + "..."
}
