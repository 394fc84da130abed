package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Outline knows on which line each part of a file stands.
type Outline struct {
	// roots has a node for each of the file's Values.
	roots []*yamlnode.Node
}

// Repeat is a key that a mapping has more than once.
type Repeat struct {
	Key string
	// Lost is the line of the value that the one on line Kept overwrites.
	Lost, Kept int
}

// NewOutline is for a file that Values has accepted, which bounds its aliases.
func NewOutline(data []byte) *Outline {
	o := &Outline{}
	text, err := toText(data)
	if err != nil {
		return o
	}
	docs, isJSON := jsonNodes(text)
	if !isJSON {
		docs = yamlNodes(text)
	}
	for _, doc := range docs {
		o.add(doc, map[*yamlnode.Node]bool{})
	}
	return o
}

// add does to nodes what appendItems does to values. An alias can make a List
// an item of itself, so those that are open are passed over.
func (o *Outline) add(node *yamlnode.Node, open map[*yamlnode.Node]bool) {
	if node = resolved(node); node.Tag == "!!null" || open[node] {
		return
	}
	kind, items := child(node, "kind"), child(node, "items")
	switch {
	case kind == nil || !isList(kind.Value, keys(node), items == nil || items.Tag == "!!null" || items.Kind == yamlnode.SequenceNode):
		o.roots = append(o.roots, node)
	case items != nil:
		open[node] = true
		for _, item := range items.Content {
			o.add(item, open)
		}
		delete(open, node)
	}
}

// Line returns the line of a field of the nth of the file's Values, or that of
// its nearest ancestor that is there. The path is written as Kubernetes writes
// it: spec.versions[0].name, or metadata.labels[app.kubernetes.io/name].
func (o *Outline) Line(n int, path string) int {
	if n >= len(o.roots) {
		return 1
	}
	node := o.roots[n]
	line := node.Line
	for path != "" {
		at, next, rest := step(resolved(node), path)
		if next == nil {
			break
		}
		line, node, path = at.Line, next, strings.TrimPrefix(rest, ".")
	}
	return line
}

// step follows the start of path. It returns the node that marks the place, and the value there.
func step(node *yamlnode.Node, path string) (at, value *yamlnode.Node, rest string) {
	if node.Kind == yamlnode.SequenceNode {
		index, rest, _ := strings.Cut(strings.TrimPrefix(path, "["), "]")
		if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i], rest
		}
		return nil, nil, ""
	}
	// A key may have dots, so the longest fits best. A CSV's keys match in any case.
	best := 0
	for key, v := range pairs(node) {
		for _, form := range []string{key.Value, "[" + key.Value + "]"} {
			n := len(form)
			if n > len(path) || !strings.EqualFold(path[:n], form) || n < len(path) && path[n] != '.' && path[n] != '[' {
				continue
			}
			fit := 2 * n
			if path[:n] == form {
				fit++
			}
			if fit >= best {
				best, at, value, rest = fit, key, v, path[n:]
			}
		}
	}
	return at, value, rest
}

// Repeats lists the keys whose earlier value is lost.
func (o *Outline) Repeats() []Repeat {
	var out []Repeat
	var walk func(*yamlnode.Node)
	walk = func(node *yamlnode.Node) {
		if len(node.Content) > 2 && node.Kind == yamlnode.MappingNode {
			seen := map[string]int{}
			for key := range pairs(node) {
				if line, found := seen[key.Value]; found && key.Tag != "!!merge" {
					out = append(out, Repeat{Key: key.Value, Lost: line, Kept: key.Line})
				}
				seen[key.Value] = key.Line
			}
		}
		for _, inner := range node.Content {
			walk(inner)
		}
	}
	for _, root := range o.roots {
		walk(root)
	}
	slices.SortStableFunc(out, func(a, b Repeat) int { return a.Lost - b.Lost })
	return slices.Compact(out)
}

func resolved(node *yamlnode.Node) *yamlnode.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// pairs yields the keys and values of a mapping, and nothing for another node.
func pairs(node *yamlnode.Node) iter.Seq2[*yamlnode.Node, *yamlnode.Node] {
	return func(yield func(key, value *yamlnode.Node) bool) {
		for i := 0; node.Kind == yamlnode.MappingNode && i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

func keys(node *yamlnode.Node) iter.Seq[string] {
	return func(yield func(string) bool) {
		for key := range pairs(node) {
			if !yield(resolved(key).Value) {
				return
			}
		}
	}
}

func child(node *yamlnode.Node, name string) (found *yamlnode.Node) {
	for key, value := range pairs(node) {
		if key.Value == name {
			found = resolved(value)
		}
	}
	return found
}

func yamlNodes(text []byte) []*yamlnode.Node {
	var docs []*yamlnode.Node
	for decoder := yamlnode.NewDecoder(bytes.NewReader(text)); ; {
		var doc yamlnode.Node
		if decoder.Decode(&doc) != nil {
			return docs
		}
		docs = append(docs, doc.Content...)
	}
}

// jsonNodes exists because the YAML parser refuses some JSON: see jsonAsYAML.
func jsonNodes(text []byte) (docs []*yamlnode.Node, isJSON bool) {
	if !utilyaml.IsJSONBuffer(text) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	open := []*yamlnode.Node{{}}
	for line, counted := 1, int64(0); ; {
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content, errors.Is(err, io.EOF)
		}
		// No token spans lines, so it starts on the line where it ends.
		line += bytes.Count(text[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		node := &yamlnode.Node{Kind: yamlnode.ScalarNode, Line: line}
		node.Value, _ = token.(string)
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind = yamlnode.MappingNode
		case json.Delim('['):
			node.Kind = yamlnode.SequenceNode
		case nil:
			node.Tag = "!!null"
		}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, node)
		if node.Kind != yamlnode.ScalarNode {
			open = append(open, node)
		}
	}
}
