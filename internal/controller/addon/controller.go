// Package addon keeps each Addon's manifests applied. A reconcile reads the live
// objects, checks a new revision whole, writes what differs, and then prunes.
package addon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
)

// workers is high because one that waits for a hanging webhook must not hold up other add-ons.
const workers = 32

// Controller reconciles one Addon at a time. It caches nothing but Addons: the
// kinds of their objects are watched only while an Addon has some.
type Controller struct {
	// Namespace is the manager's, which holds the manifests.
	Namespace      string
	Cached, Direct client.Client
	Inspector      *cluster.Inspector
	Images         *Images
	Events         events.EventRecorder

	lookout *wake.Lookout
	// memories has a *memory for each Addon's name.
	memories sync.Map
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(mgr manager.Manager) (err error) {
	if c.lookout, err = wake.NewLookout(mgr); err != nil {
		return err
	}
	options := wake.Backoff()
	options.MaxConcurrentReconciles = workers
	return builder.ControllerManagedBy(mgr).Named("addon").WithOptions(options).
		For(&davit.Addon{}, builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.NewPredicateFuncs(neglected)))).
		Watches(&davit.Addon{}, handler.EnqueueRequestsFromMapFunc(c.concerned)).
		WatchesRawSource(c.lookout).
		WatchesRawSource(c.Images).
		Complete(c)
}

// neglected tells of an Addon that has lost its status or its finalizer.
func neglected(o client.Object) bool {
	return o.(*davit.Addon).Status.State == "" || !controllerutil.ContainsFinalizer(o, davit.AddonFinalizer)
}

// concerned returns the other Addons that a change in one may let go on, or has closed a cycle with.
func (c *Controller) concerned(ctx context.Context, changed client.Object) (requests []reconcile.Request) {
	peers, _ := c.peers(ctx, client.DisableReadYourWritesConsistency) // A cache that has not started will bring everything.
	for name, a := range peers {
		ready := meta.IsStatusConditionTrue(a.Status.Conditions, davit.ConditionReady)
		tied := slices.ContainsFunc(a.Status.Objects, func(o davit.AddonObject) bool { return o.Shared || o.Reason == string(finding.OwnerConflict) }) ||
			slices.ContainsFunc(a.Status.Refused, func(o davit.AddonObject) bool { return o.Reason == string(finding.OwnerConflict) })
		if name != changed.GetName() && (tied || a.DeletionTimestamp != nil || len(a.Spec.DependsOn) > 0 && (!ready || peers.Cycle(name) != nil)) {
			requests = append(requests, request(name))
		}
	}
	return requests
}

func request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
}

// peers must not be changed.
func (c *Controller) peers(ctx context.Context, options ...client.ListOption) (addon.Peers, error) {
	var all davit.AddonList
	err := c.Cached.List(ctx, &all, append(options, client.UnsafeDisableDeepCopy)...)
	peers := make(addon.Peers, len(all.Items))
	for i := range all.Items {
		peers[all.Items[i].Name] = &all.Items[i]
	}
	return peers, err
}

// pass is one reconcile, or one preview.
type pass struct {
	*Controller
	// addon is a copy, whose status is the one in the making. stored is the one in the cluster.
	addon  *davit.Addon
	stored *davit.Addon
	peers  addon.Peers
	// last has the stored status's objects, and wanted those of other Addons.
	last   map[addon.Key]davit.AddonObject
	wanted map[addon.Key][]string
	kinds  kinds
	// preview is set where nothing may be written.
	preview bool

	outcome
}

func (c *Controller) newPass(a *davit.Addon, peers addon.Peers) *pass {
	p := &pass{Controller: c, addon: a.DeepCopy(), stored: a, peers: peers, wanted: peers.Wanted(a.Name), last: map[addon.Key]davit.AddonObject{}}
	p.kinds.mapper = c.Direct.RESTMapper()
	for _, entry := range a.Status.Objects {
		p.last[addon.Listed(entry)] = entry
	}
	peers[a.Name] = p.addon
	return p
}

// Reconcile takes an Addon as far as it can go now.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	peers, err := c.peers(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	a := peers[req.Name].DeepCopy()
	if a == nil || a.DeletionTimestamp != nil && !controllerutil.ContainsFinalizer(a, davit.AddonFinalizer) {
		c.forget(req)
		return reconcile.Result{}, nil
	}
	if err := c.editFinalizers(ctx, a, controllerutil.AddFinalizer); err != nil {
		return wake.Result(0, client.IgnoreNotFound(err))
	}
	p := c.newPass(a, peers)
	if a.DeletionTimestamp == nil {
		err = p.advance(ctx)
	} else if gone, failure := p.remove(ctx); gone {
		return wake.Result(0, client.IgnoreNotFound(c.editFinalizers(ctx, p.stored, controllerutil.RemoveFinalizer)))
	} else {
		err = failure
	}
	if _, ready := addon.State(a); err != nil && ready.Status == metav1.ConditionTrue {
		return wake.Result(0, err) // A hiccup of the API server says nothing of the add-on.
	}
	if err != nil {
		p.awaited = finding.New(davit.ReasonAPIError, addon.Ref(a.Name), "is tried again after an error: %v", err)
	}
	c.lookout.Keep(req, p.interests()...)
	return wake.Result(p.again(), errors.Join(err, client.IgnoreNotFound(p.publish(ctx))))
}

