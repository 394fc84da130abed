package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// graph is a channel as declared. An edge without an entry is a gap: its bundle
// is gone, but it still holds the chain together and its skips still count.
type graph struct {
	// sorted are the edges by name.
	sorted  []Edge
	edges   map[string]Edge
	entries map[string]*Entry
	skipped map[string]bool
}

func newGraph(sorted []Edge, entries map[string]*Entry) graph {
	g := graph{sorted: sorted, edges: make(map[string]Edge, len(sorted)), entries: entries, skipped: map[string]bool{}}
	for _, e := range sorted {
		g.edges[e.Name] = e
		for _, name := range e.Skips {
			// Only another entry can skip one.
			g.skipped[name] = g.skipped[name] || name != e.Name
		}
	}
	return g
}

func (g graph) has(name string) bool {
	_, ok := g.edges[name]
	return ok
}

// cycle returns names that replace each other in a ring, or nil.
func (g graph) cycle() []string {
	walkOf := make(map[string]int, len(g.sorted))
	for i, e := range g.sorted {
		var path []string
		name := e.Name
		for ; g.has(name) && walkOf[name] == 0; name = g.edges[name].Replaces {
			walkOf[name] = i + 1
			path = append(path, name)
		}
		if walkOf[name] == i+1 {
			return path[slices.Index(path, name):]
		}
	}
	return nil
}

func (g graph) heads() []string {
	replaced := make(map[string]bool, len(g.sorted))
	for _, e := range g.sorted {
		replaced[e.Replaces] = true
	}
	var heads []string
	for _, e := range g.sorted {
		if !replaced[e.Name] && !g.skipped[e.Name] {
			heads = append(heads, e.Name)
		}
	}
	return heads
}

// chain follows replaces from head, in a graph without a cycle.
func (g graph) chain(head string) []string {
	var chain []string
	for name := head; g.has(name); name = g.edges[name].Replaces {
		chain = append(chain, name)
	}
	return chain
}

// rejoin lines up the pieces of a chain, newest first. It returns nil unless
// each piece but the last ends by replacing a name at which the chain was cut.
func (g graph) rejoin(heads []string, cut func(name string) bool) []string {
	type piece struct {
		names []string
		top   *Entry
	}
	var pieces []piece
	seen := map[string]bool{}
	for _, head := range heads {
		p := piece{names: g.chain(head)}
		for _, name := range p.names {
			if seen[name] {
				return nil // A fork, not a cut.
			}
			seen[name] = true
			p.top = cmp.Or(p.top, g.entries[name])
		}
		if p.top != nil {
			pieces = append(pieces, p)
		}
	}
	slices.SortFunc(pieces, func(a, b piece) int { return newestFirst(a.top, b.top) })
	var chain []string
	for _, p := range pieces {
		if len(chain) > 0 && !cut(g.edges[chain[len(chain)-1]].Replaces) {
			return nil
		}
		chain = append(chain, p.names...)
	}
	return chain
}

func (g graph) order(chain []string) []*Entry {
	var order []*Entry
	for _, name := range chain {
		if e := g.entries[name]; e != nil && !g.skipped[name] {
			order = append(order, e)
		}
	}
	return order
}

// salvage finds an order where the gaps skip all that is left. It starts at the
// newest entry that would be a head had they never been published.
func (g graph) salvage() []*Entry {
	left := newGraph(slices.DeleteFunc(slices.Clone(g.sorted), func(e Edge) bool { return g.entries[e.Name] == nil }), g.entries)
	heads := left.heads()
	if len(heads) == 0 {
		return nil
	}
	newest := slices.MinFunc(heads, func(a, b string) int { return newestFirst(g.entries[a], g.entries[b]) })
	return left.order(g.chain(newest))
}

func (g graph) stranded(chain []string) []string {
	reached := make(map[string]bool, len(chain))
	for _, name := range chain {
		reached[name] = true
	}
	var stranded []string
	for _, e := range g.sorted {
		if g.entries[e.Name] != nil && !reached[e.Name] && !g.skipped[e.Name] {
			stranded = append(stranded, e.Name)
		}
	}
	return stranded
}

// rest returns the entries that are not in order.
func (g graph) rest(order []*Entry) []*Entry {
	rest := maps.Clone(g.entries)
	for _, e := range order {
		delete(rest, e.Bundle.Name)
	}
	return slices.SortedFunc(maps.Values(rest), newestFirst)
}

func newestFirst(a, b *Entry) int {
	return cmp.Or(b.Bundle.Version.Compare(a.Bundle.Version), strings.Compare(b.Bundle.Name, a.Bundle.Name))
}
