package copies

import (
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/tenancy"
)

// linger is how long a phase that as a rule passes must last before it is
// copied. A quick install then costs each namespace two writes.
const linger = 5 * time.Second

// original is a CSV and the groups of its namespace, as they publish themselves.
type original struct {
	*csv
	groups []tenancy.Group
}

// policy is what the administrator has said about copies.
type policy struct {
	disabled  bool
	protected []string
}

func (o original) global() bool { return slices.ContainsFunc(o.groups, tenancy.Group.Global) }

// forbids reports whether o is to have no copy in a namespace that it serves.
func (p policy) forbids(o original, namespace string) bool {
	return p.disabled && o.global() && !slices.Contains(p.protected, namespace)
}

// serves reports whether a copy in the namespace may stay.
func (o original) serves(namespace string) bool {
	return o.Namespace != namespace && o.DeletionTimestamp == nil && !o.IsCopied() &&
		o.Status.Phase != v1alpha1.CSVPhaseNone && o.Status.Reason != v1alpha1.CSVReasonInterOperatorGroupOwnerConflict &&
		slices.ContainsFunc(o.groups, func(g tenancy.Group) bool { return g.Covers(namespace) })
}

// copiable reports whether new copies may be made. It asks the group too, since
// the status lags behind a change of targets.
func (o original) copiable() bool {
	return !o.IsUncopiable() && len(o.groups) == 1 && o.groups[0].Admit(o.csv) == nil && o.groups[0].Provides(tenancy.APIs(o.csv)...)
}

// choose returns which of some namesakes a namespace shows, or nil: the oldest,
// with those that can be copied ahead of the rest.
func (p policy) choose(namesakes []original, namespace string) *original {
	namesakes = slices.DeleteFunc(slices.Clone(namesakes), func(o original) bool { return !o.serves(namespace) || p.forbids(o, namespace) })
	if len(namesakes) == 0 {
		return nil
	}
	slices.SortFunc(namesakes, func(a, b original) int {
		if order := installed.ByAge(a.csv, b.csv); order != 0 {
			return order
		}
		return strings.Compare(a.Namespace, b.Namespace)
	})
	return &namesakes[max(0, slices.IndexFunc(namesakes, original.copiable))]
}

// unsettled returns how much longer the CSV's phase may be about to pass.
func (o original) unsettled(now time.Time) time.Duration {
	status := &o.Status
	if status.Phase == v1alpha1.CSVPhaseSucceeded || status.Phase == v1alpha1.CSVPhaseFailed || status.LastTransitionTime == nil {
		return 0
	}
	if age := now.Sub(status.LastTransitionTime.Time); age >= 0 && age < linger {
		return linger - age
	}
	return 0
}

// strayed reports whether a CSV without the label was written as a copy. One that
// merely names another namespace in an annotation may be somebody's work.
func strayed(c *csv) bool {
	_, stamped := c.Annotations[annotationStamp]
	return c.Status.Reason == v1alpha1.CSVReasonCopied || stamped && c.IsCopied()
}