func (c *Controller) forget(req reconcile.Request) {
	c.lookout.Keep(req)
	c.Images.forget(req.Name)
	c.memories.Delete(req.Name)
}

func (c *Controller) editFinalizers(ctx context.Context, a *davit.Addon, edit func(client.Object, string) bool) error {
	before := a.DeepCopy()
	if !edit(a, davit.AddonFinalizer) {
		return nil
	}
	return c.Cached.Patch(ctx, a, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// advance admits the requested revision if it can, and then keeps the applied one
// in place. So a revision that is refused leaves the one before it cared for.
func (p *pass) advance(ctx context.Context) error {
	status := &p.addon.Status
	status.Refused = nil
	content, err := p.request(ctx)
	if err = p.block(err); err != nil {
		return err
	}
	cycle := p.peers.Cycle(p.addon.Name)
	p.refusal = cmp.Or(p.refusal, cycle)
	var work *work
	if content != nil && cycle == nil && status.RequestedRevision != status.AppliedRevision && !p.addon.Spec.Paused {
		if work, err = p.admit(ctx, content); p.block(err) != nil {
			return err
		}
	}
	applied := addon.Revision(status, status.AppliedRevision)
	if work == nil && applied != nil {
		if content == nil || content.Digest != applied.Digest {
			content, err = p.storedContent(ctx, applied.Digest)
		}
		if content != nil {
			work, err = p.observe(ctx, content, applied.Namespace)
		}
		if work == nil {
			return p.block(err)
		}
	}
	if work == nil {
		return nil
	}
	p.converge(ctx, work)
	// During a pause, an object may owe its health to an edit by hand, which says nothing for the revision.
	healthy := !slices.ContainsFunc(work.items, (*item).unhealthy) && !slices.ContainsFunc(work.items, (*item).due)
	if healthy {
		status.CompletedRevision, applied.Completed = applied.Number, true
	}
	status.Objects = append(work.entries(), p.prune(ctx, work.Set, healthy)...)
	return nil
}

// block takes note of the first error that is a finding, and returns any other.
func (p *pass) block(err error) error {
	cause, isFinding := errors.AsType[*finding.Finding](err)
	if !isFinding {
		return err
	}
	if subject := addon.Ref(p.addon.Name); p.refusal == nil && cause.Object == subject {
		p.refusal = cause
	} else if p.refusal == nil {
		p.refusal = finding.New(cause.Code, subject, "its manifests cannot be used").Because(cause)
	}
	return nil
}

// request finds the revision that the spec asks for. It returns nil while its image is being pulled.
func (p *pass) request(ctx context.Context) (*addon.Content, error) {
	status, spec := &p.addon.Status, p.addon.Spec
	status.RequestedRevision = 0
	content, err := p.content(ctx)
	if content == nil {
		return nil, err
	}
	addon.Request(status, spec, content.Digest, metav1.NewTime(time.Now().Truncate(time.Second)))
	if addon.Revision(&p.stored.Status, status.RequestedRevision) == nil {
		err = p.collect(ctx)
	}
	return content, err
}

// admit checks a revision, and returns nil unless it may be written. Its objects
// are listed in the status first, so that no crash can leave one unaccounted for.
func (p *pass) admit(ctx context.Context, content *addon.Content) (*work, error) {
	if p.awaited = p.peers.Awaited(p.addon.Name); p.awaited != nil {
		return nil, nil
	}
	work, err := p.observe(ctx, content, p.addon.Spec.Namespace)
	if err != nil {
		return nil, err
	}
	findings, err := p.preflight(ctx, work)
	if err != nil {
		return nil, err
	}
	if blocking := finding.Blocking(findings); len(blocking) > 0 {
		p.refusal, p.refused = finding.Join(blocking), work
		return nil, nil
	}
	status := &p.addon.Status
	status.AppliedRevision, status.Objects = status.RequestedRevision, append(work.entries(), p.left(work.Set)...)
	if err := p.publish(ctx); err != nil {
		return nil, err
	}
	return work, nil
}

// publish writes the status if it differs. It takes no lock, since it has one
// writer, and a change of the spec must not lose what has been done.
func (p *pass) publish(ctx context.Context) error {
	conclude(p.addon, p.outcome)
	if equality.Semantic.DeepEqual(p.stored.Status, p.addon.Status) {
		return nil
	}
	next := p.stored.DeepCopy()
	next.Status = p.addon.DeepCopy().Status
	if err := p.Cached.Status().Patch(ctx, next, client.MergeFrom(p.stored)); err != nil {
		return err
	}
	p.stored = next
	return nil
}
