package csv

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// rollout is how the Deployments and APIServices of a CSV stand.
type rollout struct {
	// written is set if this pass created or changed one.
	written bool
	// rotated is set if that was to give its pods a new certificate.
	rotated bool
	// withPods has those whose pods have been created.
	withPods map[string]bool
	// unready says which is the first that has not finished rolling out.
	unready string
	// unhealthy says which is the first that is down. A restart in progress is not.
	unhealthy string
	// stalled is set if one has missed its own progress deadline.
	stalled bool
	// recreating is set while one makes way for its namesake.
	recreating bool
}

// recreationPoll is how often such a Deployment is looked at. Its labels need not lead to this CSV.
const recreationPoll = 250 * time.Millisecond

// keepDeployments writes those of the CSV, notes in r how they stand, and returns them.
func (c *Controller) keepDeployments(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, in render.Setting, r *rollout) ([]render.Resource, error) {
	var wanted []render.Resource
	r.withPods = map[string]bool{}
	for _, desired := range render.Deployments(csv, in) {
		before, err := c.uncached(ctx, desired)
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, desired)
		if old, existed := before.(*appsv1.Deployment); existed && !equality.Semantic.DeepEqual(old.Spec.Selector, desired.Spec.Selector) {
			if err := c.makeWay(ctx, old, desired, r); err != nil {
				return nil, err
			}
			continue
		}
		live, written, err := c.write(ctx, before, desired)
		if err != nil {
			return nil, err
		}
		written = written && !render.Inherited(live) // That took only a label.
		if old, existed := before.(*appsv1.Deployment); existed && written {
			was := old.Spec.Template.Annotations[render.AnnotationCAHash]
			r.rotated = r.rotated || was != "" && was != desired.Spec.Template.Annotations[render.AnnotationCAHash]
		}
		r.written = r.written || written
		r.add(live.(*appsv1.Deployment))
	}
	return wanted, nil
}

// makeWay takes a step towards removing a Deployment whose selector must change.
// Once it is gone, it is created like any that is missing.
func (c *Controller) makeWay(ctx context.Context, old, desired *appsv1.Deployment, r *rollout) error {
	if err := controlledElsewhere(old, finding.Ref(desired.Kind, old.Namespace, old.Name)); err != nil {
		return err
	}
	r.recreating, r.unready = true, cmp.Or(r.unready, fmt.Sprintf("recreating Deployment %s, because its selector changes", old.Name))
	if !apply.Draining(old) {
		r.written = true
	}
	return c.Writer.MakeWay(ctx, desired, nil)
}

// deleteDeployments deletes those of the CSV that are not wanted.
func (c *Controller) deleteDeployments(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, wanted []render.Resource) error {
	all, err := c.labelled(ctx, client.ObjectKeyFromObject(csv), []client.ObjectList{&appsv1.DeploymentList{}})
	if err != nil {
		return err
	}
	// Some operators hand their own labels on to what they deploy.
	return c.remove(ctx, slices.DeleteFunc(without(all, wanted), func(d render.Resource) bool {
		return !slices.ContainsFunc(d.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == csv.UID })
	}))
}

func (r *rollout) add(d *appsv1.Deployment) {
	r.withPods[d.Name] = d.Status.Replicas > 0 || ptr.Deref(d.Spec.Replicas, 1) == 0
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
