package copies

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
)

// A copy's metadata shows what the rest of it holds, at the cost of no extra
// write. Where it does not, the copy is read and compared.
const (
	// annotationStamp reads "1/GENERATION/DIGEST": in format 1, the spec of that
	// generation has that digest. Any edit to the spec moves the generation on.
	annotationStamp = davit.Prefix + "copied-spec"
	// statusManager is followed by the digest of the status that it writes. A
	// write to the status can set no annotation, but does record its field manager.
	statusManager = apply.FieldManager + "-copy-"
)

// fingerprint is what metadata tells of a copy. A part that it cannot tell is empty.
type fingerprint struct {
	// origin is the namespace of the original.
	origin string
	// body covers labels, annotations and spec.
	body   string
	status string
}

func stampPrefix(generation int64) string { return "1/" + strconv.FormatInt(generation, 10) + "/" }

// statusPrint counts the fields, because whoever only removes one is not recorded as a manager.
func statusPrint(digest string, fields int) string { return digest + "." + strconv.Itoa(fields) }

func fingerprintOf(m *metav1.ObjectMeta) fingerprint {
	f := fingerprint{origin: m.Labels[v1alpha1.CopiedLabelKey], status: writtenStatus(m.ManagedFields)}
	if spec, current := strings.CutPrefix(m.Annotations[annotationStamp], stampPrefix(m.Generation)); current && len(m.Finalizers)+len(m.OwnerReferences) == 0 {
		annotations := maps.Clone(m.Annotations)
		delete(annotations, annotationStamp)
		f.body = digest(m.Labels, annotations, spec)
	}
	return f
}

// writtenStatus is empty if anyone else has changed the status, or if two writes
// within a second hide which came last.
func writtenStatus(entries []metav1.ManagedFieldsEntry) string {
	var (
		last     string
		lastTime time.Time
		fields   = map[string]json.RawMessage{}
	)
	for _, entry := range entries {
		if entry.Subresource != "status" {
			continue
		}
		written, ours := strings.CutPrefix(entry.Manager, statusManager)
		var set struct {
			Status map[string]json.RawMessage `json:"f:status"`
		}
		if !ours || entry.Time == nil || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &set) != nil {
			return ""
		}
		maps.Copy(fields, set.Status)
		switch entry.Time.Compare(lastTime) {
		case 0:
			last = ""
		case 1:
			last, lastTime = written, entry.Time.Time
		}
	}
	if last == "" {
		return ""
	}
	delete(fields, ".")
	return statusPrint(last, len(fields))
}

// slim is the cache's transform. Annotations can be most of a CSV, so it keeps
// only identity and fingerprint. The latter rides in GenerateName, which costs no
// map, and in which the API server allows no slash.
func slim(object any) (any, error) {
	m, is := object.(*metav1.PartialObjectMetadata)
	if !is || strings.Contains(m.GenerateName, "/") {
		return object, nil
	}
	f := fingerprintOf(&m.ObjectMeta)
	m.ObjectMeta = metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		DeletionTimestamp: m.DeletionTimestamp, Finalizers: m.Finalizers,
		GenerateName: f.origin + "/" + f.body + "/" + f.status,
	}
	return m, nil
}

// cachedFingerprint reads what slim kept.
func cachedFingerprint(m *metav1.ObjectMeta) (f fingerprint) {
	f.origin, f.body, _ = strings.Cut(m.GenerateName, "/")
	f.body, f.status, _ = strings.Cut(f.body, "/")
	return f
}
