// Package upgrades tells where the versions of a channel upgrade to.
package upgrades

import (
	"slices"

	"github.com/davit/davit/internal/catalog"
)

// Paths are the hops that the resolver takes in a channel if no dependency is
// in the way: always to the entry nearest the head that has an edge. It is not
// safe for concurrent use.
type Paths struct {
	// targets are the entries that a hop can end at, the head first.
	targets []*catalog.Entry
	// named is the first target that replaces or skips a name.
	named map[string]int
	// ranged are the targets with a skipRange.
	ranged  []int
	head    *catalog.Entry
	arrives map[*catalog.Entry]bool
}

// Of returns the paths of a channel.
func Of(channel *catalog.Channel) *Paths {
	p := &Paths{named: map[string]int{}, head: channel.Head(), arrives: map[*catalog.Entry]bool{}}
	for _, e := range channel.Order {
		if Withdrawn(e.Bundle) {
			continue
		}
		if len(p.targets) == 0 {
			p.head = e
		}
		for _, name := range append(slices.Clip(e.Skips), e.Replaces) {
			if _, known := p.named[name]; !known && name != e.Bundle.Name {
				p.named[name] = len(p.targets)
			}
		}
		if e.SkipRange != "" {
			p.ranged = append(p.ranged, len(p.targets))
		}
		p.targets = append(p.targets, e)
	}
	return p
}

// Withdrawn reports whether a bundle has olm.deprecated, and so is never installed.
func Withdrawn(b *catalog.Bundle) bool {
	return slices.ContainsFunc(b.Properties, func(p catalog.Property) bool { return p.Type == catalog.PropertyDeprecated })
}

// Next returns the hop from a bundle, which need not be in the channel, or nil.
func (p *Paths) Next(from *catalog.Bundle) *catalog.Entry {
	if from.Name == p.head.Bundle.Name {
		return nil
	}
	best, found := p.named[from.Name]
	for _, i := range p.ranged {
		if found && i >= best {
			break
		}
		if e := p.targets[i]; e.Bundle.Name != from.Name && e.InSkipRange(from.Version) {
			return e
		}
	}
	if !found {
		return nil
	}
	return p.targets[best]
}

// ReachesHead reports whether hops lead from a bundle to the head.
func (p *Paths) ReachesHead(from *catalog.Bundle) bool {
	var path []*catalog.Entry
	arrives := from.Name == p.head.Bundle.Name
	for e := p.Next(from); e != nil; e = p.Next(e.Bundle) {
		// An entry of this very path is known as false, which ends a ring of skipRanges.
		if known, seen := p.arrives[e]; seen {
			arrives = known
			break
		}
		p.arrives[e], path, arrives = false, append(path, e), e == p.head
	}
	for _, e := range path {
		p.arrives[e] = arrives
	}
	return arrives
}

// Stranded returns the entries from which no hops lead to the head.
func Stranded(channel *catalog.Channel) []*catalog.Entry {
	p := Of(channel)
	return slices.DeleteFunc(slices.Clone(channel.Entries), func(e *catalog.Entry) bool { return e == channel.Head() || p.ReachesHead(e.Bundle) })
}
