package csv

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// rollout is how the Deployments of a CSV stand.
type rollout struct {
	// written is set if this pass created or changed one.
	written bool
	// unready says which is the first that has not finished rolling out.
	unready string
	// unhealthy says which is the first that is down. A restart in progress is not.
	unhealthy string
	// stalled is set if one has missed its own progress deadline.
	stalled bool
}

// install grants what the group adds, and writes the Deployments.
func (c *Controller) install(ctx context.Context, s *surroundings, group tenancy.Group) (rollout, error) {
	var r rollout
	if group.Global() {
		permissions, err := c.promotable(ctx, s.csv)
		if err == nil {
			err = c.promote(ctx, s.csv, render.Promoted(s.csv, permissions))
		}
		if err != nil {
			return r, err
		}
	}
	desired := render.Deployments(s.csv, s.config())
	for _, d := range desired {
		live, written, err := c.ensure(ctx, d)
		if err != nil {
			return r, fmt.Errorf("writing Deployment %s: %w", d.Name, err)
		}
		r.written = r.written || written
		r.add(live)
	}
	return r, c.deleteDropped(ctx, s.csv, desired)
}

// config returns that of the CSV's Subscription, or nil.
func (s *surroundings) config() *v1alpha1.SubscriptionConfig {
	governing := installed.Governing(s.subs)
	links := s.operators.Link(governing, nil)
	for _, sub := range governing {
		if links[sub.Name] == s.operator {
			return sub.Spec.Config
		}
	}
	return nil
}

func (c *Controller) ensure(ctx context.Context, desired *appsv1.Deployment) (_ *appsv1.Deployment, written bool, _ error) {
	live, key := &appsv1.Deployment{}, client.ObjectKeyFromObject(desired)
	err := c.Cached.Get(ctx, key, live)
	if apierrors.IsNotFound(err) {
		// The cache has only those that are labelled as managed.
		err = c.Writer.Direct.Get(ctx, key, live)
	}
	if apierrors.IsNotFound(err) {
		return desired, true, c.Cached.Create(ctx, desired, client.FieldOwner(apply.FieldManager))
	}
	if err != nil {
		return nil, false, err
	}
	next := render.UpdateDeployment(live, desired)
	if next == nil {
		return live, false, nil
	}
	return next, true, c.Cached.Update(ctx, next, client.FieldOwner(apply.FieldManager))
}

func (c *Controller) deleteDropped(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, desired []*appsv1.Deployment) error {
	var labelled appsv1.DeploymentList
	if err := c.Cached.List(ctx, &labelled, client.InNamespace(csv.Namespace), client.MatchingLabels(render.OwnerLabels(csv))); err != nil {
		return err
	}
	for i := range labelled.Items {
		d := &labelled.Items[i]
		// Some operators hand their own labels on to what they deploy.
		ours := slices.ContainsFunc(d.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == csv.UID })
		if ours && d.DeletionTimestamp == nil && !slices.ContainsFunc(desired, func(want *appsv1.Deployment) bool { return want.Name == d.Name }) {
			if err := c.Cached.Delete(ctx, d); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("deleting Deployment %s: %w", d.Name, err)
			}
		}
	}
	return nil
}

func (r *rollout) add(d *appsv1.Deployment) {
	condition := func(t appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
		if i := slices.IndexFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == t }); i >= 0 {
			return d.Status.Conditions[i]
		}
		return appsv1.DeploymentCondition{}
	}
	observed := d.Status.ObservedGeneration >= d.Generation
	stalled := observed && condition(appsv1.DeploymentProgressing).Reason == "ProgressDeadlineExceeded"
	available := condition(appsv1.DeploymentAvailable).Status == corev1.ConditionTrue && d.DeletionTimestamp == nil
	// With maxUnavailable equal to replicas, a Deployment is Available with no pod at all.
	noPod := d.Status.AvailableReplicas == 0 && ptr.Deref(d.Spec.Replicas, 1) > 0

	switch {
	case stalled:
		r.stalled = true
		r.unready = fmt.Sprintf("Deployment %s has missed its progress deadline", d.Name)
		r.unhealthy = r.unready
	case !observed || !available || noPod || d.Status.Replicas > d.Status.UpdatedReplicas:
		r.unready = cmp.Or(r.unready, fmt.Sprintf("waiting for Deployment %s to become available", d.Name))
		if !available {
			r.unhealthy = cmp.Or(r.unhealthy, fmt.Sprintf("Deployment %s is not available", d.Name))
		}
	}
}
