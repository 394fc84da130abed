package compose

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// Overrides is a partial CSV to lay over a merged one.
type Overrides struct {
	origin            string
	fields            map[string]any
	setsRelatedImages bool
	installModes      []v1alpha1.InstallMode
}

// ParseOverrides reads a partial CSV. It returns nil for an empty file. The error is a finding.
func ParseOverrides(origin string, data []byte) (*Overrides, error) {
	values, err := manifest.Values(data)
	if err != nil {
		return nil, invalid(origin, "%v", err)
	}
	if len(values) == 0 {
		return nil, nil
	}
	fields, isObject := values[0].(map[string]any)
	if !isObject || len(values) > 1 {
		return nil, invalid(origin, "is not one partial CSV")
	}
	var csv v1alpha1.ClusterServiceVersion
	unknown, err := decodeStrictly(encode(fields), &csv)
	switch {
	case err != nil:
		return nil, invalid(origin, "is not a partial CSV: %s", plainError(err))
	case len(unknown) > 0:
		return nil, invalid(origin, "a CSV has no %s", finding.List(unknown))
	case csv.Kind != "" && csv.Kind != v1alpha1.ClusterServiceVersionKind:
		return nil, invalid(origin, "is a %s, and not a partial CSV", csv.Kind)
	}
	return &Overrides{origin, fields, len(csv.Spec.RelatedImages) > 0, csv.Spec.InstallModes}, nil
}

func (op *Operator) override(o *Overrides, r *report) {
	csv := &v1alpha1.ClusterServiceVersion{}
	if _, err := decodeStrictly(encode(overlay(untyped(op.CSV), o.fields)), csv); err != nil {
		r.invalid(o.origin, "does not fit the merged CSV: %s", plainError(err))
		return
	}
	csv.TypeMeta = op.CSV.TypeMeta
	op.CSV = csv
}

// overlay merges maps by key, and lets any other value win that is not empty.
func overlay(under, over any) any {
	if isEmpty(over) {
		return under
	}
	lower, _ := under.(map[string]any)
	upper, isMap := over.(map[string]any)
	if lower == nil || !isMap {
		return over
	}
	for key, value := range upper {
		if !isEmpty(value) {
			lower[key] = overlay(lower[key], value)
		}
	}
	return lower
}

func isEmpty(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		for _, inner := range v {
			if !isEmpty(inner) {
				return false
			}
		}
		return true
	case []any:
		return len(v) == 0
	}
	return value == nil || value == "" || value == false || value == 0 || value == int64(0)
}
