package render

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"math/big"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The labels, annotations and finalizer that OLM's users and tools read.
const (
	LabelManaged         = "olm.managed"
	LabelOwner           = "olm.owner"
	LabelOwnerNamespace  = "olm.owner.namespace"
	LabelOwnerKind       = "olm.owner.kind"
	LabelDeploymentHash  = "olm.deployment-spec-hash"
	LabelPermissionsHash = "olm.permissions.hash"
	// ComponentPrefix starts the labels that tie objects to an Operator.
	ComponentPrefix = "operators.coreos.com/"

	AnnotationProperties  = "operatorframework.io/properties"
	AnnotationGeneratedBy = "olm.generated-by"
	alongsidePrefix       = "operatorframework.io/installed-alongside-"

	CleanupFinalizer = "operators.coreos.com/csv-cleanup"
)

// OwnerLabels tie an object to csv where an owner reference cannot.
func OwnerLabels(csv metav1.Object) map[string]string {
	return map[string]string{
		LabelOwner:          csv.GetName(),
		LabelOwnerNamespace: csv.GetNamespace(),
		LabelOwnerKind:      v1alpha1.ClusterServiceVersionKind,
	}
}

// ComponentLabel is the key that marks the parts of a package's install.
func ComponentLabel(pkg, namespace string) string { return OperatorLabel(pkg + "." + namespace) }

// OperatorLabel is the key that marks the components of the named Operator.
func OperatorLabel(name string) string { return ComponentPrefix + cutLabel(name) }

// ComponentLabels returns those that object has.
func ComponentLabels(object metav1.Object) map[string]string {
	labels := merged(object.GetLabels())
	maps.DeleteFunc(labels, func(key, _ string) bool { return !strings.HasPrefix(key, ComponentPrefix) })
	return labels
}

// labelled names an object that is written for csv.
func labelled(csv metav1.Object, name string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name}
	addLabels(&meta, OwnerLabels(csv), ComponentLabels(csv))
	return meta
}

func ownedBy(csv metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{OwnerReference(v1alpha1.ClusterServiceVersionKind, csv.GetName(), csv.GetUID())}
}

// LabelledOwner returns the CSV that the owner labels of object name.
func LabelledOwner(object metav1.Object) (types.NamespacedName, bool) {
	labels := object.GetLabels()
	owner := types.NamespacedName{Namespace: labels[LabelOwnerNamespace], Name: labels[LabelOwner]}
	return owner, labels[LabelOwnerKind] == v1alpha1.ClusterServiceVersionKind && owner.Name != ""
}

// Origin is LabelledOwner, but gives the original where the labels name a copy.
func Origin(object metav1.Object) (types.NamespacedName, bool) {
	owner, labelled := LabelledOwner(object)
	owner.Namespace = cmp.Or(object.GetLabels()[v1alpha1.CopiedLabelKey], owner.Namespace)
	return owner, labelled
}

// OwnerReference refers to an operators.coreos.com/v1alpha1 object without
// claiming control, since several may share what they own.
func OwnerReference(kind, name string, uid types.UID) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion:         v1alpha1.SchemeGroupVersion.String(),
		Kind:               kind,
		Name:               name,
		UID:                uid,
		Controller:         new(false),
		BlockOwnerDeletion: new(false),
	}
}

// AlongsideAnnotation marks a CRD as installed with a CSV.
func AlongsideAnnotation(csv types.NamespacedName) (key, value string) {
	h := fnv.New64a()
	h.Write([]byte(csv.String()))
	return fmt.Sprintf("%s%x", alongsidePrefix, h.Sum64()), csv.String()
}

// Alongside returns the CSVs that a CRD is marked as installed with, by annotation key.
func Alongside(crd metav1.Object) map[string]types.NamespacedName {
	out := map[string]types.NamespacedName{}
	for key, value := range crd.GetAnnotations() {
		if namespace, name, ok := strings.Cut(value, "/"); ok && strings.HasPrefix(key, alongsidePrefix) {
			out[key] = types.NamespacedName{Namespace: namespace, Name: name}
		}
	}
	return out
}

// hash digests API types into at most 38 letters and digits, fit for a label
// value or the name of a role.
func hash(values ...any) string {
	data, _ := json.Marshal(values) // API types always encode.
	sum := sha256.Sum224(data)
	return new(big.Int).SetBytes(sum[:]).Text(62)
}

// merged returns a new map in which later layers win.
func merged(layers ...map[string]string) map[string]string {
	out := map[string]string{}
	for _, layer := range layers {
		maps.Copy(out, layer)
	}
	return out
}

func addLabels(object metav1.Object, labels ...map[string]string) {
	object.SetLabels(merged(object.GetLabels(), merged(labels...), map[string]string{LabelManaged: "true"}))
}
