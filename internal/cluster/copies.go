package cluster

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Originals selects the CSVs that are not labelled as copies.
func Originals() labels.Selector { return byCopiedLabel(selection.DoesNotExist) }

// Copies selects the rest.
func Copies() labels.Selector { return byCopiedLabel(selection.Exists) }

func byCopiedLabel(operator selection.Operator) labels.Selector {
	requirement, _ := labels.NewRequirement(v1alpha1.CopiedLabelKey, operator, nil) // The key is a constant.
	return labels.NewSelector().Add(*requirement)
}
