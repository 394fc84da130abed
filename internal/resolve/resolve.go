package resolve

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/finding"
)

// Resolve chooses the next hop for every Subscription. It is safe for
// concurrent use, and changes nothing that in points to.
func Resolve(in Input) Result {
	w := newWaits()
	for {
		r := &resolver{search: newSearch(newNamespace(in, w.subscriptions)), unmet: map[*operator]*finding.Finding{}}
		chosen := r.decide(w)
		// Whatever depends on an unread catalog is set aside, and the rest is
		// decided again without it.
		if !w.add(chosen) {
			return r.result(chosen)
		}
	}
}

// Prevented reports whether a Failure with this code means that there was no
// answer, which OLM calls ErrorPreventedResolution. With any other code the
// answer was no: ConstraintsNotSatisfiable.
func Prevented(code finding.Code) bool {
	switch code {
	case finding.CatalogLoading, finding.CatalogUnavailable, finding.CatalogContentDropped,
		finding.InvalidConstraint, finding.ResolutionTooComplex, finding.InvalidAnnotation:
		return true
	default:
		return false
	}
}

// resolver grants goals one at a time. Keeping what is installed is always
// possible, and a goal is granted only if all earlier ones can still be met. So
// a goal that fails, fails alone.
type resolver struct {
	*search
	// These are the granted goals, and the installed CSVs that cannot change.
	upgrades, subscribed, repairs, fixed []*operator
	// best meets all granted goals.
	best []*operator
	// unmet tells why an installed CSV goes on lacking something that it requires.
	unmet map[*operator]*finding.Finding
}

func (r *resolver) decide(w *waits) *solution {
	lacking := r.keepInstalled()
	for _, op := range r.installed {
		r.repair(op, lacking[op], w)
	}
	movable := filter(r.subs, func(sub *subscription) bool { return len(sub.candidates) > 0 })
	r.install(filter(movable, func(sub *subscription) bool { return sub.installed == nil }))
	r.upgrade(filter(movable, func(sub *subscription) bool { return sub.installed != nil }))
	for _, sub := range r.subs {
		if len(sub.candidates) == 0 && sub.Failure == nil && !sub.held() {
			sub.Outcome = r.explainStandstill(sub)
		}
	}
	r.settle()
	return newSolution(r.namespace, r.best)
}

// settle searches with all goals in their due order, since each attempt put its
// own first. A dependency turns out spare when a later choice meets an earlier
// need as well. It may have steered other choices, so those are made again.
func (r *resolver) settle() {
	var b budget
	for {
		selection, f := r.run(r.roots(), &b)
		if !f.failed() {
			r.best = selection
		}
		before := len(r.best)
		if r.best = dropSpare(r.best); f.failed() || len(r.best) == before {
			return
		}
	}
}

func (r *resolver) roots() []*operator {
	return slices.Concat(r.upgrades, r.subscribed, r.repairs, r.fixed)
}

// attempt tries goals on top of the granted ones. Since those can be met, and
// these go first, the failure of a single goal is always that of its own need.
func (r *resolver) attempt(b *budget, goals ...*operator) failure {
	selection, f := r.run(slices.Concat(goals, r.roots()), b)
	if !f.failed() {
		r.best = selection
	}
	return f
}

// keepInstalled grants that every installed CSV stays or is upgraded. Those of
// its needs that are met today bind; it returns the others.
func (r *resolver) keepInstalled() map[*operator][]*need {
	lacking := map[*operator][]*need{}
	for _, op := range r.installed {
		binding := []*need{}
		var b budget
		for _, n := range r.needsOf(op) {
			if r.listLocal(n, &b); slices.ContainsFunc(n.local, isInstalled) {
				binding = append(binding, n)
			} else {
				lacking[op] = append(lacking[op], n)
			}
		}
		op.needs = binding
		if op.sub == nil || len(op.sub.candidates) == 0 {
			r.fixed = append(r.fixed, op)
		} else {
			r.subscribed = append(r.subscribed, newGoal(op.sub, oneOf(append([]*operator{op}, op.sub.candidates...))))
		}
	}
	r.best = r.installed
	return lacking
}

// repair looks for providers of what an installed CSV lacks.
func (r *resolver) repair(op *operator, lacking []*need, w *waits) {
	var b budget
	for _, n := range lacking {
		if wait := w.repairs[repairOf(op, n)]; wait != nil {
			r.unmet[op] = cmp.Or(r.unmet[op], wait)
			continue
		}
		r.listLocal(n, &b)
		either := &need{requirement: n.requirement, home: n.home, local: n.local, localListed: true}
		if op.sub != nil {
			// An upgrade does away with the requirement too.
			either.local = slices.Concat(n.local, op.sub.candidates)
		}
		g := newGoal(op.sub, either)
		g.repairs = op
		if f := r.attempt(&b, g); !f.failed() {
			r.repairs = append(r.repairs, g)
		} else if r.unmet[op] == nil {
			r.unmet[op] = r.explainUnmet(f)
		}
	}
}

// install admits new Subscriptions in order. Most fit together, so it tries them
// all at once, and halves the list to find those that do not.
func (r *resolver) install(subs []*subscription) {
	if len(subs) == 0 {
		return
	}
	goals := project(subs, func(sub *subscription) *operator { return newGoal(sub, oneOf(sub.candidates)) })
	switch f := r.attempt(&budget{}, goals...); {
	case !f.failed():
		r.subscribed = append(r.subscribed, goals...)
	case len(subs) == 1:
		subs[0].Failure = r.explainGoal(f, subs[0], "package "+subs[0].Package+" cannot be installed")
	default:
		r.install(subs[:len(subs)/2])
		r.install(subs[len(subs)/2:])
	}
}

// upgrade gives each Subscription in order the best hop that is still possible.
// Like install it tries all at once, here with the best candidate of each.
func (r *resolver) upgrade(subs []*subscription) {
	if len(subs) < 2 {
		for _, sub := range subs {
			r.upgradeOne(sub)
		}
		return
	}
	goals := project(subs, func(sub *subscription) *operator { return newGoal(sub, oneOf(sub.candidates[:1])) })
	if f := r.attempt(&budget{}, goals...); !f.failed() {
		r.upgrades = append(r.upgrades, goals...)
		return
	}
	r.upgrade(subs[:len(subs)/2])
	r.upgrade(subs[len(subs)/2:])
}

func (r *resolver) upgradeOne(sub *subscription) {
	n := oneOf(sub.candidates)
	g := newGoal(sub, n)
	if f := r.attempt(&budget{}, g); f.failed() {
		if sub.contented() {
			sub.Held = r.explainGoal(f, sub, sub.installed.Name+" cannot be upgraded")
		} else {
			sub.Failure = r.explainGoal(f, sub, sub.installed.Name+" cannot be changed as asked")
		}
		return
	}
	// Later upgrades must fit in with this one.
	n.local = filter(r.best, func(op *operator) bool { return op.kind == candidate && op.sub == sub })
	r.upgrades = append(r.upgrades, g)
}

func (r *resolver) result(chosen *solution) Result {
	outcomes := make(map[string]Outcome, len(r.subs))
	for _, sub := range r.subs {
		if sub.chosen != sub.installed {
			// Even a search that gave up on it can have selected it for a dependant.
			sub.Outcome = Outcome{}
		} else if lack := r.unmet[sub.installed]; lack != nil && sub.Failure == nil {
			sub.Failure = because(r.ref(sub), "the installed operator lacks a dependency", lack)
		}
		outcomes[sub.Name] = sub.Outcome
	}
	return Result{Outcomes: outcomes, Units: chosen.units()}
}
