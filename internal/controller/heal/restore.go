package heal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// ReasonRestored is that of the Event which a CSV gets for each object that came back.
const ReasonRestored = "Restored"

func (p *pass) restoreAll(ctx context.Context, missing []need) error {
	if paused, err := p.paused(ctx, missing); paused != nil || err != nil {
		p.problems = append(p.problems, paused)
		return err
	}
	streaks := p.memory(p.CSV).streaks
	for _, n := range missing {
		if wait := streaks[n.ref].wait(time.Now()); wait > 0 {
			p.After = wake.Sooner(p.After, wait)
			p.problems = append(p.problems, finding.New(finding.RestoreContested, n.String(), "is deleted again each time it is restored, so davit waits longer and longer").
				WithRemedy("stop what deletes it, or set the annotation %s on the Subscription", davit.AnnotationPaused))
			continue
		}
		restored, err := p.restore(ctx, n)
		if err != nil {
			p.fail(n, err)
		} else if restored {
			p.Restored, streaks[n.ref] = true, streaks[n.ref].next(time.Now())
			p.announce(ctx, n)
		}
	}
	return nil
}

// paused asks the API server, since people pause and then delete at once. A
// value that is malformed counts.
func (p *pass) paused(ctx context.Context, missing []need) (*finding.Finding, error) {
	for _, sub := range p.subscribers() {
		live := metav1.Object(sub)
		r := ref{v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.SubscriptionKind), keyOf(sub)}
		if !pauses(live) {
			fresh, err := lookUp(ctx, p.Writer.Direct, r)
			if err != nil {
				return nil, err
			} else if fresh != nil {
				live = fresh
			}
		}
		if pauses(live) {
			var names []string
			for _, n := range missing {
				names = append(names, n.String())
			}
			return finding.New(finding.Paused, r.String(), "is paused, so what was deleted is not restored: %s", finding.List(names)).
				WithRemedy("remove the annotation %s", davit.AnnotationPaused), nil
		}
	}
	return nil, nil
}

func pauses(sub metav1.Object) bool {
	value, set := sub.GetAnnotations()[davit.AnnotationPaused]
	return set && strings.TrimSpace(value) != "false"
}

// restore reports whether it wrote the object. An uninstall deletes the same
// objects, and a cache may show that before it shows the cause.
func (p *pass) restore(ctx context.Context, n need) (bool, error) {
	object, err := p.prepare(ctx, n)
	if err != nil {
		return false, err
	}
	if wanted, err := p.staying(ctx, n.csv); !wanted {
		return false, err
	}
	if live, err := lookUp(ctx, p.Writer.Direct, n.ref); live != nil || err != nil {
		return false, err
	}
	if err := p.Writer.Apply(apply.As(ctx, p.Group), object); err != nil {
		return false, err
	}
	if n.generated && !n.owned {
		// If the CSV went meanwhile, its clean-up has missed this.
		if wanted, err := p.staying(ctx, n.csv); !wanted && err == nil {
			return false, client.IgnoreNotFound(p.Writer.Direct.Delete(ctx, object))
		}
	}
	return true, nil
}

// prepare returns the object, with every CSV that shares it as an owner.
func (p *pass) prepare(ctx context.Context, n need) (client.Object, error) {
	objects, err := p.objects(ctx, n.csv)
	if err != nil {
		return nil, err
	}
	object := objects[slices.IndexFunc(objects, func(o render.Object) bool { return refOf(o) == n.ref })].Resource
	if !n.owned {
		return object, nil
	}
	for i := range p.Neighbours {
		csv := &p.Neighbours[i]
		parts, err := p.parts(ctx, csv)
		if _, lost := errors.AsType[*finding.Finding](err); err != nil && !lost {
			return nil, err
		}
		if owns(parts, n.ref) {
			apply.AddOwners(object, render.OwnerReference(v1alpha1.ClusterServiceVersionKind, csv.Name, csv.UID))
		}
	}
	return object, nil
}

// staying reports whether the CSV exists, and neither it nor its namespace is terminating.
func (p *pass) staying(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (bool, error) {
	live, err := lookUp(ctx, p.Writer.Direct, ref{v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind), keyOf(csv)})
	if live == nil || live.UID != csv.UID || live.DeletionTimestamp != nil {
		return false, err
	}
	namespace, err := lookUp(ctx, p.Writer.Direct, ref{corev1.SchemeGroupVersion.WithKind("Namespace"), client.ObjectKey{Name: csv.Namespace}})
	return namespace != nil && namespace.DeletionTimestamp == nil, err
}

func (p *pass) fail(n need, err error) {
	f := finding.New(finding.RestoreFailed, n.String(), "was deleted, and cannot be restored")
	after := wake.Recheck
	switch lost, isLost := errors.AsType[*finding.Finding](err); {
	case isLost:
		f.Because(lost).WithRemedy("restore that Secret from a backup")
	case meta.IsNoMatchError(err) || apierrors.IsNotFound(err) && !n.cached:
		f.Message += ": the cluster does not serve " + n.kind.GroupVersion().String()
		f.Remedy = "install that API again"
	case apply.Passing(err):
		f.Message += " yet: " + err.Error()
		after = soon
	default:
		f.Message += ": " + err.Error()
		f.Remedy, p.refused = "remove the cause, and it comes back", true
	}
	p.problems, p.After = append(p.problems, f), wake.Sooner(p.After, after)
}

func (p *pass) announce(ctx context.Context, n need) {
	// Events that differ only in their notes would be folded into one.
	related := &corev1.ObjectReference{APIVersion: n.kind.GroupVersion().String(), Kind: n.kind.Kind, Namespace: n.key.Namespace, Name: n.key.Name}
	p.Events.Eventf(n.csv, related, corev1.EventTypeNormal, ReasonRestored, "Heal", "%s", finding.EventText(n.String()+" was deleted, and is restored from the record"))
	log.FromContext(ctx).Info("Restored an object", "object", n.String())
}
