package bundle

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/operator-framework/api/pkg/lib/version"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
)

// DecodeCSV reads a ClusterServiceVersion by itself, as leniently as in a bundle.
func DecodeCSV(origin string, doc json.RawMessage) (*v1alpha1.ClusterServiceVersion, error) {
	objects, err := parseObjects(file{origin, doc})
	if err != nil {
		return nil, err
	}
	if len(objects) != 1 || objects[0].GVK != csvKind {
		return nil, finding.New(finding.BundleManifestInvalid, origin, "is not one ClusterServiceVersion")
	}
	return decodeCSV(objects[0])
}

// decodeCSV drops unknown fields and matches keys in any case, as OLM does.
func decodeCSV(m Manifest) (*v1alpha1.ClusterServiceVersion, error) {
	csv := &v1alpha1.ClusterServiceVersion{}
	err := json.Unmarshal(m.JSON, csv)
	if err == nil {
		return csv, nil
	}
	// The version's own decoder does not say which field it failed on.
	if saved := savedSpec(m).Version; saved != nil && new(version.OperatorVersion).UnmarshalJSON(saved) != nil {
		return nil, finding.New(finding.BundleManifestInvalid, m.File, "spec.version %.100s is not a semantic version", saved).
			WithRemedy("write it as MAJOR.MINOR.PATCH")
	}
	return nil, finding.New(finding.BundleManifestInvalid, m.File, "is not a valid ClusterServiceVersion: %s", explain(err))
}

// rawSpec has the fields of a CSV's spec whose saved form the typed CSV loses.
type rawSpec struct {
	Version json.RawMessage `json:"version"`
	// Both of these belong in the annotations.
	SkipRange    json.RawMessage `json:"skipRange"`
	OLMSkipRange json.RawMessage `json:"olm.skipRange"`
}

func savedSpec(m Manifest) rawSpec {
	var csv struct {
		Spec rawSpec `json:"spec"`
	}
	_ = json.Unmarshal(m.JSON, &csv) // A spec that is no object has neither field.
	return csv.Spec
}

// csvAsText repairs the labels and annotations of a CSV's Deployments.
func csvAsText(csv any) {
	deployments, _ := field(csv, "spec", "install", "spec", "deployments").([]any)
	for _, deployment := range deployments {
		valuesAsText(field(deployment, "label"))
		valuesAsText(field(deployment, "spec", "selector", "matchLabels"))
		metadataAsText(field(deployment, "spec", "template"))
	}
}

// explain words a JSON decoding error without Go's types.
func explain(err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err.Error()
	case mismatch.Field == "":
		return "unexpected " + mismatch.Value
	}
	return fmt.Sprintf("unexpected %s in %s", mismatch.Value, mismatch.Field)
}
