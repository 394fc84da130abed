package resolve

import (
	"runtime"
	"sync"
	"weak"

	"github.com/davit/davit/internal/catalog"
)

// maxScans bounds how many results of whole-catalog scans an index keeps.
const maxScans = 64

// index finds providers in one catalog. It is safe for concurrent use, and must
// not point to its Catalog, or neither would ever be collected.
type index struct {
	facts map[*catalog.Bundle]*facts
	// offers are the bundles that can be dependencies, most preferred first.
	offers []offer
	// holders lists positions in offers, rising.
	holders map[trait][]int32
	// skipped are the bundles that are in no channel's order.
	skipped []*facts

	mu    sync.Mutex
	scans map[propertyKey]scan
}

// offer is a bundle in its most preferred channel.
type offer struct {
	facts   *facts
	channel *catalog.Channel
	entry   *catalog.Entry
}

// scan is the offers that pass a test, and what it took to find them.
type scan struct {
	passed []int32
	steps  int
}

// indexes maps weak.Pointer[catalog.Catalog] to func() *index.
var indexes sync.Map

// indexOf builds the index on first use, and keeps it for as long as c lives.
func indexOf(c *catalog.Catalog) *index {
	key := weak.Make(c)
	build, known := indexes.Load(key)
	if !known {
		packages := c.Packages
		build, known = indexes.LoadOrStore(key, sync.OnceValue(func() *index { return newIndex(packages) }))
		if !known {
			runtime.AddCleanup(c, func(key weak.Pointer[catalog.Catalog]) { indexes.Delete(key) }, key)
		}
	}
	return build.(func() *index)()
}

func newIndex(packages []*catalog.Package) *index {
	x := &index{facts: map[*catalog.Bundle]*facts{}, holders: map[trait][]int32{}, scans: map[propertyKey]scan{}}
	reader := newFactReader()
	for _, p := range packages {
		for _, b := range p.Bundles {
			x.facts[b] = reader.facts(b)
		}
	}
	offered := map[*catalog.Bundle]bool{}
	for _, p := range packages {
		x.add(p.Channel(p.DefaultChannel), offered)
	}
	for _, p := range packages {
		for _, channel := range p.Channels {
			x.add(channel, offered)
		}
		for _, b := range p.Bundles {
			if !offered[b] {
				x.skipped = append(x.skipped, x.facts[b])
			}
		}
	}
	return x
}

func (x *index) add(channel *catalog.Channel, offered map[*catalog.Bundle]bool) {
	for _, entry := range channel.Order {
		if offered[entry.Bundle] {
			continue
		}
		offered[entry.Bundle] = true
		f, position := x.facts[entry.Bundle], int32(len(x.offers))
		x.offers = append(x.offers, offer{f, channel, entry})
		for _, t := range f.traits {
			if held := x.holders[t]; len(held) == 0 || held[len(held)-1] != position {
				x.holders[t] = append(held, position)
			}
		}
	}
}

// passing returns the positions of the offers that pass t, the test of p. The
// list is incomplete if the budget is exhausted.
func (x *index) passing(p catalog.Property, t *test, b *budget) []int32 {
	if t.key == noTrait {
		// A kept scan costs the same, so that results do not depend on earlier calls.
		s := x.scan(p, t)
		b.spend(s.steps)
		return s.passed
	}
	var passed []int32
	for _, position := range x.holders[t.key] {
		if !b.exhausted() && t.passes(x.offers[position].facts, b) {
			passed = append(passed, position)
		}
	}
	return passed
}

func (x *index) scan(p catalog.Property, t *test) scan {
	key := propertyKey{p.Type, string(p.Value)}
	x.mu.Lock()
	s, known := x.scans[key]
	x.mu.Unlock()
	if known {
		return s
	}

	var b budget
	for position := 0; position < len(x.offers) && !b.exhausted(); position++ {
		if t.passes(x.offers[position].facts, &b) {
			s.passed = append(s.passed, int32(position))
		}
	}
	s.steps = b.spent

	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.scans) >= maxScans {
		clear(x.scans)
	}
	x.scans[key] = s
	return s
}
