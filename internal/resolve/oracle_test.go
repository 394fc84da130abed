package resolve_test

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/resolve"
)

// The oracle restates the rules over a plain model of the operators, and finds
// answers by trying every combination. It shares no code with the resolver.

// thing is a bundle of one catalog, or an installed CSV.
type thing struct {
	name, pkg string
	version   int
	apis      []string
	labels    []string
	wants     []*want
	withdrawn bool
	// catalog is empty for an installed CSV.
	catalog string
}

// want is a requirement, both as a predicate and as a constraint.
type want struct {
	accepts  func(*thing) bool
	json     string
	property catalog.Property
}

// state has the operator in each slot. A slot is a package, since the random
// worlds name a Subscription for its package.
type state map[string]*thing

type oracle struct {
	in resolve.Input
	// things are by catalog and name.
	things    map[[2]string]*thing
	installed state
}

func (o *oracle) subscription(pkg string) *resolve.Subscription {
	if i := slices.IndexFunc(o.in.Subscriptions, func(s resolve.Subscription) bool { return s.Package == pkg }); i >= 0 {
		return &o.in.Subscriptions[i]
	}
	return nil
}

// channels of a package, in the order of preference.
func channels(p *catalog.Package) []*catalog.Channel {
	rank := func(c *catalog.Channel) string {
		if c.Name == p.DefaultChannel {
			return ""
		}
		return c.Name
	}
	return slices.SortedFunc(slices.Values(p.Channels), func(a, b *catalog.Channel) int { return cmp.Compare(rank(a), rank(b)) })
}

// followed returns the channels of a Subscription, or none if it is wrong.
func (o *oracle) followed(s *resolve.Subscription) []*catalog.Channel {
	for _, c := range o.in.Catalogs {
		if c.Key == s.Catalog && c.Index != nil && c.Index.Package(s.Package) != nil {
			return slices.DeleteFunc(channels(c.Index.Package(s.Package)), func(c *catalog.Channel) bool {
				return s.Channel != "" && c.Name != s.Channel
			})
		}
	}
	return nil
}

// choices lists what a slot can hold, best first. Nil is nothing.
func (o *oracle) choices(pkg string) []*thing {
	s, old := o.subscription(pkg), o.installed[pkg]
	var out []*thing
	switch {
	case s == nil && old == nil:
		for _, t := range o.providerOrder("") {
			if t.pkg == pkg {
				out = append(out, t)
			}
		}
	case s != nil && (old == nil || !s.Hold):
		for _, c := range o.followed(s) {
			for _, e := range c.Entries {
				if t := o.things[[2]string{s.Catalog.String(), e.Bundle.Name}]; mayTake(s, old, c, e) && !slices.Contains(out, t) {
					out = append(out, t)
				}
			}
		}
	}
	return append(out, old)
}

func mayTake(s *resolve.Subscription, old *thing, c *catalog.Channel, e *catalog.Entry) bool {
	switch {
	case old == nil && s.StartingCSV != "":
		return e.Bundle.Name == s.StartingCSV
	case old == nil:
		return slices.Contains(c.Order, e)
	}
	_, version := split(old.name)
	return slices.Contains(c.Order, e) && e.Bundle.Name != old.name &&
		(e.Replaces == old.name || slices.Contains(e.Skips, old.name) || e.InSkipRange(version))
}

// providerOrder lists all possible dependencies as a bundle of catalog home prefers them.
func (o *oracle) providerOrder(home string) []*thing {
	first := func(preferred bool) int {
		if preferred {
			return 0
		}
		return 1
	}
	var out []*thing
	for _, c := range slices.SortedFunc(slices.Values(o.in.Catalogs), func(a, b resolve.Catalog) int {
		return cmp.Or(first(a.Key.String() == home)-first(b.Key.String() == home), b.Priority-a.Priority,
			first(a.Key.Namespace == "ns")-first(b.Key.Namespace == "ns"), cmp.Compare(a.Key.Name, b.Key.Name))
	}) {
		for _, inDefault := range []bool{true, false} {
			for i := 0; c.Index != nil && i < len(c.Index.Packages); i++ {
				p := c.Index.Packages[i]
				for _, channel := range p.Channels {
					for _, e := range channel.Order {
						t := o.things[[2]string{c.Key.String(), e.Bundle.Name}]
						if (channel.Name == p.DefaultChannel) == inDefault && !slices.Contains(out, t) {
							out = append(out, t)
						}
					}
				}
			}
		}
	}
	return out
}

