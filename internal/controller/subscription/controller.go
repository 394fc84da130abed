// Package subscription reconciles the Subscriptions of one namespace at a
// time: it offers their plans, and is the one writer of their status.
package subscription

import (
	"context"
	"errors"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
)

// Controller takes requests whose Name is a namespace.
type Controller struct {
	Cached  client.Client
	Direct  client.Client
	Planner *planner.Planner
	Events  events.EventRecorder
	Adopter *heal.Adopter
	Notices *heal.Notices

	wake    wake.Source
	lookout *wake.Lookout
}

// Reconcile moves one namespace on by a hop.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, req.NamespacedName, &namespace); apierrors.IsNotFound(err) {
		c.lookout.Keep(req)
		return c.awaitNamespace(ctx, req.Name)
	} else if err != nil || namespace.DeletionTimestamp != nil {
		c.lookout.Keep(req)
		return reconcile.Result{}, err
	}
	state, err := c.Planner.Observe(ctx, req.Name)
	if err != nil || len(state.Subscriptions) == 0 {
		c.lookout.Keep(req)
		return reconcile.Result{}, err
	}
	resume := func() { c.wake.Add(req) }
	// A plan names the revision that it starts from, so the record comes first.
	adoptions, adoptErr := c.Adopter.Adopt(ctx, state, resume)
	if adoptions == nil {
		return reconcile.Result{}, adoptErr
	}
	decision, err := c.Planner.Decide(ctx, state, resume)
	if err == nil {
		awaitAdoptions(decision, adoptions)
		err = c.tidy(ctx, state, decision)
	}
	switch {
	case err != nil && !apierrors.IsConflict(err):
		return reconcile.Result{}, c.reportError(ctx, state, err)
	case err != nil || len(decision.Abandoned) > 0:
		// Once a plan is abandoned the decision is out of date, and the deletions bring on the next.
		return wake.Result(0, err)
	}
	if dropped, err := c.dropSpentHolds(ctx, state, decision); dropped || err != nil {
		return wake.Result(0, err)
	}
	offerErr := c.offer(ctx, state, decision)
	for _, v := range decision.Verdicts {
		if v.Blocked != nil && v.Blocked.Code == finding.PlanNotCreated && !apply.Passing(offerErr) {
			offerErr = nil // The Subscription watches for its end, so that there is no need to keep trying.
		}
	}
	moveErr := c.moveStorage(ctx, decision)
	again, err := c.reportAll(ctx, state, decision, adoptions, offerErr)
	return wake.Result(again, errors.Join(adoptErr, offerErr, moveErr, err))
}

// reportAll writes each status, and returns when to look again.
func (c *Controller) reportAll(ctx context.Context, state *planner.State, d *planner.Decision, adoptions map[string]heal.Adoption, offerErr error) (again time.Duration, _ error) {
	var errs []error
	for i := range state.Subscriptions {
		errs = append(errs, c.reportMalformed(ctx, &state.Subscriptions[i]))
	}
	var interests []wake.Interest
	for name, v := range d.Verdicts {
		r := &report{state: state, Verdict: v, now: metav1.Now()}
		r.starting, r.trouble = health(state, v)
		more := c.upkeepConditions(v, adoptions[name])
		if offerErr != nil && !apierrors.IsAlreadyExists(offerErr) && v.Offer != nil && v.Plan == nil && v.Blocked == nil {
			more = append(more, retrying(v.Subscription, offerErr, r.now))
		} else if cause := c.csvError(r); cause != nil {
			more = append(more, retrying(v.Subscription, cause, r.now))
		}
		after, err := c.report(ctx, r, more)
		errs, again = append(errs, err), wake.Sooner(again, after)
		interests = append(interests, r.interests(c.Planner.Store.Namespace)...)
	}
	c.lookout.Keep(request(state.Namespace), interests...)
	return again, errors.Join(errs...)
}

// awaitNamespace covers the moment in which the cache has a Subscription but
// not yet its namespace.
func (c *Controller) awaitNamespace(ctx context.Context, namespace string) (reconcile.Result, error) {
	var subs v1alpha1.SubscriptionList
	if err := c.Cached.List(ctx, &subs, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil || len(subs.Items) == 0 {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: patience}, nil
}

// report writes one Subscription's status if it has changed, and returns when
// to look again.
func (c *Controller) report(ctx context.Context, r *report, more []condition) (time.Duration, error) {
	v, now := r.Verdict, r.now.Time
	if quiet := quietFor(r.state, v, now); quiet > 0 {
		return quiet, nil
	}
	var err error
	sub := v.Subscription.DeepCopy()
	sub.Status = r.status()
	if sub.Status.Conditions = append(sub.Status.Conditions, r.stamp(more)...); !equality.Semantic.DeepEqual(sub.Status, v.Subscription.Status) {
		if quiet := progressWaits(v.Subscription.Status, sub.Status, now); quiet > 0 {
			return wake.Sooner(quiet, r.lookAgain()), nil
		}
		sub.Status.LastUpdated = r.now
		if err = c.Cached.Status().Update(ctx, sub); err == nil {
			c.announce(v.Subscription, sub)
			c.announceUpkeep(v.Subscription, sub)
		}
	}
	return wake.Sooner(r.lookAgain(), v.UntilDeadline(now)), client.IgnoreNotFound(err)
}

// announce makes an Event of each new kind of cause. Progress gets none: the CSV's Events tell of that.
func (c *Controller) announce(before, after *v1alpha1.Subscription) {
	turned := func(t conditionType) (condition, bool) {
		now := after.Status.GetCondition(t)
		return now, now.Status == corev1.ConditionTrue && now.Reason != before.Status.GetCondition(t).Reason
	}
	if blocked, is := turned(davit.ConditionBlocked); is {
		c.Events.Eventf(after, nil, corev1.EventTypeWarning, blocked.Reason, davit.ConditionBlocked, "%s", finding.EventText(blocked.Message))
	}
	if held, is := turned(davit.ConditionUpgradeHeld); is {
		c.Events.Eventf(after, nil, corev1.EventTypeNormal, held.Reason, davit.ConditionUpgradeHeld, "%s", finding.EventText(held.Message))
	}
}

// reportMalformed tells a Subscription whose spec cannot be read. It has no verdict.
func (c *Controller) reportMalformed(ctx context.Context, cached *v1alpha1.Subscription) error {
	problem := cluster.Malformed(cached)
	if problem == nil || cached.Status.GetCondition(davit.ConditionBlocked).Message == finding.StatusText(problem.Error()) {
		return nil
	}
	r := report{Verdict: &planner.Verdict{Subscription: cached}, now: metav1.Now()}
	sub := cached.DeepCopy()
	sub.Status.LastUpdated = r.now
	sub.Status.Conditions = r.stamp(append(blockedConditions(problem, planner.StageCheck), r.ready(problem)))
	return client.IgnoreNotFound(cluster.PatchMalformed(ctx, c.Direct, sub, "status", client.MergeFrom(cached)))
}
