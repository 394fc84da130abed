package addon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
)

const (
	// reasonRestored is that of the Event for an object that was put right.
	reasonRestored = "Restored"
	// expiryManager owns a Job's time to live, since a change in the fields that davit owns counts as an edit.
	expiryManager = apply.FieldManager + "-ttl"
)

// converge writes what differs, stage by stage, and judges each object. Once a
// revision has completed, one object's trouble holds up the repair of no other.
func (p *pass) converge(ctx context.Context, w *work) {
	p.applied = w
	healing := p.addon.Status.CompletedRevision == p.addon.Status.AppliedRevision
	var hold *finding.Finding
	if p.addon.Spec.Paused {
		hold = finding.New(finding.Paused, "", "it is not written while the add-on is paused")
	}
	await := func(objects []*addon.Object, unmet func(*item) bool) {
		if n := slices.IndexFunc(objects, func(o *addon.Object) bool { return unmet(w.byObject[o]) }); n >= 0 && hold == nil && !healing {
			hold = finding.New("", "", "it comes after %s", objects[n].Key())
		}
	}
	for _, stage := range w.Stages {
		await(stage.Healthy, (*item).unhealthy)
		each(stage.Objects, func(o *addon.Object) {
			i := w.byObject[o]
			state, cause := p.settle(ctx, i, hold)
			if i.entry = judged(i.entry, state, cause); state == davit.ObjectReady {
				p.expire(ctx, i)
			}
		})
		await(stage.Objects, (*item).due)
	}
}

// settle writes one object unless it is held, and says how it fares. Once it is written, its action is AddonKeep.
func (p *pass) settle(ctx context.Context, i *item, hold *finding.Finding) (davit.ObjectState, *finding.Finding) {
	switch {
	case i.action == catalogs.AddonKeep && (i.unread == nil || meta.IsNoMatchError(i.unread)):
		return p.health(ctx, i)
	case p.addon.Spec.Paused && i.live != nil && i.WrittenTo(i.live):
		return p.health(ctx, i) // To edit it by hand is what a pause is for.
	case i.conflict != nil:
		return davit.ObjectFailed, i.conflict
	case hold != nil:
		return davit.ObjectWaiting, hold
	case meta.IsNoMatchError(i.unread):
		i.retry = true
		return davit.ObjectWaiting, finding.New(finding.KindNotServed, "", "the cluster does not serve its kind yet")
	case i.unread != nil:
		i.retry = true
		return davit.ObjectWaiting, finding.New(finding.StepFailed, "", "it cannot be read: %v", i.unread)
	case i.live != nil && i.live.GetDeletionTimestamp() != nil:
		return davit.ObjectWaiting, terminating(i.live)
	}
	restoring := i.entry.Fields != "" && p.addon.Status.CompletedRevision == p.addon.Status.AppliedRevision || i.live != nil && i.WrittenTo(i.live)
	if restoring && p.memory().contested(i.Key()) {
		return davit.ObjectFailed, finding.New(finding.RestoreContested, "", "something changes or deletes it each time it is restored").
			WithRemedy("take what another controller sets out of the manifest, or give it the annotation %s: %s", davit.AnnotationWrite, davit.WriteCreateOnly)
	}
	written, err := p.write(apply.As(ctx, p.group()), i)
	if written == nil {
		i.retry = true
		return unwritten(err)
	}
	if restoring {
		p.restored(i, written)
	}
	i.live, i.action, i.entry.Fields = written, catalogs.AddonKeep, addon.Fields(written, apply.FieldManager)
	return p.health(ctx, i)
}

// expire gives a Job that has completed its time to live. If that is refused, the Job only stays.
func (p *pass) expire(ctx context.Context, i *item) {
	life, wanted := addon.JobLife(i.Unstructured)
	if !wanted || i.live == nil || addon.Owner(i.live) != p.addon.Name || p.addon.Spec.Paused {
		return
	}
	if _, has := addon.JobLife(i.live); has {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"ttlSecondsAfterFinished":%d}}`, i.live.GetUID(), life)
	err := p.Direct.Patch(apply.As(ctx, p.group()), i.live.DeepCopy(), client.RawPatch(types.MergePatchType, patch), client.FieldOwner(expiryManager))
	i.retry = err != nil && apply.Passing(err)
}

func terminating(live metav1.Object) *finding.Finding {
	f := finding.New(finding.ObjectTerminating, "", "it is being deleted")
	if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
		f.Message += " (finalizers: " + finding.List(finalizers) + ")"
	}
	return f
}

func unwritten(err error) (davit.ObjectState, *finding.Finding) {
	if cause, is := errors.AsType[*finding.Finding](err); is {
		return davit.ObjectFailed, cause
	}
	switch {
	case err == nil:
		return davit.ObjectWaiting, finding.New(finding.ObjectRecreated, "", "it is being deleted, to be created anew")
	case apply.Passing(err):
		return davit.ObjectWaiting, finding.New(finding.StepFailed, "", "its write is tried again: %v", err)
	}
	return davit.ObjectFailed, finding.New(finding.StepFailed, "", "the API server refuses it: %v", err).WithRemedy("remove the cause, and the add-on goes on")
}

func (p *pass) restored(i *item, written metav1.Object) {
	what := " was deleted, and is restored"
	if i.live != nil {
		if what = " was edited, and is reset"; i.live.GetResourceVersion() == written.GetResourceVersion() {
			return
		}
	}
	p.memory().restored(i.Key())
	related := &corev1.ObjectReference{APIVersion: i.GetAPIVersion(), Kind: i.GetKind(), Namespace: i.GetNamespace(), Name: i.GetName()}
	p.Events.Eventf(p.stored, related, corev1.EventTypeNormal, reasonRestored, "Heal", "%s", finding.EventText(i.Key().String()+what))
}

// write returns the object as written. It returns neither that nor an error while the live one makes way.
func (p *pass) write(ctx context.Context, i *item) (*unstructured.Unstructured, error) {
	object := i.ToWrite()
	switch {
	case i.action == catalogs.AddonRecreate:
		return nil, p.delete(ctx, i.live)
	case i.live == nil && (i.Mode == davit.WriteCreateOnly || i.Mode == davit.WriteReplace):
		if err := p.Direct.Create(ctx, object, client.FieldOwner(apply.FieldManager)); err != nil {
			return nil, err
		}
		return object, nil
	case i.live != nil:
		object.SetUID(i.live.GetUID()) // So the write reaches no other object than the one that was judged.
	}
	wanted, _ := apply.KeepAddress(object, i.live)
	write := p.writer().Merge
	if i.Mode == davit.WriteReplace {
		write = p.writer().Replaced
	}
	written, err := write(ctx, wanted)
	if err == nil {
		return written.(*unstructured.Unstructured), nil
	}
	if i.live == nil || len(apply.Causes(err)) == 0 {
		return nil, err
	}
	return nil, p.writer().MakeWay(ctx, i.DeepCopy(), err)
}

// delete lets the pods of a workload end before it goes.
func (p *pass) delete(ctx context.Context, live *unstructured.Unstructured) error {
	policy := metav1.DeletePropagationBackground
	if addon.RankOf(addon.KeyOf(live).GroupKind) == addon.RankWorkload {
		policy = metav1.DeletePropagationForeground
	}
	return client.IgnoreNotFound(p.Direct.Delete(ctx, live.DeepCopy(), client.Preconditions{UID: new(live.GetUID())}, client.PropagationPolicy(policy)))
}
