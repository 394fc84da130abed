package installed

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/render"
)

// Generated reports whether a plan made the Subscription for a dependency.
func Generated(sub *v1alpha1.Subscription) bool {
	_, generated := sub.Annotations[render.AnnotationGeneratedBy]
	return generated
}

// Governing returns, for each package, the Subscription that decides over it:
// a user's before a generated one, then the one at work, then the oldest.
func Governing(subs []v1alpha1.Subscription) map[string]*v1alpha1.Subscription {
	rank := func(sub *v1alpha1.Subscription) int {
		switch {
		case Generated(sub):
			return 2
		case sub.Status.CurrentCSV == "":
			return 1
		}
		return 0
	}
	out := map[string]*v1alpha1.Subscription{}
	for i := range subs {
		sub := &subs[i]
		if sub.DeletionTimestamp != nil || sub.Spec == nil {
			continue
		}
		if other := out[sub.Spec.Package]; other == nil || cmp.Or(cmp.Compare(rank(sub), rank(other)), ByAge(sub, other)) < 0 {
			out[sub.Spec.Package] = sub
		}
	}
	return out
}

// Lists reports whether the catalog of sub has a bundle of that name in its package.
type Lists func(sub *v1alpha1.Subscription, csv string) bool

// Link pairs governing Subscriptions with installs, by Subscription name. It
// does not depend on a status having been written: a Subscription also finds,
// and so adopts, a CSV of its package. lists may be nil.
func (ops Operators) Link(governing map[string]*v1alpha1.Subscription, lists Lists) map[string]*Operator {
	matches := []func(*v1alpha1.Subscription, *Operator) bool{
		func(sub *v1alpha1.Subscription, op *Operator) bool { return op.Has(sub.Status.InstalledCSV) },
		func(sub *v1alpha1.Subscription, op *Operator) bool { return op.Package() == sub.Spec.Package },
		func(sub *v1alpha1.Subscription, op *Operator) bool {
			return lists != nil && op.Package() == "" && lists(sub, op.CSV.Name)
		},
	}
	var subs []*v1alpha1.Subscription
	for _, sub := range governing {
		subs = append(subs, sub)
	}
	slices.SortFunc(subs, ByAge)

	links := map[string]*Operator{}
	taken := map[*Operator]bool{}
	for _, match := range matches {
		for _, sub := range subs {
			for _, op := range ops {
				if links[sub.Name] == nil && !taken[op] && match(sub, op) {
					links[sub.Name], taken[op] = op, true
				}
			}
		}
	}
	return links
}
