package apply

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/davit/davit/internal/finding"
)

// ownership returns the fields of live that davit has written, and those that others have.
func ownership(live metav1.Object) (own, foreign *fieldpath.Set) {
	own, foreign = fieldpath.NewSet(), fieldpath.NewSet()
	for _, entry := range live.GetManagedFields() {
		fields := fieldpath.NewSet()
		switch {
		case entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil:
		case entry.Manager == FieldManager:
			own = own.Union(fields)
		default:
			foreign = foreign.Union(fields)
		}
	}
	return own, foreign
}

// ForeignMetadata returns the labels and annotations of live, but for those that only davit has set.
func ForeignMetadata(live metav1.Object) (labels, annotations map[string]string) {
	own, foreign := ownership(live)
	own = own.Difference(foreign)
	without := func(field string, values map[string]string) map[string]string {
		values = maps.Clone(values)
		maps.DeleteFunc(values, func(key, _ string) bool { return own.Has(fieldpath.MakePathOrDie("metadata", field, key)) })
		return values
	}
	return without("labels", live.GetLabels()), without("annotations", live.GetAnnotations())
}

// spare refuses to replace live by object if that drops or resets a field which
// others own and object does not set. reason is why it is not applied instead.
func (w Writer) spare(ctx context.Context, object client.Object, live metav1.Object, reason error) error {
	result := object.DeepCopyObject().(client.Object)
	if err := w.clientFor(object).Update(ctx, result, client.DryRunAll, client.FieldOwner(FieldManager)); err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	_, before := ownership(live)
	_, after := ownership(result)
	var lost []string
	for path := range before.Difference(after).Leaves().All() {
		if !has(fields, path) {
			lost = append(lost, strings.TrimPrefix(path.String(), "."))
		}
	}
	if len(lost) == 0 {
		return nil
	}
	slices.Sort(lost)
	return apierrors.NewBadRequest(fmt.Sprintf("it cannot be merged (%v), and to replace it would lose what others set: %s", reason, finding.List(lost)))
}

// has reports whether a decoded manifest has a value at path.
func has(node any, path fieldpath.Path) bool {
	if len(path) == 0 {
		return node != nil
	}
	step := path[0]
	if step.FieldName != nil {
		fields, _ := node.(map[string]any)
		return has(fields[*step.FieldName], path[1:])
	}
	items, _ := node.([]any)
	return slices.ContainsFunc(items, func(item any) bool { return selects(step, item) && has(item, path[1:]) })
}

// selects reports whether a step into a list means item. A key that item leaves out has its default.
func selects(step fieldpath.PathElement, item any) bool {
	if step.Value != nil {
		return value.Equals(*step.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
		return fields[key.Name] != nil && !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}
