package resolve

import (
	"cmp"
	"slices"
)

// ties is a union-find over operators, in which all versions of one
// Subscription count as the chosen one.
type ties map[*operator]*operator

func (t ties) root(op *operator) *operator {
	if op.sub != nil {
		op = op.sub.chosen
	}
	if t[op] == nil {
		return op
	}
	t[op] = t.root(t[op])
	return t[op]
}

func (t ties) tie(a, b *operator) {
	if a, b = t.root(a), t.root(b); a != b {
		t[b] = a
	}
}

// units splits the changes into those that can be made independently.
func (s *solution) units() []Unit {
	changes := s.providersFirst()
	if len(changes) == 0 {
		return nil
	}
	t, requiredBy := s.ties(), s.requiredBy()
	var units []Unit
	position := map[*operator]int{}
	for _, op := range changes {
		root := t.root(op)
		if _, known := position[root]; !known {
			position[root] = len(units)
			units = append(units, Unit{})
		}
		change := Change{Channel: op.channel, Entry: op.entry, RequiredBy: requiredBy[op]}
		if op.sub == nil {
			change.Catalog = op.home.Key
		} else {
			change.Subscription, change.Catalog = op.sub.Name, op.sub.Catalog
			if op.sub.installed != nil {
				change.From = op.sub.installed.Name
			}
		}
		units[position[root]].Changes = append(units[position[root]].Changes, change)
	}
	for _, sub := range s.subs {
		if sub.chosen == nil || sub.Failure != nil {
			continue
		}
		if i, changing := position[t.root(sub.chosen)]; changing {
			units[i].Subscriptions = append(units[i].Subscriptions, sub.Name)
		}
	}
	slices.SortStableFunc(units, func(a, b Unit) int { return slices.Compare(a.Subscriptions, b.Subscriptions) })
	return units
}

// ties looks at the members and at the versions that they replace.
func (s *solution) ties() ties {
	t := ties{}
	replaced := filter(s.installed, func(op *operator) bool { return !op.selected })
	for _, op := range slices.Concat(s.members, replaced) {
		if dependant(op) == nil {
			continue
		}
		for _, n := range op.needs {
			for _, provider := range reliedOn(op, n) {
				t.tie(dependant(op), provider)
			}
		}
	}
	released := map[trait][]*operator{}
	for _, old := range replaced {
		for _, held := range filter(old.traits, exclusive) {
			released[held] = append(released[held], old)
		}
	}
	for _, op := range filter(s.members, isChange) {
		for _, held := range op.traits {
			for _, old := range released[held] {
				t.tie(op, old)
			}
		}
	}
	return t
}

// reliedOn returns the providers, old and new, that n ties op to.
func reliedOn(op *operator, n *need) []*operator {
	if slices.Contains(n.local, op) || slices.Contains(n.offered, op) {
		return nil
	}
	steady := steadyProvider(n)
	switch {
	case steady == nil:
		return append(filter(n.local, isInstalled), n.providers()...)
	case steady.sub == nil || steady.sub.Failure != nil:
		// It will not change, so its dependants have nothing to agree on.
		return nil
	}
	return []*operator{steady}
}

func isChange(op *operator) bool { return op.entry != nil }

func (s *solution) requiredBy() map[*operator][]string {
	names := map[*operator][]string{}
	for _, op := range s.members {
		if dependant(op) == nil {
			continue
		}
		for _, n := range op.needs {
			for _, provider := range n.providers() {
				if provider != op {
					names[provider] = append(names[provider], dependant(op).Name)
				}
			}
		}
	}
	for provider, list := range names {
		slices.Sort(list)
		names[provider] = slices.Compact(list)
	}
	return names
}

// providersFirst lists the bundles to install.
func (s *solution) providersFirst() []*operator {
	var order []*operator
	visited := map[*operator]bool{}
	var visit func(*operator)
	visit = func(op *operator) {
		if visited[op] || !isChange(op) {
			return
		}
		visited[op] = true
		for _, n := range op.needs {
			for _, provider := range n.providers() {
				visit(provider)
			}
		}
		order = append(order, op)
	}
	changes := filter(s.members, isChange)
	slices.SortFunc(changes, func(a, b *operator) int { return cmp.Compare(a.Name, b.Name) })
	for _, op := range changes {
		visit(op)
	}
	return order
}
