package resolve

import (
	"slices"

	"github.com/davit/davit/internal/catalog"
)

// A need is met by selecting one of its options. Operators of one catalog share
// the need for a requirement, and so what the search has learned about it.
type need struct {
	// requirement is nil for the need of a Subscription.
	requirement *requirement
	// home is the catalog to prefer.
	home *Catalog

	// local are the options that are installed or belong to a Subscription, and
	// offered the others. Each is listed on first use, best first.
	local, offered             []*operator
	localListed, offeredListed bool

	deadEnds []*deadEnd
}

type needKey struct {
	requirement *requirement
	home        *Catalog
}

type dependencyKey struct {
	home   *Catalog
	bundle *catalog.Bundle
}

// oneOf returns a need with just these options.
func oneOf(options []*operator) *need {
	return &need{local: options, localListed: true, offeredListed: true}
}

// test returns nil for a malformed requirement, and for a Subscription's need.
func (n *need) test() *test {
	if n.requirement == nil {
		return nil
	}
	t, _ := n.requirement.test()
	return t
}

// providers are the selected options.
func (n *need) providers() []*operator {
	return append(filter(n.local, isSelected), filter(n.offered, isSelected)...)
}

func isSelected(op *operator) bool { return op.selected }

func isInstalled(op *operator) bool { return op.kind == installedCSV }

func (ns *namespace) needsOf(op *operator) []*need {
	if op.needs == nil {
		local := filter(op.requirements, func(r *requirement) bool { return !ns.servedFromElsewhere(r) })
		op.needs = project(local, func(r *requirement) *need {
			key := needKey{r, op.home}
			if ns.needs[key] == nil {
				ns.needs[key] = &need{requirement: r, home: op.home}
			}
			return ns.needs[key]
		})
	}
	return op.needs
}

// servedFromElsewhere reports whether r asks for an API that the namespace has
// already. A second provider of it could not even be installed.
func (ns *namespace) servedFromElsewhere(r *requirement) bool {
	if ns.served == nil || r.property.Type != catalog.PropertyGVKRequired && r.property.Type != catalog.PropertyConstraint {
		return false
	}
	t, err := r.test()
	return err == nil && t.key != noTrait && t.key.Value().property == catalog.PropertyGVK && ns.served(t.key.Value().api) &&
		t.passes(&facts{Bundle: &catalog.Bundle{}, traits: []trait{t.key}}, &budget{})
}

// met reports whether an option is selected. It looks at the catalogs only if
// nothing in the namespace will do. If it reports false and the budget is not
// exhausted, all options are listed.
func (ns *namespace) met(n *need, b *budget) bool {
	ns.listLocal(n, b)
	b.spend(1 + len(n.local)/4)
	if slices.ContainsFunc(n.local, isSelected) {
		return true
	}
	ns.listOffered(n, b)
	b.spend(len(n.offered) / 4)
	return slices.ContainsFunc(n.offered, isSelected)
}

func (ns *namespace) listLocal(n *need, b *budget) {
	if n.localListed || b.exhausted() {
		return
	}
	// This pays for parsing and compiling, whether or not that is done already.
	b.spend(16 * len(n.requirement.property.Value))
	var local []*operator
	if t := n.test(); t != nil {
		local = filter(ns.localsWith(t.key), func(op *operator) bool { return !b.exhausted() && t.passes(op.facts, b) })
	}
	if !b.exhausted() {
		n.local, n.localListed = local, true
	}
}

// localsWith returns all locals for noTrait.
func (ns *namespace) localsWith(key trait) []*operator {
	if key == noTrait {
		return ns.locals
	}
	if ns.localHolders == nil {
		ns.localHolders = map[trait][]*operator{}
		for _, op := range ns.locals {
			for _, t := range op.traits {
				if held := ns.localHolders[t]; len(held) == 0 || held[len(held)-1] != op {
					ns.localHolders[t] = append(held, op)
				}
			}
		}
	}
	return ns.localHolders[key]
}

func (ns *namespace) listOffered(n *need, b *budget) {
	if n.offeredListed || b.exhausted() || n.test() == nil {
		return
	}
	var offered []*operator
	for _, c := range ns.searchOrder(n.home) {
		if c.Index == nil {
			offered = append(offered, ns.unseenIn(c, n.test())...)
			continue
		}
		x := indexOf(c.Index)
		for _, position := range x.passing(n.requirement.property, n.test(), b) {
			if o := x.offers[position]; ns.subsByPackage[o.facts.Package] == nil {
				offered = append(offered, ns.dependency(c, o))
			}
		}
		if b.spend(4 * len(offered)); b.exhausted() {
			return
		}
	}
	n.offered, n.offeredListed = offered, true
}

func (ns *namespace) searchOrder(home *Catalog) []*Catalog {
	if home == nil {
		return ns.catalogs
	}
	return append([]*Catalog{home}, filter(ns.catalogs, func(c *Catalog) bool { return c != home })...)
}

func (ns *namespace) dependency(c *Catalog, o offer) *operator {
	key := dependencyKey{c, o.entry.Bundle}
	if ns.dependencies[key] == nil {
		ns.dependencies[key] = &operator{facts: o.facts, kind: dependency, home: c, channel: o.channel.Name, entry: o.entry}
	}
	return ns.dependencies[key]
}

// unseenIn stands in for a provider that the unread catalog c may hold, unless
// no provider from there could be used.
func (ns *namespace) unseenIn(c *Catalog, t *test) []*operator {
	op := &operator{facts: &facts{Bundle: &catalog.Bundle{}}, kind: unseen, home: c}
	name, _ := packageOf(t.key)
	switch sub := ns.subsByPackage[name]; {
	case name != "" && sub != nil && (sub.home != c || sub.held()):
		return nil
	case t.key != noTrait && (name == "" || sub == nil):
		// Whatever it is, it conflicts with other holders of this trait.
		op.traits = []trait{t.key}
	}
	return []*operator{op}
}
