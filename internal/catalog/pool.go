package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"

	"github.com/davit/davit/internal/manifest"
)

// pool holds one copy of each string, property and range. The versions of an
// operator mostly repeat each other, and the copies never pin a source's buffers.
type pool struct {
	texts      map[string]string
	properties map[propertyKey]Property
	ranges     map[string]semver.Range
}

type propertyKey struct{ typ, value string }

func (p *pool) text(s string) string {
	if held, ok := p.texts[s]; ok {
		return held
	}
	if p.texts == nil {
		p.texts = map[string]string{}
	}
	s = strings.Clone(s)
	p.texts[s] = s
	return s
}

func (p *pool) edge(e Edge) Edge {
	var skips []string
	for _, name := range e.Skips {
		if name != "" {
			skips = append(skips, p.text(name))
		}
	}
	return Edge{Name: p.text(e.Name), Replaces: p.text(e.Replaces), Skips: skips, SkipRange: p.text(e.SkipRange)}
}

func (p *pool) versionRange(text string) (semver.Range, error) {
	if held, ok := p.ranges[text]; ok {
		return held, nil
	}
	parsed, err := ParseRange(text)
	if err != nil {
		return nil, err
	}
	if p.ranges == nil {
		p.ranges = map[string]semver.Range{}
	}
	p.ranges[text] = parsed
	return parsed, nil
}

// property checks a property and returns the pool's copy.
func (p *pool) property(in Property) (Property, error) {
	if held, ok := p.properties[propertyKey{in.Type, string(in.Value)}]; ok {
		return held, nil
	}
	value, err := canonical(in.Value)
	if err == nil {
		err = checkShape(in.Type, value)
	}
	if err != nil {
		return Property{}, fmt.Errorf("property %q: %w", in.Type, err)
	}
	if p.properties == nil {
		p.properties = map[propertyKey]Property{}
	}
	held := Property{Type: p.text(in.Type), Value: value}
	p.properties[propertyKey{held.Type, string(in.Value)}] = held
	return held, nil
}

// canonical makes a value compact and sorts its keys, so that it has the same
// bytes however it was saved. No value at all is null, as olm.deprecated may be.
func canonical(raw json.RawMessage) (json.RawMessage, error) {
	if len(raw) == 0 {
		return json.RawMessage("null"), nil
	}
	value, err := manifest.Canonical(raw)
	return slices.Clip(bytes.Clone(value)), err
}
