// Package draw lays out the upgrade graphs of a catalog.
package draw

import (
	"cmp"
	"slices"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/upgrades"
	"github.com/davit/davit/internal/finding"
)

// Channel is one upgrade graph.
type Channel struct {
	Package    string `json:"package"`
	Name       string `json:"name"`
	Default    bool   `json:"default"`
	Deprecated bool   `json:"deprecated"`
	// Invalid is why nothing can be installed from it. Then no node has a Next.
	Invalid string `json:"invalid,omitempty"`
	// Nodes run from the head down. A skipped one follows the node that it upgrades to.
	Nodes []Node `json:"entries"`
}

// Node is an entry of a channel.
type Node struct {
	catalog.Edge
	// Version is empty if the package has no such bundle.
	Version string `json:"version,omitempty"`
	// Next is the bundle that this one upgrades to.
	Next       string `json:"next,omitempty"`
	Head       bool   `json:"head"`
	Skipped    bool   `json:"skipped"`
	Stranded   bool   `json:"stranded"`
	Deprecated bool   `json:"deprecated"`

	version semver.Version
}

// Filter narrows the graphs. Its empty fields do not.
type Filter struct {
	Package, Channel string
	// Minimum names a bundle. Only its package is drawn, from its version up.
	Minimum string
}

// Channels draws from what is declared, so that a broken channel can be looked at too.
func Channels(c *config.Catalog, filter Filter) ([]Channel, error) {
	index := c.Index()
	out := []Channel{}
	var packages []string
	for _, part := range c.Parts() {
		packages = append(packages, part.Name)
		if filter.Package != "" && part.Name != filter.Package {
			continue
		}
		versions := versionsOf(part)
		minimum, found := versions[filter.Minimum]
		if filter.Minimum != "" && !found {
			continue
		}
		for _, o := range part.Channels {
			if filter.Channel != "" && o.Value.Name != filter.Channel {
				continue
			}
			channel := layOut(o.Value, versions, index)
			if channel.Nodes = slices.DeleteFunc(channel.Nodes, func(n Node) bool { return found && n.version.LT(minimum) }); len(channel.Nodes) > 0 {
				out = append(out, channel)
			}
		}
	}
	switch {
	case filter.Package != "" && c.Part(filter.Package) == nil:
		return nil, finding.New("", "", "the catalog has no package %q", filter.Package).WithRemedy("choose from %s", finding.List(finding.Nearest(filter.Package, packages)))
	case len(out) == 0 && filter.Minimum != "":
		return nil, finding.New("", "", "no channel that was asked for has the bundle %q or a later one", filter.Minimum)
	case len(out) == 0 && filter.Channel != "":
		return nil, finding.New("", "", "there is no channel %q", filter.Channel)
	}
	slices.SortStableFunc(out, func(a, b Channel) int { return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Name, b.Name)) })
	return out, nil
}

func versionsOf(part *config.Part) map[string]semver.Version {
	versions := map[string]semver.Version{}
	for _, o := range part.Bundles {
		if b, err := config.Indexed(o.Value); err == nil && b.Name != "" {
			versions[b.Name] = b.Version
		}
	}
	return versions
}

func layOut(declared declcfg.Channel, versions map[string]semver.Version, index *catalog.Catalog) Channel {
	out := Channel{Package: declared.Package, Name: declared.Name}
	replaced, skipped := map[string]bool{}, map[string]bool{}
	for _, e := range declared.Entries {
		replaced[e.Replaces] = true
		for _, name := range e.Skips {
			skipped[name] = true
		}
	}
	for _, e := range config.Edges(declared.Entries) {
		n := Node{Edge: e, Head: !replaced[e.Name] && !skipped[e.Name], Skipped: skipped[e.Name]}
		if v, known := versions[e.Name]; known {
			n.Version, n.version = v.String(), v
		}
		out.Nodes = append(out.Nodes, n)
	}
	slices.SortFunc(out.Nodes, func(a, b Node) int { return cmp.Or(b.version.Compare(a.version), cmp.Compare(b.Name, a.Name)) })
	if p := index.Package(declared.Package); p != nil && p.Channel(declared.Name) != nil {
		out.follow(p, p.Channel(declared.Name))
		return out
	}
	out.Invalid = "its package is invalid"
	for _, p := range index.Problems {
		if p.Package == out.Package && p.Channel == out.Name && p.Bundle == "" && !p.Finding.Warning {
			out.Invalid = p.Finding.Message
		}
	}
	return out
}

// follow adds what the resolver makes of a usable channel.
func (c *Channel) follow(p *catalog.Package, channel *catalog.Channel) {
	c.Default, c.Deprecated = p.DefaultChannel == c.Name, p.Deprecation != "" || channel.Deprecation != ""
	paths := upgrades.Of(channel)
	for i := range c.Nodes {
		n := &c.Nodes[i]
		b := p.Bundle(n.Name)
		if n.Head = n.Name == channel.Head().Bundle.Name; b == nil {
			continue
		}
		if next := paths.Next(b); next != nil {
			n.Next = next.Bundle.Name
		}
		n.Stranded, n.Deprecated = !n.Head && !paths.ReachesHead(b), b.Deprecation != "" || upgrades.Withdrawn(b)
	}
	position := map[string]int{}
	for i, e := range channel.Order {
		position[e.Bundle.Name] = i
	}
	rank := func(n Node) int {
		if at, inOrder := position[n.Name]; inOrder {
			return 2 * at
		}
		if n.Next != "" {
			return 2*position[n.Next] + 1
		}
		return 2 * len(position)
	}
	slices.SortStableFunc(c.Nodes, func(a, b Node) int { return cmp.Compare(rank(a), rank(b)) })
}

// notes are the words that mark a node, in any format.
func (n Node) notes() []string {
	return marked(mark{n.Head, "head"}, mark{n.Skipped, "skipped"}, mark{n.Stranded, "stranded"}, mark{n.Deprecated, "deprecated"}, mark{n.Version == "", "missing"})
}

func (c Channel) notes() []string {
	return marked(mark{c.Default, "default"}, mark{c.Deprecated, "deprecated"}, mark{c.Invalid != "", "invalid"})
}

type mark struct {
	set  bool
	word string
}

func marked(marks ...mark) []string {
	var words []string
	for _, m := range marks {
		if m.set {
			words = append(words, m.word)
		}
	}
	return words
}

func inBrackets(notes []string) string {
	if len(notes) == 0 {
		return ""
	}
	return " (" + finding.List(notes) + ")"
}
