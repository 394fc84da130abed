package render

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
)

// Inline renders a step of a hand-written plan, and adds it to op, whose CSV
// has only a name and a namespace. Such a step holds what a bundle may, or a
// CSV or a Subscription, and brings no other object with it.
func (op *Operator) Inline(m bundle.Manifest) (Object, *finding.Finding) {
	var resource Resource
	switch m.GVK {
	case v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind):
		resource = &v1alpha1.ClusterServiceVersion{}
	case v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.SubscriptionKind):
		resource = &v1alpha1.Subscription{}
	default:
		if f := op.tryManifest(m); f != nil {
			return Object{}, f
		}
		if m.GVK.Kind == crdKind {
			return Object{Resource: op.CRDs[len(op.CRDs)-1]}, nil
		}
		return op.Objects[len(op.Objects)-1], nil
	}
	if err := json.Unmarshal(m.JSON, resource); err != nil {
		return Object{}, finding.New(finding.InvalidManifest, op.CSV.Name, "ships %s %s, which is malformed: %v", m.GVK.Kind, m.Name, err)
	}
	resource.GetObjectKind().SetGroupVersionKind(m.GVK)
	place(resource, op.CSV.Namespace)
	delete(resource.GetLabels(), v1alpha1.CopiedLabelKey)
	return Object{Resource: resource}, nil
}
