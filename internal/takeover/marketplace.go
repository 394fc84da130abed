package takeover

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ownFieldManager is the name under which davit's manager writes.
const ownFieldManager = "davit"

// Tended reports whether davit's manager has written an object. The marketplace
// operator uses the same finalizers, and its objects are not davit's to release.
func Tended(o metav1.Object) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == ownFieldManager })
}
