// Package collector deletes stored bundles that nothing refers to any more, and
// the records of operators that are long gone.
package collector

import (
	"context"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
)

// Controller collects the whole store in one reconcile.
type Controller struct {
	Direct client.Reader
	Store  *store.Store
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// gathering lets a burst of deletions share one collection.
const gathering = 500 * time.Millisecond

// Setup adds the controller to mgr. It runs at the start, and whenever a plan
// or a record may have let go of a bundle.
func (c *Controller) Setup(mgr manager.Manager) error {
	soon := func(q queue) {
		q.AddAfter(reconcile.Request{NamespacedName: types.NamespacedName{Name: "bundles"}}, gathering)
	}
	deleted := func(_ context.Context, _ event.DeleteEvent, q queue) { soon(q) }
	updated := func(_ context.Context, e event.UpdateEvent, q queue) {
		if letsGo(e.ObjectOld.(*corev1.Secret), e.ObjectNew.(*corev1.Secret)) {
			soon(q)
		}
	}
	return builder.ControllerManagedBy(mgr).Named("collector").WithOptions(wake.Backoff()).
		Watches(&v1alpha1.InstallPlan{}, handler.Funcs{DeleteFunc: deleted}).
		Watches(&corev1.Secret{}, handler.Funcs{DeleteFunc: deleted, UpdateFunc: updated}).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			soon(q)
			return nil
		})).
		Complete(c)
}

// letsGo reports whether a record has lost a bundle, or has become readable and
// so stops collections no more. Each collection reads every plan of the cluster.
func letsGo(before, after *corev1.Secret) bool {
	held, wasReadable := store.Digests(before)
	kept, readable := store.Digests(after)
	return readable && (!wasReadable || !sets.New(kept...).HasAll(held...))
}

// Reconcile collects.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, c.Store.Collect(ctx, func() ([]string, error) {
		// Plans come first, since a digest passes from a plan to a record.
		planned, err := c.planned(ctx)
		if err != nil {
			return nil, err
		}
		recorded, err := c.recorded(ctx)
		return append(planned, recorded...), err
	})
}

func (c *Controller) planned(ctx context.Context) (digests []string, _ error) {
	plans := &metav1.PartialObjectMetadataList{}
	plans.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.InstallPlanKind + "List"))
	if err := c.Direct.List(ctx, plans); err != nil {
		return nil, err
	}
	for i := range plans.Items {
		if p, invalid := plan.Read(&plans.Items[i]); invalid == nil {
			digests = append(digests, p.Digests()...)
		}
	}
	return digests, nil
}

// recorded asks the API server, since the cache does not wait for a record whose
// reply was lost, or that the last leader wrote.
func (c *Controller) recorded(ctx context.Context) (digests []string, _ error) {
	var records corev1.SecretList
	if err := c.Direct.List(ctx, &records, client.InNamespace(c.Store.Namespace), client.MatchingLabels{store.LabelStored: store.StoredRecord}); err != nil {
		return nil, err
	}
	for i := range records.Items {
		held, _ := store.Digests(&records.Items[i]) // The store tells of one that is unreadable.
		digests = append(digests, held...)
	}
	return digests, nil
}
