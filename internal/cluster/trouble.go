package cluster

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// Trouble returns why csv does not run, or nil if it does or merely needs time.
// Pods are too many to cache, so it reads them only where some are unavailable.
func (i *Inspector) Trouble(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (*finding.Finding, error) {
	if explain.RollingOut(csv) {
		for _, declared := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
			cause, err := i.deploymentTrouble(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: declared.Name})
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

func (i *Inspector) deploymentTrouble(ctx context.Context, key client.ObjectKey) (*finding.Finding, error) {
	var d appsv1.Deployment
	if err := i.Cached.Get(ctx, key, &d); err != nil || d.Status.UnavailableReplicas == 0 {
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
		if err := i.Direct.List(ctx, list, client.InNamespace(key.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return nil, err
		}
	}
	return explain.Deployment(&d, sets.Items, pods.Items), nil
}
