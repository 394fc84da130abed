package subscription

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/planner"
)

// keptPlans is how many InstallPlans a namespace keeps, unless more are in use.
const keptPlans = 5

// tidy deletes what is no longer wanted. A plan that has changed since it was
// read may have been approved, and so fails its precondition.
func (c *Controller) tidy(ctx context.Context, state *planner.State, d *planner.Decision) error {
	var doomed []client.Object
	for _, sub := range d.Displaced {
		doomed = append(doomed, sub.DeepCopy())
	}
	for _, failed := range d.Abandoned {
		// The CSVs go first: without their plan they would start.
		for _, csv := range failed.CSVs {
			doomed = append(doomed, csv.DeepCopy())
		}
		doomed = append(doomed, failed.Object.DeepCopy())
	}
	for _, offered := range slices.Concat(d.Stale, surplus(state, d)) {
		doomed = append(doomed, offered.Object.DeepCopy())
	}
	for _, object := range doomed {
		unchanged := client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
		if err := c.Cached.Delete(ctx, object, unchanged); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// surplus returns the oldest finished plans that no Subscription refers to.
func surplus(state *planner.State, d *planner.Decision) []*planner.Offered {
	var out []*planner.Offered
	excess := len(state.Plans) + len(d.Offers) - len(d.Stale) - keptPlans
	for _, offered := range state.Plans {
		referred := slices.ContainsFunc(state.Subscriptions, func(sub v1alpha1.Subscription) bool { return state.Referred(&sub) == offered })
		if len(out) < excess && offered.State() == plan.Complete && !referred {
			out = append(out, offered)
		}
	}
	return out
}

// offer stores the bundles of each new plan, creates its InstallPlan, and
// notes the outcome in the verdicts. It approves those that are approved in advance.
func (c *Controller) offer(ctx context.Context, state *planner.State, d *planner.Decision) error {
	var errs []error
	for _, waiting := range d.Approve {
		ip := waiting.Object.DeepCopy()
		ip.Spec.Approved = true
		if err := c.Cached.Patch(ctx, ip, client.MergeFrom(waiting.Object)); err != nil {
			errs = append(errs, err)
		} else {
			waiting.Object = ip
		}
	}
	for i, offer := range d.Offers {
		ip := offer.InstallPlan(state.Namespace, state.Generation+i+1)
		ip.Spec.Approved = offer.Approved
		err := c.Planner.Store.Put(ctx, offer.Contents, func() error { return c.Cached.Create(ctx, ip) })
		if err == nil {
			log.FromContext(ctx).Info("Offered a plan", "plan", ip.Name, "csvs", ip.Spec.ClusterServiceVersionNames, "approval", ip.Spec.Approval)
		}
		errs = append(errs, err)
		for _, v := range d.Verdicts {
			switch {
			case v.Offer != offer:
			case err == nil:
				v.Plan = &planner.Offered{Plan: offer.Plan, Object: ip}
			case apierrors.IsAlreadyExists(err):
				v.Awaits = &planner.Wait{Message: fmt.Sprintf("waiting for an earlier InstallPlan %s to go", ip.Name)}
			case apply.Passing(err):
				v.Awaits = &planner.Wait{Message: fmt.Sprintf("trying again to create an InstallPlan: %v", err)}
			default:
				v.Stage = planner.StageFetch
				v.Blocked = finding.New(finding.PlanNotCreated, "", "no InstallPlan can be created: %v", err).
					WithRemedy("lift the quota or policy that refuses it")
			}
		}
	}
	return errors.Join(errs...)
}
