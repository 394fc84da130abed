package resolve

import "slices"

// A trail is the choices that lead to one place in a proof, latest first.
type trail struct {
	// option is chosen for the need of failure.
	option *operator
	failure
	earlier *trail
	// detoured is set once a reason has left its branch of the proof.
	detoured bool
}

func (t *trail) with(option *operator, f failure) *trail {
	return &trail{option: option, failure: f, earlier: t, detoured: t != nil && t.detoured}
}

// choice returns the step that chose op, or nil.
func (t *trail) choice(op *operator) *trail {
	for t != nil && t.option != op {
		t = t.earlier
	}
	return t
}

// sponsor returns the Subscription, or else the installed CSV, that op is selected for.
func (t *trail) sponsor(op *operator) (*subscription, *operator) {
	for op.sub == nil && op.optional() {
		if t = t.choice(op); t == nil {
			break
		}
		op = t.owner
	}
	if op.repairs != nil {
		return op.sub, op.repairs
	}
	return op.sub, op
}

// A reason is a rejection without the steps of the proof that are about other
// operators. It is one of:
//   - option is withdrawn: neither rival nor a failure is set;
//   - option conflicts with rival;
//   - a need of option itself fails: owner is option;
//   - option conflicts with rival, which owner has a need for.
type reason struct {
	rejection
	trail *trail
}

// reasonFor simplifies r, one of the rejections of f.
func reasonFor(r rejection, f failure, t *trail) reason {
	option := r.option
	t = t.with(option, f)
	for r.rival == nil && r.failed() && r.owner != option {
		inner := r.rejections[slices.IndexFunc(r.rejections, func(inner rejection) bool {
			return inner.rival == option || inner.blames(option)
		})]
		t = t.with(inner.option, r.failure)
		if inner.rival == nil {
			r.failure = inner.failure
			continue
		}
		if r.rival = inner.option; r.need.requirement == nil || escapes(r.owner, inner.option) {
			// The rival is wanted for its Subscription, not for a requirement.
			r.failure = failure{}
		}
	}
	if other, found := detour(r, t); found {
		return other
	}
	return reason{r, t}
}

// escapes reports whether option meets a repair by upgrading the CSV in need.
func escapes(owner, option *operator) bool {
	return owner.repairs != nil && option.kind == candidate && option.sub == owner.sub
}

// detour handles an option that is rejected only because its Subscription has
// another version in this branch of the proof. The branch in which the
// Subscription has that option tells what is really wrong with it.
func detour(r rejection, t *trail) (reason, bool) {
	if t.detoured || r.failed() || r.rival == nil || r.option.sub == nil || r.rival.sub != r.option.sub {
		return reason{}, false
	}
	step := t.choice(r.rival)
	// The first goal is the one being explained, and each of its branches is told anyway.
	if step == nil || step.earlier == nil {
		return reason{}, false
	}
	i := slices.IndexFunc(step.rejections, func(other rejection) bool { return other.option == r.option })
	if i < 0 {
		return reason{}, false
	}
	fork := *step.earlier
	fork.detoured = true
	return reasonFor(step.rejections[i], step.failure, &fork), true
}

// A group is versions of one package that fail in the same way.
type group struct {
	// reason is that of the first member.
	reason
	members []*operator
}

type groupKey struct {
	pkg          string
	rival, owner *operator
	shared       trait
	need         *need
}

// groupsOf sorts the rejected options of f that are worth telling into groups.
func groupsOf(f failure, t *trail) []*group {
	var groups []*group
	byKey := map[groupKey]*group{}
	for _, r := range f.rejections {
		// What holds an upgrade back is told as Outcome.Held.
		if r.option.kind == unseen || escapes(f.owner, r.option) {
			continue
		}
		why := reasonFor(r, f, t)
		key := groupKey{pkg: r.option.Package, rival: why.rival}
		if why.rival != nil {
			key.shared = sharedTrait(r.option, why.rival)
		}
		if why.failed() {
			key.need = why.need
			if why.owner != r.option {
				key.owner = why.owner
			}
		}
		if byKey[key] == nil {
			byKey[key] = &group{reason: why}
			groups = append(groups, byKey[key])
		}
		byKey[key].members = append(byKey[key].members, r.option)
	}
	return groups
}

// sharedTrait returns what two operators conflict over, or noTrait.
func sharedTrait(a, b *operator) trait {
	for _, t := range a.traits {
		if exclusive(t) && b.has(t) {
			return t
		}
	}
	return noTrait
}
