package addon

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	davit "github.com/davit/davit/api/v1alpha1"
)

// Health is kstatus's verdict on a live object, with the reason for any but
// ObjectReady. It asks more of two kinds: a Job must have completed, and an
// APIService be available.
func Health(live *unstructured.Unstructured) (davit.ObjectState, string) {
	result, err := status.Compute(live)
	if err != nil {
		return davit.ObjectProgressing, "its status is not in the usual form" // The error may quote it.
	}
	kind := KeyOf(live).GroupKind
	switch {
	case result.Status == status.FailedStatus:
		return davit.ObjectFailed, cmp.Or(result.Message, "its status says so")
	case result.Status != status.CurrentStatus:
		return davit.ObjectProgressing, cmp.Or(result.Message, "it is not ready yet")
	case kind == JobKind && condition(live, "Complete").Status != corev1.ConditionTrue:
		return davit.ObjectProgressing, "it has not completed yet"
	case kind == APIServiceKind && condition(live, "Available").Status != corev1.ConditionTrue:
		return davit.ObjectProgressing, "it is not available: " + cmp.Or(condition(live, "Available").Message, "it has not been called yet")
	}
	return davit.ObjectReady, ""
}

func condition(live *unstructured.Unstructured, name string) status.BasicCondition {
	if object, err := status.GetObjectWithConditions(live.Object); err == nil {
		for _, c := range object.Status.Conditions {
			if c.Type == name {
				return c
			}
		}
	}
	return status.BasicCondition{}
}
