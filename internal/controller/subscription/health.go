package subscription

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
)

// health returns the CSV that keeps a Subscription from being ready, if there
// is one, and why it does not run, if that is known.
func (c *Controller) health(ctx context.Context, state *planner.State, v *planner.Verdict) (*v1alpha1.ClusterServiceVersion, *finding.Finding, error) {
	var first *v1alpha1.ClusterServiceVersion
	for _, csv := range notRunning(state, v) {
		trouble, err := c.trouble(ctx, csv)
		if err != nil {
			return nil, nil, err
		}
		if trouble != nil && csv != v.Operator.CSV {
			trouble = finding.New(trouble.Code, v.Operator.CSV.Name, "requires %s", csv.Name).Because(trouble)
		}
		if trouble != nil {
			return csv, trouble, nil
		}
		if first == nil {
			first = csv
		}
	}
	return first, nil, nil
}

// notRunning returns the Subscription's CSV unless it has succeeded, and the
// dependencies that came with it until they first do. Later on they answer for
// themselves, on their own Subscriptions.
func notRunning(state *planner.State, v *planner.Verdict) []*v1alpha1.ClusterServiceVersion {
	if v.Operator == nil {
		return nil
	}
	var out []*v1alpha1.ClusterServiceVersion
	if csv := v.Operator.CSV; csv.Status.Phase != v1alpha1.CSVPhaseSucceeded || csv.DeletionTimestamp != nil {
		out = append(out, csv)
	}
	offered := planOf(state, v.Operator.CSV.Name)
	if offered == nil {
		return out
	}
	needed := []string{v.Operator.CSV.Name}
	for _, item := range slices.Backward(offered.Items) {
		if !slices.ContainsFunc(item.RequiredBy, func(name string) bool { return slices.Contains(needed, name) }) || item.CSV == needed[0] {
			continue
		}
		needed = append(needed, item.CSV)
		if op := state.Operators.Find(item.CSV); op != nil && op.CSV.Name == item.CSV && !hasRun(op.CSV) {
			out = append(out, op.CSV)
		}
	}
	return out
}

// planOf returns the newest plan that installs the named CSV, or nil.
func planOf(state *planner.State, csv string) *planner.Offered {
	for _, offered := range slices.Backward(state.Plans) {
		if slices.Contains(offered.CSVs(), csv) {
			return offered
		}
	}
	return nil
}

func hasRun(csv *v1alpha1.ClusterServiceVersion) bool {
	return slices.ContainsFunc(csv.Status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool {
		return c.Phase == v1alpha1.CSVPhaseSucceeded
	})
}

func (c *Controller) trouble(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (*finding.Finding, error) {
	if explain.RollingOut(csv) {
		for _, declared := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
			cause, err := c.deploymentTrouble(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: declared.Name})
			if err != nil {
				return nil, err
			}
			if cause != nil {
				return finding.New(cause.Code, csv.Name, "does not run").Because(cause), nil
			}
		}
	}
	return explain.CSV(csv), nil
}

func (c *Controller) deploymentTrouble(ctx context.Context, key client.ObjectKey) (*finding.Finding, error) {
	var d appsv1.Deployment
	if err := c.Cached.Get(ctx, key, &d); err != nil || d.Status.UnavailableReplicas == 0 {
		return nil, client.IgnoreNotFound(err)
	}
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	if err != nil {
		return nil, err
	}
	var (
		sets appsv1.ReplicaSetList
		pods corev1.PodList
	)
	for _, list := range []client.ObjectList{&sets, &pods} {
		if err := c.Direct.List(ctx, list, client.InNamespace(key.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return nil, err
		}
	}
	return explain.Deployment(&d, sets.Items, pods.Items), nil
}
