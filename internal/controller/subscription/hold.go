package subscription

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/planner"
)

// dropSpentHolds takes a takeover's annotation off the Subscriptions that are
// past it. That outdates their verdicts, and brings on the next reconcile.
func (c *Controller) dropSpentHolds(ctx context.Context, state *planner.State, d *planner.Decision) (dropped bool, _ error) {
	for _, v := range d.Verdicts {
		if !state.HoldSpent(v) {
			continue
		}
		sub := v.Subscription.DeepCopy()
		delete(sub.Annotations, davit.AnnotationHeldAt)
		if err := c.Cached.Patch(ctx, sub, client.MergeFromWithOptions(v.Subscription, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		dropped = true
	}
	return dropped, nil
}
