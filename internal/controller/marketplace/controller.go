// Package marketplace keeps a CatalogSource for each OperatorSource and
// CatalogSourceConfig, and tells in their phases how its load went.
package marketplace

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/davit/davit/api/marketplace"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/source"
)

// Controller reconciles both kinds.
type Controller struct {
	Cached, Direct client.Client
	Sources        *source.Set
	// Namespaces are those whose objects count.
	Namespaces []string
	// Image is named by the Deployments, and never pulled.
	Image string

	// local has the Deployments of Namespaces, and the names of their Secrets.
	local client.Reader
}

// pass is one reconcile.
type pass struct {
	*Controller
	kind  kind
	key   types.NamespacedName
	owner owner
}

func (c *Controller) reconcile(ctx context.Context, k kind, req reconcile.Request) error {
	p := &pass{Controller: c, kind: k, key: req.NamespacedName, owner: k.empty()}
	object := p.owner.object()
	if err := c.Cached.Get(ctx, p.key, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	before := object.DeepCopyObject().(client.Object)
	next, err := p.advance(ctx)
	if h, halted := errors.AsType[halt](err); halted {
		next, err = api.Phase(h), nil
	} else if outdated(err) {
		// The event that the caches lack brings the next pass.
		return nil
	} else if err != nil {
		next = api.Phase{Name: api.PhaseConfiguring, Message: err.Error()}
	}
	if enter(p.owner.phase(), next, time.Now()); equality.Semantic.DeepEqual(before, object) {
		return err
	}
	// The last write to a deleted object is seen by no cache, so the client that awaits its own writes will not do.
	writer := c.Cached
	if object.GetDeletionTimestamp() != nil {
		writer = c.Direct
	}
	if written := writer.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); !outdated(written) {
		return errors.Join(err, client.IgnoreNotFound(written))
	}
	return err
}

func outdated(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// advance edits the owner but for its phase, which it returns. Each phase is
// written, and the write brings the next pass.
func (p *pass) advance(ctx context.Context) (api.Phase, error) {
	object, now := p.owner.object(), p.owner.phase().Phase
	switch {
	case object.GetDeletionTimestamp() != nil:
		return now, p.finalize(ctx)
	case !slices.Contains(p.Namespaces, p.key.Namespace):
		return misplaced, nil
	case len(validation.IsValidLabelValue(p.key.Name)) > 0:
		return now, failed("Invalid %s name - it must fit a label, of at most 63 characters", p.kind.Kind)
	}
	// No child may come before the finalizer.
	if controllerutil.AddFinalizer(object, p.kind.finalizer) {
		now = api.Phase{}
	}
	if next, left := prelude(p.kind, now); left {
		return next, nil
	}
	if err := p.dropCatalogs(ctx, p.owner.target()); err != nil {
		return now, err
	}
	w, err := p.owner.wish(ctx, p.Cached)
	if err != nil {
		return now, errors.Join(err, p.dropDeployment(ctx, p.local))
	}
	return p.configure(ctx, w)
}

func (p *pass) configure(ctx context.Context, w wish) (api.Phase, error) {
	var (
		cs         v1alpha1.CatalogSource
		deployment appsv1.Deployment
	)
	now, order := p.owner.phase().Phase, w.hash(p.owner)
	exists, err := p.child(ctx, p.Cached, v1alpha1.CatalogSourceKind, p.owner.target(), &cs)
	if err == nil {
		_, err = p.child(ctx, p.local, "Deployment", p.key.Namespace, &deployment)
	}
	if err != nil {
		return now, err
	}
	ordered := exists && cs.Annotations[davit.AnnotationOrder] == order && cs.Spec.SourceType == davit.SourceTypeMarketplace
	// Succeeded ends before the source changes, so that no restart can take it for the new content's.
	switch {
	case ordered || now.Name != api.PhaseSucceeded:
	case exists && p.kind.GroupVersionKind == api.OperatorSourceKind:
		return purging, nil
	default:
		return configuring, nil
	}
	if err := p.keepCatalog(ctx, &cs, w); err != nil {
		if !exists && !outdated(err) {
			err = errors.Join(err, p.dropDeployment(ctx, p.local))
		}
		return now, err
	}
	state := p.Sources.Get(types.NamespacedName{Namespace: p.owner.target(), Name: p.key.Name})
	switch {
	case !ordered || now.Name == api.PhaseValidating:
		p.owner.serves(nil)
		return configuring, nil
	case state.Order != source.Order{Source: cs.UID, Hash: order}:
		// The load runs. After a restart, the phase stands until it ends.
		return now, nil
	case state.Snapshot == nil:
		p.owner.serves(nil)
		return judge(w, state), p.dropDeployment(ctx, p.local)
	}
	p.owner.serves(state.Snapshot.Releases)
	next := judge(w, state)
	if next == succeeded {
		err = p.keepDeployment(ctx, &deployment)
	}
	return next, err
}

func (p *pass) finalize(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.owner.object(), p.kind.finalizer) {
		return nil
	}
	// The cache may lack a Deployment that was just made.
	if err := errors.Join(p.dropCatalogs(ctx, ""), p.dropDeployment(ctx, p.Direct)); err != nil {
		return err
	}
	controllerutil.RemoveFinalizer(p.owner.object(), p.kind.finalizer)
	return nil
}
