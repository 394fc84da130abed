package tree

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/finding"
)

// byReplaces builds a channel as opm's index does. Its head is the newest
// bundle that names it. The rest is what the head reaches by replaces and
// skips, whichever channels those bundles name; other members are left out.
// That is why a real channel can seem to have several heads.
func (o *operator) byReplaces(name string, members []*record) channel {
	head := headOf(members)
	w := &walk{operator: o, channel: channel{origin: head.CSVFile, name: name}, listed: map[string]bool{}, chained: map[string]bool{}}
	last, rest := w.descend(head), members
	for last.Edge.Replaces != "" && o.byName[last.Edge.Replaces] == nil {
		// One missing bundle does not take the older ones with it.
		for len(rest) > 0 && (w.listed[rest[len(rest)-1].name()] || byVersion(rest[len(rest)-1], last) > 0) {
			rest = rest[:len(rest)-1]
		}
		if len(rest) == 0 {
			break
		}
		w.reportCut(last)
		last = w.descend(rest[len(rest)-1])
	}
	w.addSideBranches(members)
	if missing := listMissing(members, w.listed); missing != "" {
		o.report(name, "", finding.New(finding.BundleLeftOut, last.CSVFile,
			"the replaces chain of channel %q runs from %s down to %s, and leaves out %s", name, head.name(), last.name(), missing).
			WithRemedy("replace or skip them in a later CSV, or set updateGraph to semver-mode in %s", ciFile).AsWarning())
	}
	return w.channel
}

// headOf passes over a bundle that another replaces or skips: 1.0.0-1 may be
// the repair of 1.0.0.
func headOf(members []*record) *record {
	succeeded := map[string]bool{}
	for _, r := range members {
		for _, name := range append([]string{r.Edge.Replaces}, r.Edge.Skips...) {
			succeeded[name] = succeeded[name] || name != r.name()
		}
	}
	top := members[len(members)-1]
	if !succeeded[top.name()] {
		return top
	}
	return cmp.Or(newest(members, func(r *record) bool { return !succeeded[r.name()] }), top)
}

// walk is a channel as far as it has been followed.
type walk struct {
	*operator
	channel
	// listed are the names of the edges, and chained those on the head's chain.
	listed, chained map[string]bool
}

// descend lists the replaces chain from r and what it skips. It returns the last of the chain.
func (w *walk) descend(r *record) *record {
	for {
		w.chained[r.name()] = true
		w.list(r)
		for _, name := range r.Edge.Skips {
			w.list(w.byName[name])
		}
		next := w.byName[r.Edge.Replaces]
		if next == nil || w.chained[next.name()] {
			return r
		}
		r = next
	}
}

// addSideBranches lists the members that only a skipped bundle leads to.
func (w *walk) addSideBranches(members []*record) {
	isMember := map[*record]bool{}
	for _, r := range members {
		isMember[r] = true
	}
	for i := 0; i < len(w.edges); i++ { //nolint:intrange // The list grows on the way.
		for _, name := range slices.Concat(w.edges[i].Skips, []string{w.edges[i].Replaces}) {
			if r := w.byName[name]; isMember[r] {
				w.list(r)
			}
		}
	}
}

func (w *walk) list(r *record) {
	if r != nil && !w.listed[r.name()] {
		w.listed[r.name()] = true
		w.edges = append(w.edges, r.Edge)
	}
}

// reportCut names the missing bundle, which also lets the builder join the pieces.
func (w *walk) reportCut(last *record) {
	w.report(w.channel.name, last.Edge.Replaces, finding.New(finding.BundleGraphInvalid, last.CSVFile,
		"replaces %s, which is missing or dropped, so the replaces chain of channel %q is cut there", last.Edge.Replaces, w.channel.name).
		WithRemedy("restore that bundle, or correct spec.replaces"))
}
