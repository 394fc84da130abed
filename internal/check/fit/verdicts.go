package fit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/davit/davit/internal/finding"
)

func admitted(_ *Facts, t *Trial) []*finding.Finding {
	v, hazard := t.Verdict, cmp.Or(t.Verdict.Hazard, t.Hazard)
	switch {
	case v.Refused != "":
		return one(t.about(finding.DryRunRefused, "which fails a dry run: %s", v.Refused).WithRemedy("remove the cause, and the install goes on"))
	case len(v.Immutable) == 0 || t.foreign():
		return nil
	case hazard.Why != "":
		return one(t.about(finding.ImmutableField, "whose %s cannot change, and which is not recreated: %s", finding.List(v.Immutable), hazard.Why).
			WithRemedy("%s", hazard.Remedy))
	}
	return one(t.about(finding.ObjectRecreated, "whose %s cannot change, so it is deleted and created anew", finding.List(v.Immutable)).AsWarning())
}

// skipped folds the dry runs that lack an answer for the same reason: one
// webhook that is down may account for all.
func (f *Facts) skipped() map[string][]*finding.Finding {
	objects := map[string]map[string][]string{}
	note := func(t *Trial, what, why string) {
		if why == "" {
			return
		}
		if objects[t.For] == nil {
			objects[t.For] = map[string][]string{}
		}
		objects[t.For][why] = append(objects[t.For][why], what)
	}
	for _, t := range f.Trials {
		note(t, t.Key().String(), t.Verdict.Skipped)
		if t.Pods != nil {
			note(t, "the pods of "+t.Key().String(), t.Pods.Verdict.Skipped)
		}
	}
	out := map[string][]*finding.Finding{}
	for subject, reasons := range objects {
		for _, why := range slices.Sorted(maps.Keys(reasons)) {
			out[subject] = append(out[subject], finding.New(finding.CheckSkipped, subject, "has no dry run of %s: %s", finding.List(reasons[why]), why).AsWarning())
		}
	}
	return out
}
