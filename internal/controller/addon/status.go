package addon

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
)

// maxNamed is how many objects a condition tells of.
const maxNamed = 3

// outcome is what a pass has found, besides the states of the objects.
type outcome struct {
	// refusal is why the spec is not followed, and awaited what it waits for.
	refusal, awaited *finding.Finding
	// refused and applied are the revisions that it has looked at. Either may be nil.
	refused, applied *work
	named            []wake.Interest
}

// judged returns an entry with a state, and a cause if there is one.
func judged(entry davit.AddonObject, state davit.ObjectState, cause *finding.Finding) davit.AddonObject {
	entry.State, entry.Reason, entry.Message = state, "", ""
	if cause != nil {
		text := cause.Error()
		if strings.HasPrefix(cause.Object, davit.AddonKind+" ") {
			text = "the add-on " + strings.TrimPrefix(text, cause.Object+": ")
		}
		entry.Reason, entry.Message = string(cause.Code), finding.EventText(text)
	}
	return entry
}

// conclude sums up an Addon's objects and an outcome in its state and conditions.
func conclude(a *davit.Addon, o outcome) {
	s := &a.Status
	state, cause := verdict(a, o)
	ready := metav1.Condition{Type: davit.ConditionReady, Status: metav1.ConditionFalse, Reason: string(state), ObservedGeneration: a.Generation}
	if cause == nil {
		ready.Status, ready.Message = metav1.ConditionTrue, fmt.Sprintf("revision %d is applied and healthy", s.CompletedRevision)
	} else {
		ready.Reason, ready.Message = cmp.Or(string(cause.Code), ready.Reason), finding.StatusText(cause.Error())
	}
	stalled := state == davit.AddonBlocked || state == davit.AddonFailed
	switch {
	case a.Spec.Paused:
		state, stalled = davit.AddonPaused, false
	case a.DeletionTimestamp != nil:
		state = davit.AddonRemoving
	}
	s.ObservedGeneration, s.State = a.Generation, state
	meta.SetStatusCondition(&s.Conditions, ready)
	for _, kind := range []string{davit.ConditionReconciling, davit.ConditionStalled} {
		if cause != nil && !a.Spec.Paused && stalled == (kind == davit.ConditionStalled) {
			meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: ready.Reason, Message: ready.Message, ObservedGeneration: a.Generation})
		} else {
			meta.RemoveStatusCondition(&s.Conditions, kind)
		}
	}
}

// verdict has no cause only for an Addon that is ready.
func verdict(a *davit.Addon, o outcome) (davit.AddonState, *finding.Finding) {
	s, subject := &a.Status, addon.Ref(a.Name)
	switch {
	case o.refusal != nil:
		return davit.AddonBlocked, o.refusal
	case o.awaited != nil:
		return davit.AddonWaiting, o.awaited
	case s.RequestedRevision != s.AppliedRevision && a.DeletionTimestamp == nil:
		return davit.AddonPaused, finding.New(finding.Paused, subject, "is paused, so revision %d is not applied", s.RequestedRevision)
	}
	// The first kind of trouble that any object has is the add-on's.
	for _, kind := range []struct {
		state davit.AddonState
		is    func(davit.AddonObject) bool
	}{
		{davit.AddonFailed, func(o davit.AddonObject) bool {
			return o.State == davit.ObjectFailed || o.Reason == string(finding.PruneRefused)
		}},
		{davit.AddonProgressing, func(o davit.AddonObject) bool { return o.State == davit.ObjectWaiting && o.Reason != "" }},
		{davit.AddonProgressing, func(o davit.AddonObject) bool { return o.State == davit.ObjectProgressing }},
		{davit.AddonProgressing, func(o davit.AddonObject) bool { return o.State == davit.ObjectWaiting && o.Message != "" }},
		{davit.AddonProgressing, func(o davit.AddonObject) bool { return o.State == davit.ObjectPruning && o.Reason != "" }},
		{davit.AddonProgressing, func(o davit.AddonObject) bool { return o.State == davit.ObjectPruning && o.Message != "" }},
	} {
		if objects := slices.DeleteFunc(slices.Clone(s.Objects), func(o davit.AddonObject) bool { return !kind.is(o) }); len(objects) > 0 {
			return kind.state, describe(subject, objects, kind.state == davit.AddonFailed)
		}
	}
	switch {
	case a.DeletionTimestamp != nil:
		return davit.AddonProgressing, finding.New("", subject, "is being removed")
	case s.CompletedRevision != s.AppliedRevision && a.Spec.Paused:
		return davit.AddonPaused, finding.New(finding.Paused, subject, "is paused, and its objects differ from revision %d, which has not completed", s.AppliedRevision)
	case s.CompletedRevision != s.AppliedRevision || slices.ContainsFunc(s.Objects, func(o davit.AddonObject) bool { return o.State == davit.ObjectPruning }):
		return davit.AddonProgressing, finding.New("", subject, "is applying revision %d", s.AppliedRevision)
	}
	return davit.AddonReady, nil
}

func describe(subject string, objects []davit.AddonObject, failed bool) *finding.Finding {
	f := finding.New("", subject, "waits for %s", count(len(objects)))
	if failed {
		f = finding.New(finding.Code(objects[0].Reason), subject, "has trouble with %s", count(len(objects)))
	}
	for _, o := range objects[:min(len(objects), maxNamed)] {
		text, remedy, _ := strings.Cut(o.Message, ". Next: ")
		f.Because(&finding.Finding{Object: addon.Listed(o).String(), Message: text, Remedy: remedy})
	}
	return f
}

func count(objects int) string {
	if objects == 1 {
		return "1 object"
	}
	return fmt.Sprintf("%d objects", objects)
}
