package subset

import (
	"maps"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/upgrades"
)

// withHops adds to wanted what makes it a channel that opm accepts, and in which
// each version has a way to the head. It never changes an edge, so upgrades go
// as the operator's authors tested them.
func withHops(channel *catalog.Channel, wanted map[string]bool) map[string]bool {
	c := newChain(channel)
	kept := maps.Clone(wanted)
	// Each step keeps more, and the first that is enough ends it.
	for _, widen := range []func(map[string]bool){c.bridge, c.addSkippers, c.addAll} {
		if c.sound(kept) {
			break
		}
		widen(kept)
	}
	return kept
}

// chain is a channel around the line of replaces from its head.
type chain struct {
	*catalog.Channel
	entries map[string]*catalog.Entry
	// line includes skipped entries, and position counts along it.
	line     []string
	position map[string]int
	// skipper is the entry that skips a name: of several, the lowest on the line.
	skipper map[string]string
	paths   *upgrades.Paths
}

func newChain(channel *catalog.Channel) *chain {
	c := &chain{Channel: channel, entries: map[string]*catalog.Entry{}, position: map[string]int{}, skipper: map[string]string{}, paths: upgrades.Of(channel)}
	for _, e := range channel.Entries {
		c.entries[e.Bundle.Name] = e
	}
	for e := channel.Head(); e != nil; e = c.entries[e.Replaces] {
		c.position[e.Bundle.Name] = len(c.line)
		c.line = append(c.line, e.Bundle.Name)
	}
	for _, e := range slices.Concat(channel.Entries[len(channel.Order):], channel.Order) {
		for _, name := range e.Skips {
			c.skipper[name] = e.Bundle.Name
		}
	}
	return c
}

// bridge ties each entry to the line, and fills the line between them.
func (c *chain) bridge(kept map[string]bool) {
	top, bottom := len(c.line), -1
	for _, name := range slices.Collect(maps.Keys(kept)) {
		for {
			if at, onLine := c.position[name]; onLine {
				top, bottom = min(top, at), max(bottom, at)
				break
			}
			if name = c.skipper[name]; name == "" || kept[name] {
				break
			}
			kept[name] = true
		}
	}
	for at := top; at <= bottom; at++ {
		kept[c.line[at]] = true
	}
}

// addSkippers keeps skipped entries skipped, and keeps the hops that they take.
func (c *chain) addSkippers(kept map[string]bool) {
	for before := 0; before != len(kept); c.bridge(kept) {
		before = len(kept)
		for _, name := range slices.Collect(maps.Keys(kept)) {
			if by := c.skipper[name]; by != "" {
				kept[by] = true
				if next := c.paths.Next(c.entries[name].Bundle); next != nil && c.skipper[by] != "" {
					kept[next.Bundle.Name] = true
				}
			}
		}
	}
}

func (c *chain) addAll(kept map[string]bool) {
	for name := range c.entries {
		kept[name] = true
	}
}

func (c *chain) sound(kept map[string]bool) bool {
	var b catalog.Builder
	var edges []catalog.Edge
	skipped := map[string]bool{}
	for name := range kept {
		e := c.entries[name]
		b.AddBundle(*e.Bundle)
		edges = append(edges, catalog.Edge{Name: name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange})
		for _, other := range e.Skips {
			skipped[other] = true
		}
	}
	b.AddChannel(c.Head().Bundle.Package, c.Name, edges)
	index := b.Build()
	if len(index.Packages) == 0 {
		return false
	}
	cut := index.Packages[0].Channels[0]
	// For opm the line ends at the first skipped entry, and all beyond must be skipped.
	reached := map[string]bool{}
	for name := cut.Head().Bundle.Name; kept[name] && !skipped[name]; name = c.entries[name].Replaces {
		reached[name] = true
	}
	for name := range kept {
		if !reached[name] && !skipped[name] {
			return false
		}
	}
	return !slices.ContainsFunc(upgrades.Stranded(cut), func(e *catalog.Entry) bool { return c.paths.ReachesHead(e.Bundle) })
}
