package operator

import (
	"cmp"
	"encoding/json"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Anyone can label objects. These keep an Operator within etcd's 1.5 MiB.
const (
	maxRefs           = 2000
	maxConditionBytes = 256 << 10
)

// statusOf lists the components that have the label key.
func statusOf(key string, components []component) operatorsv1.OperatorStatus {
	slices.SortFunc(components, func(a, b component) int {
		// No two of the kinds have the same name, so their API versions never decide.
		return cmp.Or(cmp.Compare(a.gvk.Kind, b.gvk.Kind), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	out := &operatorsv1.Components{LabelSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: metav1.LabelSelectorOpExists}},
	}}
	room := maxConditionBytes
	for _, c := range components[:min(len(components), maxRefs)] {
		ref := operatorsv1.RichReference{ObjectReference: &corev1.ObjectReference{
			APIVersion: c.gvk.GroupVersion().String(), Kind: c.gvk.Kind, Namespace: c.GetNamespace(), Name: c.GetName(),
		}}
		// Each kind has a Go type of its own for conditions, and all have the same JSON.
		if data, err := conditionsJSON(c.Object); err == nil && len(data) <= room && json.Unmarshal(data, &ref.Conditions) == nil {
			room -= len(data)
		}
		out.Refs = append(out.Refs, ref)
	}
	return operatorsv1.OperatorStatus{Components: out}
}

func conditionsJSON(object client.Object) ([]byte, error) {
	switch o := object.(type) {
	case *v1alpha1.ClusterServiceVersion:
		return json.Marshal(phaseOf(&o.Status))
	case *v1alpha1.Subscription:
		return json.Marshal(o.Status.Conditions)
	case *v1alpha1.InstallPlan:
		return json.Marshal(o.Status.Conditions)
	case *operatorsv2.OperatorCondition:
		return json.Marshal(o.Status.Conditions)
	case *appsv1.Deployment:
		return json.Marshal(o.Status.Conditions)
	case *corev1.Service:
		return json.Marshal(o.Status.Conditions)
	case *corev1.Namespace:
		return json.Marshal(o.Status.Conditions)
	case *apiregistrationv1.APIService:
		return json.Marshal(o.Status.Conditions)
	case *apiextensionsv1.CustomResourceDefinition:
		return json.Marshal(o.Status.Conditions)
	}
	return json.Marshal(nil)
}

// phaseOf stands in for a CSV's own conditions, which are a history.
func phaseOf(status *v1alpha1.ClusterServiceVersionStatus) []operatorsv1.Condition {
	if status.Phase == v1alpha1.CSVPhaseNone {
		return nil
	}
	return []operatorsv1.Condition{{
		Type: operatorsv1.ConditionType(status.Phase), Status: corev1.ConditionTrue, Reason: string(status.Reason), Message: status.Message,
		LastUpdateTime: status.LastUpdateTime, LastTransitionTime: status.LastTransitionTime,
	}}
}
