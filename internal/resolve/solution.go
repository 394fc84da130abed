package resolve

import "slices"

// solution is the final selection. Its members are marked as selected.
type solution struct {
	*namespace
	// members are in the order of selecting, and include goals.
	members []*operator
}

// link is one need of a member, and the members that meet it.
type link struct {
	owner     *operator
	providers []*operator
}

func newSolution(ns *namespace, selection []*operator) *solution {
	for _, op := range selection {
		op.selected = true
		if op.sub != nil && op.kind != goal {
			op.sub.chosen = op
		}
	}
	return &solution{ns, selection}
}

// dropSpare returns a selection without the dependencies that it can do without.
// It marks the first of those: the later ones may be what replaces it.
func dropSpare(selection []*operator) []*operator {
	for _, op := range selection {
		op.selected = true
	}
	links := map[*operator][]link{}
	for _, op := range selection {
		for _, n := range op.needs {
			l := link{op, n.providers()}
			for _, provider := range l.providers {
				links[provider] = append(links[provider], l)
			}
		}
	}
	for _, op := range slices.Backward(selection) {
		if op.selected && op.optional() {
			dropIfSpare(op, links)
		}
	}
	if i := slices.IndexFunc(selection, func(op *operator) bool { return !op.selected }); i >= 0 {
		selection[i].spare = true
	}
	kept := filter(selection, isSelected)
	for _, op := range kept {
		op.selected = false
	}
	return kept
}

// dropIfSpare deselects op and all that cannot do without it, unless that
// includes something which was asked for.
func dropIfSpare(op *operator, links map[*operator][]link) {
	op.selected = false
	dropped := []*operator{op}
	for i := 0; i < len(dropped); i++ {
		for _, l := range links[dropped[i]] {
			if !l.owner.selected || slices.ContainsFunc(l.providers, isSelected) {
				continue
			}
			if !l.owner.optional() {
				for _, op := range dropped {
					op.selected = true
				}
				return
			}
			l.owner.selected = false
			dropped = append(dropped, l.owner)
		}
	}
}

// steadyProvider returns an installed CSV that meets n whether or not it is
// upgraded, or nil.
func steadyProvider(n *need) *operator {
	for _, op := range n.local {
		if op.kind == installedCSV && (op.selected || slices.Contains(n.local, op.sub.chosen)) {
			return op
		}
	}
	return nil
}

// dependant is the operator whose requirements the needs of op are. It is nil
// for the goal of a Subscription, and for the repair of a CSV that is upgraded.
func dependant(op *operator) *operator {
	switch {
	case op.kind != goal:
		return op
	case op.repairs != nil && op.repairs.selected:
		return op.repairs
	}
	return nil
}
