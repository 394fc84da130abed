package addon

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/diff"
)

// Action says what an object needs. live is nil if there is none, and last is what the status has of it.
func (o *Object) Action(live *unstructured.Unstructured, last davit.AddonObject, fieldManager string) catalogs.AddonAction {
	switch {
	case live == nil && (o.Mode == davit.WriteUpdateOnly || last.Ran == o.Hash):
		return catalogs.AddonKeep
	case live == nil:
		return catalogs.AddonCreate
	case o.Mode == davit.WriteCreateOnly:
		return catalogs.AddonKeep
	case o.Mode == davit.WriteRecreate && !o.WrittenTo(live) && last.Ran == o.Hash:
		return catalogs.AddonKeep // It would be deleted, and not come back.
	case o.Mode == davit.WriteRecreate && !o.WrittenTo(live):
		return catalogs.AddonRecreate
	case !o.WrittenTo(live) || Owner(live) != Owner(o) || Fields(live, fieldManager) != last.Fields:
		return catalogs.AddonUpdate
	}
	return catalogs.AddonKeep
}

// WrittenTo reports whether live was last written from this very manifest.
func (o *Object) WrittenTo(live metav1.Object) bool {
	return live.GetAnnotations()[davit.AnnotationManifestHash] == o.Hash
}

// Owner returns the Addon that an object's label names. That alone is no authority.
func Owner(live metav1.Object) string { return live.GetLabels()[davit.LabelAddon] }

// Fields identifies which fields of live a manager owns. Whoever changes or
// removes one takes it from that manager, so this shows an edit with no dry run
// and no knowledge of defaults.
func Fields(live metav1.Object, fieldManager string) string {
	var owned []string
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == fieldManager && entry.Subresource == "" && entry.FieldsV1 != nil {
			owned = append(owned, string(entry.Operation)+string(entry.FieldsV1.GetRawBytes()))
		}
	}
	slices.Sort(owned)
	return hash([]byte(strings.Join(owned, "\n")), 8)
}

// Changes returns how writing the object would change live. previous, which
// may be nil, is what was written last. The values of a Secret are hidden.
func (o *Object) Changes(live *unstructured.Unstructured, previous *Object) []diff.Field {
	return o.compare(live.Object, previous.Bare(), o.Bare())
}

// Replacement is Changes for an object that is written whole, so that what
// others set goes too. result is that of its dry run. Without one, defaults
// cannot be told from the rest, and all that the manifest lacks counts as removed.
func (o *Object) Replacement(live, result *unstructured.Unstructured, previous *Object) []diff.Field {
	present := authored(live)
	before := maps.Clone(present)
	if result != nil {
		return o.compare(present, before, authored(result))
	}
	before["metadata"] = previous.Bare()["metadata"] // That of others stays.
	return o.compare(present, before, o.Bare())
}

// authored returns a live object without what the API server, davit and kubectl
// note in it. kubectl's note repeats the values of a Secret.
func authored(live *unstructured.Unstructured) map[string]any {
	fields := (&Object{Unstructured: live}).Bare()
	dropLive(fields)
	unstructured.RemoveNestedField(fields, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return fields
}

func (o *Object) compare(present, before, wanted map[string]any) []diff.Field {
	if o.Key().GroupKind == SecretKind {
		present = maps.Clone(present)
		hide(present, before, wanted)
	}
	return diff.Fields(present, before, wanted)
}

// hide replaces the data of three Secrets with what shows only whether it differs from that of the first.
func hide(present, before, wanted map[string]any) {
	original, _ := present["data"].(map[string]any)
	for _, secret := range []map[string]any{present, before, wanted} {
		if secret == nil {
			continue
		}
		data, _ := secret["data"].(map[string]any)
		hidden := map[string]any{}
		for key, value := range data {
			if hidden[key] = "(hidden)"; original[key] != nil && !reflect.DeepEqual(original[key], value) {
				hidden[key] = "(hidden, changed)"
			}
		}
		secret["data"] = hidden
		for field := range secret {
			// Any other is a malformed or mistyped stringData, for all that is known.
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "type", "immutable", "data"}, field) {
				delete(secret, field)
			}
		}
	}
}

// Kept says why an object that has left its add-on stays, or returns "". annotations are the live object's.
func Kept(entry davit.AddonObject, annotations map[string]string, policy davit.PrunePolicy, managerNamespace string) string {
	rule := entry.Prune
	switch marked := davit.PruneRule(annotations[davit.AnnotationPrune]); marked {
	case "":
	case davit.PruneAlways:
		rule = marked
	default:
		rule = davit.PruneNever // Whoever mistyped it did not mean "always".
	}
	vital := []string{managerNamespace, metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}
	switch {
	case Listed(entry).GroupKind == NamespaceKind && slices.Contains(vital, entry.Name):
		return "the cluster or davit needs it"
	case policy == davit.PruneNone:
		return "spec.prune is None"
	case rule == davit.PruneNever:
		return "it is update-only, or has " + davit.AnnotationPrune + ": never"
	case rule == davit.PruneIfAsked && policy != davit.PruneAll:
		return "it may hold data; to have it deleted, annotate it with " + davit.AnnotationPrune + "=always"
	}
	return ""
}
