package addon

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
)

// keptRevisions is the length of a history.
const keptRevisions = 10

// Revision returns nil for a number that the history lacks.
func Revision(s *davit.AddonStatus, number int64) *davit.AddonRevision {
	if i := slices.IndexFunc(s.History, func(r davit.AddonRevision) bool { return r.Number == number }); i >= 0 {
		return &s.History[i]
	}
	return nil
}

// Request makes the content of a spec the requested revision, which is a new one unless it is the last.
func Request(s *davit.AddonStatus, spec davit.AddonSpec, digest string, now metav1.Time) {
	next := davit.AddonRevision{Number: 1, Digest: digest, Source: spec.Source, Namespace: spec.Namespace, Time: now}
	if n := len(s.History); n > 0 {
		last := &s.History[n-1]
		if last.Digest == digest && last.Namespace == spec.Namespace {
			s.RequestedRevision, last.Source = last.Number, spec.Source
			return
		}
		next.Number = last.Number + 1
	}
	s.RequestedRevision, s.History = next.Number, append(s.History, next)
	if len(s.History) > keptRevisions {
		oldest := slices.IndexFunc(s.History, func(r davit.AddonRevision) bool {
			return r.Number != s.AppliedRevision && r.Number != s.CompletedRevision
		})
		s.History = slices.Delete(s.History, oldest, oldest+1)
	}
}

// Pinned returns the digest of a spec's manifests, as far as it is known without reading its source.
func Pinned(spec davit.AddonSpec, s *davit.AddonStatus) string {
	if spec.Digest == "" && PinsItself(spec.Source) {
		for _, r := range slices.Backward(s.History) {
			if r.Source == spec.Source {
				return r.Digest
			}
		}
	}
	return spec.Digest
}

// PinsItself reports whether a source can never hold other manifests.
func PinsItself(source davit.AddonSource) bool {
	return strings.Contains(source.Image.Reference, "@sha256:")
}

// Previous returns the last completed revision that is not what the Addon asks for now, or nil.
func Previous(a *davit.Addon) *davit.AddonRevision {
	digest := Pinned(a.Spec, &a.Status)
	for i, r := range slices.Backward(a.Status.History) {
		if r.Completed && (r.Digest != digest || r.Namespace != a.Spec.Namespace) {
			return &a.Status.History[i]
		}
	}
	return nil
}
