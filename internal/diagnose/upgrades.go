package diagnose

import (
	"slices"

	"github.com/davit/davit/internal/resolve"
)

// Next returns the CSV that davit would install next for each Subscription of a
// namespace under OLM, by name. Where a catalog was not read, it is the one in OLM's waiting plan.
func Next(f *Facts, ns *Namespace) map[string]string {
	n := newInquiry(f, ns)
	subscribed := slices.DeleteFunc(slices.Clone(n.operators), func(op *operator) bool { return op.sub == nil })
	result := resolve.Resolve(n.resolution(subscribed))
	next := map[string]string{}
	for _, op := range subscribed {
		if planned := op.sub.Status.CurrentCSV; planned != "" && !op.has(planned) && planned != op.sub.Status.InstalledCSV && op.sub.Spec != nil && ns.subscribed(op.sub) == nil {
			next[op.sub.Name] = planned
		}
		for _, change := range changesFor(op, result) {
			if change.Subscription == op.sub.Name {
				next[op.sub.Name] = change.Entry.Bundle.Name
			}
		}
	}
	return next
}
