package subset

import (
	"maps"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/upgrades"
)

// withHops adds to wanted what makes it a channel that opm accepts, and in which
// each version has a way to the head. It never changes an edge, so upgrades go
// as the operator's authors tested them. Where the channel itself is unsound,
// there may be no such subset.
func withHops(channel *catalog.Channel, wanted map[string]bool) (kept map[string]bool, sound bool) {
	c := newChain(channel)
	if kept = c.between(wanted); c.sound(kept) {
		return kept, true
	}
	kept = maps.Clone(wanted)
	// Each step keeps more, and the first that is enough ends it.
	for _, widen := range []func(map[string]bool){c.bridge, c.addSkippers, c.addAll} {
		if widen(kept); c.sound(kept) {
			return kept, true
		}
	}
	return kept, false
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

// between adds to wanted the replaces that lead from one of them to another, on the line or off it.
func (c *chain) between(wanted map[string]bool) map[string]bool {
	kept := maps.Clone(wanted)
	for name := range wanted {
		passed := map[string]bool{}
		for name = c.entries[name].Replaces; c.entries[name] != nil && !wanted[name] && !passed[name]; name = c.entries[name].Replaces {
			passed[name] = true
		}
		if wanted[name] {
			maps.Copy(kept, passed)
		}
	}
	return kept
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
	cut := c.cut(kept)
	if cut == nil || len(outOfReach(cut)) > 0 {
		return false
	}
	return !slices.ContainsFunc(upgrades.Stranded(cut), func(e *catalog.Entry) bool { return c.paths.ReachesHead(e.Bundle) })
}

// cut returns the channel that kept make, or nil if they have no single head.
func (c *chain) cut(kept map[string]bool) *catalog.Channel {
	var b catalog.Builder
	var edges []catalog.Edge
	for name := range kept {
		e := c.entries[name]
		b.AddBundle(*e.Bundle)
		edges = append(edges, catalog.Edge{Name: name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange})
	}
	b.AddChannel(c.Head().Bundle.Package, c.Name, edges)
	index := b.Build()
	if len(index.Packages) == 0 {
		return nil
	}
	return index.Packages[0].Channels[0]
}

// outOfReach returns the entries for which opm refuses a channel. For opm the
// line ends at the first skipped entry, and all beyond must be skipped.
func outOfReach(channel *catalog.Channel) []*catalog.Entry {
	c := newChain(channel)
	end := slices.IndexFunc(c.line, func(name string) bool { return c.skipper[name] != "" })
	return slices.DeleteFunc(slices.Clone(channel.Entries), func(e *catalog.Entry) bool {
		at, onLine := c.position[e.Bundle.Name]
		return c.skipper[e.Bundle.Name] != "" || onLine && (end < 0 || at < end)
	})
}

// obstacles returns the wanted entries that keep the others from being a sound
// channel, or all of them if it is not down to some.
func obstacles(channel *catalog.Channel, wanted map[string]bool) []*catalog.Entry {
	c := newChain(channel)
	if cut := c.cut(c.between(wanted)); cut != nil {
		if found := among(outOfReach(cut), wanted); len(found) > 0 {
			return found
		}
	}
	return among(channel.Entries, wanted)
}

func among(entries []*catalog.Entry, names map[string]bool) []*catalog.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *catalog.Entry) bool { return !names[e.Bundle.Name] })
}