func (s state) meets(w *want) bool {
	for _, t := range s {
		if w.accepts(t) {
			return true
		}
	}
	return false
}

func (s state) with(pkg string, t *thing) state {
	out := maps.Clone(s)
	if out[pkg] = t; t == nil {
		delete(out, pkg)
	}
	return out
}

func shareAPI(a, b *thing) bool {
	return slices.ContainsFunc(a.apis, func(api string) bool { return slices.Contains(b.apis, api) })
}

// valid lets what is installed go on being as wrong as it is.
func (o *oracle) valid(s state) bool {
	for _, t := range s {
		isNew := t.catalog != ""
		if isNew && t.withdrawn {
			return false
		}
		for _, w := range t.wants {
			if !s.meets(w) && (isNew || o.installed.meets(w)) {
				return false
			}
		}
		for _, other := range s {
			if isNew && other != t && shareAPI(t, other) {
				return false
			}
		}
	}
	return true
}

func (o *oracle) validStates() []state {
	choices := map[string][]*thing{}
	for _, pkg := range packages {
		choices[pkg] = o.choices(pkg)
	}
	var all []state
	s := state{}
	var fill func(rest []string)
	fill = func(rest []string) {
		if len(rest) == 0 {
			if o.valid(s) {
				all = append(all, maps.Clone(s))
			}
			return
		}
		for _, t := range choices[rest[0]] {
			if s[rest[0]] = t; t == nil {
				delete(s, rest[0])
			}
			fill(rest[1:])
		}
	}
	fill(packages)
	return all
}

// best returns the valid states that grant the most wishes, earlier ones first:
// missing providers, new Subscriptions, upgrades, then the versions of new ones.
func (o *oracle) best() []state {
	states := o.validStates()
	prefer := func(wish func(state) bool) {
		if slices.ContainsFunc(states, wish) {
			states = slices.DeleteFunc(states, func(s state) bool { return !wish(s) })
		}
	}
	var upgrading, fresh []string
	for _, pkg := range packages {
		old := o.installed[pkg]
		for i := 0; old != nil && i < len(old.wants); i++ {
			prefer(func(s state) bool { return s[pkg] != old || s.meets(old.wants[i]) })
		}
		if o.subscription(pkg) != nil && old != nil {
			upgrading = append(upgrading, pkg)
		} else if o.subscription(pkg) != nil {
			fresh = append(fresh, pkg)
		}
	}
	for _, pkg := range fresh {
		prefer(func(s state) bool { return s[pkg] != nil })
	}
	for _, pkg := range append(upgrading, fresh...) {
		for _, t := range o.choices(pkg) {
			prefer(func(s state) bool { return s[pkg] == t })
		}
	}
	return states
}

func (o *oracle) apply(units iter.Seq[resolve.Unit]) state {
	s := maps.Clone(o.installed)
	for unit := range units {
		for _, c := range unit.Changes {
			s[c.Entry.Bundle.Package] = o.things[[2]string{c.Catalog.String(), c.Entry.Bundle.Name}]
		}
	}
	return s
}

// related reports whether the operators of two slots, before or after, have a
// dependency or a conflict.
func (o *oracle) related(after state, p, q string) bool {
	for _, a := range []*thing{o.installed[p], after[p]} {
		for _, b := range []*thing{o.installed[q], after[q]} {
			if a != nil && b != nil && (shareAPI(a, b) ||
				slices.ContainsFunc(a.wants, func(w *want) bool { return w.accepts(b) }) ||
				slices.ContainsFunc(b.wants, func(w *want) bool { return w.accepts(a) })) {
				return true
			}
		}
	}
	return false
}
