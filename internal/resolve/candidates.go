package resolve

import (
	"cmp"
	"slices"

	"github.com/blang/semver/v4"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// offer gives sub its candidates, or the reason that it has none. One that waits gets none.
func (ns *namespace) offer(sub *subscription, waits *finding.Finding, reader *factReader) {
	sub.channels, sub.Failure = ns.lookUp(sub)
	if sub.Recorded != nil {
		sub.Failure = nil
	}
	switch sub.Failure = cmp.Or(sub.Failure, waits); {
	case sub.Failure != nil || sub.held():
	case sub.Recorded != nil:
		sub.candidates = []*operator{{
			facts: reader.facts(sub.Recorded), kind: candidate,
			sub: sub, home: sub.home, channel: sub.Channel, entry: &catalog.Entry{Bundle: sub.Recorded},
		}}
	default:
		sub.candidates = sub.listCandidates()
		if len(sub.candidates) == 0 && sub.installed == nil {
			sub.Failure = ns.explainNoStart(sub)
		}
	}
}

// held reports whether the Subscription is to keep what it has.
func (sub *subscription) held() bool { return sub.Hold && sub.installed != nil }

// contented reports whether the installed version is one that the Subscription asks for.
func (sub *subscription) contented() bool {
	return sub.Move == "" && sub.Recorded == nil && sub.Range.Allows(sub.version)
}

func (sub *subscription) listCandidates() []*operator {
	var out []*operator
	x := indexOf(sub.home.Index)
	listed := map[*catalog.Bundle]bool{}
	for _, channel := range sub.channels {
		for _, entry := range sub.eligible(channel) {
			if !listed[entry.Bundle] {
				listed[entry.Bundle] = true
				out = append(out, &operator{
					facts: x.facts[entry.Bundle], kind: candidate,
					sub: sub, home: sub.home, channel: channel.Name, entry: entry,
				})
			}
		}
	}
	return out
}

func (sub *subscription) eligible(channel *catalog.Channel) []*catalog.Entry {
	switch {
	case sub.installed == nil && sub.StartingCSV != "":
		return filter(channel.Entries, func(e *catalog.Entry) bool { return e.Bundle.Name == sub.StartingCSV && sub.inRange(e) })
	case sub.installed == nil:
		return sub.wanted(channel)
	case sub.Move != "":
		return filter(channel.Entries, func(e *catalog.Entry) bool { return sub.movesTo(e) && (sub.inRange(e) || !sub.newer(e)) })
	case sub.Range.Allows(sub.version):
		return filter(sub.wanted(channel), sub.hasEdgeTo)
	}
	// From outside the range, the way into it may lead through other versions outside.
	return filter(sub.leadingTo(channel, sub.wanted(channel)), sub.hasEdgeTo)
}

// wanted returns the entries that the Subscription could end at. A skipped one
// counts only if the range leaves no other.
func (sub *subscription) wanted(channel *catalog.Channel) []*catalog.Entry {
	if sub.Range == nil && len(sub.Rejected) == 0 {
		return channel.Order
	}
	entries := filter(channel.Order, sub.inRange)
	if len(entries) == 0 || sub.Range != nil && len(entries) == 1 && sub.installed != nil && entries[0].Bundle.Name == sub.installed.Name {
		entries = filter(channel.Entries, sub.inRange)
	}
	return filter(entries, func(e *catalog.Entry) bool { return sub.rejection(e) == nil })
}

// leadingTo returns goals, and then the older entries from which edges lead to one.
func (sub *subscription) leadingTo(channel *catalog.Channel, goals []*catalog.Entry) []*catalog.Entry {
	out := slices.Clone(goals)
	for _, e := range channel.Order {
		if slices.Contains(goals, e) {
			continue
		}
		// The entry that was added last is the one that replaces e, as a rule.
		for _, next := range slices.Backward(out) {
			if e.Bundle.Version.LTE(next.Bundle.Version) && edge(e.Bundle.Name, e.Bundle.Version, next) {
				out = append(out, e)
				break
			}
		}
	}
	return filter(out, func(e *catalog.Entry) bool { return sub.rejection(e) == nil })
}

// reaches reports whether hops along channel can take the installed version to b.
func (sub *subscription) reaches(channel *catalog.Channel, b *catalog.Bundle) bool {
	goal := channel.Entry(b.Name)
	return goal != nil && slices.ContainsFunc(sub.leadingTo(channel, []*catalog.Entry{goal}), sub.hasEdgeTo)
}

func (sub *subscription) hasEdgeTo(e *catalog.Entry) bool {
	return e.Bundle.Name != sub.installed.Name && (edge(sub.installed.Name, sub.version, e) ||
		slices.ContainsFunc(sub.Rejected, func(r Rejected) bool { return r.Version.GTE(sub.version) && edge(r.Name, r.Version, e) }))
}

func edge(name string, version semver.Version, to *catalog.Entry) bool {
	return to.Bundle.Name != name && (to.Replaces == name || slices.Contains(to.Skips, name) || to.InSkipRange(version))
}

func (sub *subscription) inRange(e *catalog.Entry) bool { return sub.Range.Allows(e.Bundle.Version) }

func (sub *subscription) newer(e *catalog.Entry) bool { return e.Bundle.Version.GT(sub.version) }

func (sub *subscription) movesTo(e *catalog.Entry) bool {
	return e.Bundle.Name != sub.installed.Name && sub.Move.Names(e.Bundle.Name, e.Bundle.Version)
}

// rejection returns why e is not to be tried again, or nil.
func (sub *subscription) rejection(e *catalog.Entry) *finding.Finding {
	for _, r := range sub.Rejected {
		if r.Name == e.Bundle.Name {
			return r.Why
		}
	}
	return nil
}
