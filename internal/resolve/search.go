package resolve

import "slices"

// search finds the best selection that meets a list of goals.
//
// It meets needs breadth first and tries options best first, so the first
// complete selection is the preferred one. When a need cannot be met it jumps
// back to the latest choice that is to blame, and remembers the dead end. The
// dead ends form a proof, which is where explanations come from.
type search struct {
	*namespace
	budget *budget
	// selection is in the order of selecting, and doubles as the queue of needs.
	selection []*operator
	// holders and names have the first selected holder of each.
	holders map[trait]*operator
	names   map[string]*operator
	// learned has the need of each dead end found in this run.
	learned []*need
}

// A deadEnd proves that a need cannot be met while all of given are selected.
// It holds for every later search of the namespace.
type deadEnd struct {
	need  *need
	given []*operator
	// rejections has one for each option.
	rejections []rejection
}

// A failure is a dead end and the operator whose need it is.
type failure struct {
	owner *operator
	*deadEnd
}

// A rejection is why an option does not work: it conflicts with rival, it leads
// to a failure, or, with neither, it is withdrawn or spare.
type rejection struct {
	option *operator
	rival  *operator
	failure
}

// gaveUp blames no choice, so it unwinds the whole search.
var gaveUp = failure{deadEnd: &deadEnd{}}

func (f failure) failed() bool { return f.deadEnd != nil }

func (f failure) blames(op *operator) bool {
	return f.failed() && (f.owner == op || slices.Contains(f.given, op))
}

func newSearch(ns *namespace) *search {
	return &search{namespace: ns, holders: map[trait]*operator{}, names: map[string]*operator{}}
}

// run returns the best selection that includes roots, or why there is none.
// It leaves nothing selected.
func (s *search) run(roots []*operator, b *budget) ([]*operator, failure) {
	s.budget, s.learned = b, nil
	for _, op := range roots {
		s.push(op)
	}
	f := s.solve(0, 0)
	selection := slices.Clone(s.selection)
	for len(s.selection) > 0 {
		s.pop()
	}
	if f == gaveUp {
		// Keeping these would let every hopeless Subscription add to the memory in use.
		for _, n := range s.learned {
			n.deadEnds = slices.Delete(n.deadEnds, len(n.deadEnds)-1, len(n.deadEnds))
		}
	}
	return selection, f
}

// solve meets all needs from the next-th of the at-th selected operator on.
func (s *search) solve(at, next int) failure {
	for ; at < len(s.selection); at, next = at+1, 0 {
		owner := s.selection[at]
		for needs := s.needsOf(owner); next < len(needs); next++ {
			met := s.met(needs[next], s.budget)
			if s.budget.exhausted() {
				return gaveUp
			}
			if !met {
				return s.choose(owner, needs[next], at, next+1)
			}
		}
	}
	return failure{}
}

// choose tries the options of n, and with each of them solves the rest.
func (s *search) choose(owner *operator, n *need, at, next int) failure {
	if known := s.recall(n); known != nil {
		return failure{owner, known}
	}
	dead := &deadEnd{need: n}
	for _, options := range [][]*operator{n.local, n.offered} {
		for _, option := range options {
			r := s.screen(option)
			if r.option == nil {
				s.push(option)
				f := s.solve(at, next)
				if !f.failed() {
					return f
				}
				s.pop()
				if !f.blames(option) {
					return f
				}
				r = rejection{option: option, failure: f}
			}
			if s.reject(dead, r); s.budget.exhausted() {
				return gaveUp
			}
		}
	}
	n.deadEnds = append(n.deadEnds, dead)
	s.learned = append(s.learned, n)
	return failure{owner, dead}
}

// screen rejects an option if that takes no search, and otherwise returns zero.
func (s *search) screen(option *operator) rejection {
	if option.spare || option.withdrawn && option.kind != installedCSV {
		return rejection{option: option}
	}
	if rival := s.rival(option); rival != nil {
		return rejection{option: option, rival: rival}
	}
	for _, n := range s.needsOf(option) {
		if known := s.recall(n); known != nil {
			return rejection{option: option, failure: failure{option, known}}
		}
	}
	return rejection{}
}

// rival returns an operator that op cannot be selected with, or nil.
func (s *search) rival(op *operator) *operator {
	if op.sub != nil && op.sub.chosen != nil {
		return op.sub.chosen
	}
	s.budget.spend(len(op.traits))
	for _, t := range op.traits {
		if holder := s.holders[t]; holder != nil && !op.coexists(holder) {
			return holder
		}
	}
	if op.kind == unseen || op.kind == installedCSV {
		return nil
	}
	// An installed CSV keeps its name until after its replacement runs.
	if namesake := s.installedByName[op.Name]; namesake != nil {
		return namesake
	}
	return s.names[op.Name]
}

// recall returns a dead end of n that applies to the current selection, or nil.
func (s *search) recall(n *need) *deadEnd {
	s.budget.spend(1 + len(n.deadEnds))
	for _, dead := range n.deadEnds {
		if !slices.ContainsFunc(dead.given, func(op *operator) bool { return !op.selected }) {
			return dead
		}
	}
	return nil
}

func (s *search) reject(dead *deadEnd, r rejection) {
	dead.rejections = append(dead.rejections, r)
	s.budget.spend(rejectionSteps)
	blame := func(op *operator) {
		s.budget.spend(1 + len(dead.given)/4)
		if op != nil && op.selected && !slices.Contains(dead.given, op) {
			dead.given = append(dead.given, op)
		}
	}
	blame(r.rival)
	if r.failed() {
		blame(r.owner)
		for _, op := range r.given {
			blame(op)
		}
	}
}

func (s *search) push(op *operator) {
	s.budget.spend(1 + len(op.traits))
	op.selected = true
	s.selection = append(s.selection, op)
	if op.kind == goal {
		return
	}
	if op.sub != nil {
		op.sub.chosen = op
	}
	if op.entry != nil {
		s.names[op.Name] = op
	}
	for _, t := range op.traits {
		if exclusive(t) && s.holders[t] == nil {
			s.holders[t] = op
		}
	}
}

func (s *search) pop() {
	op := s.selection[len(s.selection)-1]
	op.selected = false
	s.selection = s.selection[:len(s.selection)-1]
	if op.sub != nil && op.sub.chosen == op {
		op.sub.chosen = nil
	}
	if op.entry != nil {
		delete(s.names, op.Name)
	}
	for _, t := range op.traits {
		if s.holders[t] == op {
			delete(s.holders, t)
		}
	}
}
