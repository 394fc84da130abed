package copies

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/render"
)

type csv = v1alpha1.ClusterServiceVersion

// template is what all copies of one CSV have in common.
type template struct {
	// original shares memory with the cache.
	original            *csv
	labels, annotations map[string]string
	status              json.RawMessage
	specDigest          string
	statusDigest        string
	// intact is the fingerprint of a copy that needs nothing.
	intact fingerprint
}

func newTemplate(original *csv) *template {
	t := &template{original: original, labels: map[string]string{}, annotations: map[string]string{}, specDigest: digest(&original.Spec)}
	maps.Copy(t.labels, original.Labels)
	maps.DeleteFunc(t.labels, func(key, _ string) bool { return strings.HasPrefix(key, render.ComponentPrefix) })
	t.labels[v1alpha1.CopiedLabelKey], t.labels[render.LabelManaged] = original.Namespace, "true"

	maps.Copy(t.annotations, original.Annotations)
	for _, key := range []string{operatorsv1.OperatorGroupTargetsAnnotationKey, corev1.LastAppliedConfigAnnotation, annotationStamp} {
		delete(t.annotations, key)
	}
	t.annotations[operatorsv1.OperatorGroupNamespaceAnnotationKey] = original.Namespace

	status := original.Status
	status.Reason = v1alpha1.CSVReasonCopied
	status.Message = "a copy: the operator is installed in " + original.Namespace + " and serves this namespace"
	t.status, _ = json.Marshal(&status) // API types always encode.
	t.statusDigest = digest(&status)
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(t.status, &fields) // It was a struct.

	t.intact = fingerprint{
		origin: original.Namespace,
		body:   digest(t.labels, t.annotations, t.specDigest),
		status: statusPrint(t.statusDigest, len(fields)),
	}
	return t
}

// body returns the copy for a namespace, without its status. generation is the
// one that it will have once it is written.
func (t *template) body(namespace string, generation int64) *csv {
	c := &csv{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: t.original.Name, Labels: maps.Clone(t.labels), Annotations: maps.Clone(t.annotations)},
		Spec:       *t.original.Spec.DeepCopy(),
	}
	c.Annotations[annotationStamp] = stampPrefix(generation) + t.specDigest
	return c
}

// statusPatch is a JSON patch that replaces the status of one version of a copy.
func (t *template) statusPatch(resourceVersion string) []byte {
	return fmt.Appendf(nil, `[{"op":"replace","path":"/metadata/resourceVersion","value":%q},{"op":"add","path":"/status","value":%s}]`, resourceVersion, t.status)
}

func digest(values ...any) string {
	h := sha256.New()
	_ = json.NewEncoder(h).Encode(values) // API types always encode.
	return base64.RawURLEncoding.EncodeToString(h.Sum(nil)[:12])
}
