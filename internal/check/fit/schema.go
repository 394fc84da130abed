package fit

import (
	"context"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/crdschema"
	"github.com/davit/davit/internal/finding"
)

// AgainstSchema stands in for the dry run of a custom resource whose CRD is part of the batch.
func AgainstSchema(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, object *unstructured.Unstructured) Verdict {
	unusable := Verdict{Skipped: "the schema of the CRD " + crd.Name + " cannot be applied in its place"}
	schema := crdschema.Of(crdschema.Version(crd, object.GroupVersionKind().Version))
	if schema == nil {
		return unusable
	}
	validator, err := crdschema.NewValidator(nil, schema)
	if err != nil {
		return unusable
	}
	switch faults, err := validator.Faults(ctx, object.DeepCopy().Object); {
	case len(faults) > 0:
		return Verdict{Refused: finding.List(faults)}
	case err != nil:
		return unusable
	}
	return Verdict{}
}
