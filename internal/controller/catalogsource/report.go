package catalogsource

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/source/upload"
)

// statusController makes all of this package's writes to the cluster.
type statusController struct {
	client client.Client
	// direct has no cache.
	direct   client.Client
	cluster  discovery.ServerVersionInterfaceWithContext
	jobs     *jobs
	announce time.Duration
	// queue is nil until the controller runs, when it reconciles everything anyway.
	queue atomic.Pointer[queue]
}

func (c *statusController) attach(_ context.Context, q queue) error {
	c.queue.Store(&q)
	return nil
}

func (c *statusController) wake(key types.NamespacedName) {
	if q := c.queue.Load(); q != nil {
		(*q).Add(reconcile.Request{NamespacedName: key})
	}
}

func (c *statusController) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	cs := &v1alpha1.CatalogSource{}
	if err := c.client.Get(ctx, req.NamespacedName, cs); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	template, err := c.applyTemplate(ctx, cs)
	if outdated(err) {
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	result, err := c.report(ctx, cs, template)
	if template != nil && err == nil && result.IsZero() {
		result.RequeueAfter = templateRecheck
	}
	return result, err
}

func (c *statusController) report(ctx context.Context, cs *v1alpha1.CatalogSource, template *filled) (reconcile.Result, error) {
	o, started := c.jobs.outcomeOf(originOf(cs))
	// After a restart, what the status says of this spec stands until the load ends.
	if !started || o.Loading() && describesSpec(cs) {
		return reconcile.Result{}, nil
	}
	if left := c.announce - time.Since(o.started); o.Loading() && left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	adopted, adoptErr := c.adopt(ctx, cs, o)
	if adopted {
		// The ConfigMap has a new version now, and its load comes back here.
		return reconcile.Result{}, nil
	}
	if next := nextStatus(cs, o, template, metav1.Now()); !equality.Semantic.DeepEqual(next, cs.Status) {
		patch := client.MergeFromWithOptions(cs.DeepCopy(), client.MergeFromWithOptimisticLock{})
		cs.Status = next
		if err := c.patchStatus(ctx, cs, patch); !outdated(err) && err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, adoptErr
}

func (c *statusController) patchStatus(ctx context.Context, cs *v1alpha1.CatalogSource, patch client.Patch) error {
	if cluster.Malformed(cs) != nil {
		return cluster.PatchMalformed(ctx, c.direct, cs, "status", patch)
	}
	return c.client.Status().Patch(ctx, cs, patch)
}

// adopt makes the source an owner of its ConfigMap, as OLM does. It waits for
// a good load, so that a mistyped name does not get another ConfigMap deleted.
func (c *statusController) adopt(ctx context.Context, cs *v1alpha1.CatalogSource, o outcome) (bool, error) {
	// The garbage collector takes owner references away from an orphaned ConfigMap.
	if o.configMap == nil || o.Problem != nil || cs.DeletionTimestamp != nil ||
		slices.ContainsFunc(o.configMap.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == cs.UID }) {
		return false, nil
	}
	cm := configMapMetadata(metav1.ObjectMeta{})
	err := c.client.Get(ctx, client.ObjectKey{Namespace: cs.Namespace, Name: o.configMap.Name}, cm)
	if err == nil && cm.ResourceVersion == o.configMap.ResourceVersion {
		patch := client.MergeFromWithOptions(cm.DeepCopy(), client.MergeFromWithOptimisticLock{})
		cm.OwnerReferences = append(cm.OwnerReferences, upload.OwnerReference(cs))
		err = c.client.Patch(ctx, cm, patch)
	}
	if err == nil || outdated(err) {
		return true, nil
	}
	return false, err
}

// outdated reports a failure whose cause is an event that is still to arrive.
func outdated(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
