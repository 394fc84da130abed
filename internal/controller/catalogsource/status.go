package catalogsource

import (
	"fmt"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// maxReport bounds the list in one condition, to half of what the CRD allows.
const maxReport = 16 << 10

// status builds a CatalogSource's next status from its present one. It holds
// nothing that a restart would change: times move only with what they date,
// and a failure reads the same whether or not older content still serves.
type status struct {
	v1alpha1.CatalogSourceStatus
	generation int64
	now        metav1.Time
	// address is that of an address source.
	address string
}

func nextStatus(cs *v1alpha1.CatalogSource, o outcome, template *filled, now metav1.Time) v1alpha1.CatalogSourceStatus {
	s := &status{CatalogSourceStatus: *cs.Status.DeepCopy(), generation: cs.Generation, now: now}
	sourceType := originOf(cs).sourceType
	s.service(originOf(cs).address)
	s.polling(cs, o.polled)
	s.template(template)
	if sourceType != v1alpha1.SourceTypeConfigmap {
		s.ConfigMapResource = nil
	}
	var problems []catalog.Problem
	switch {
	case o.Loading():
		s.connection(davit.StateConnecting)
		s.set(davit.ConditionLoaded, metav1.ConditionUnknown, davit.ReasonLoading, "the content is being loaded")
	case o.Problem != nil:
		s.failed(sourceType, o.Problem)
	default:
		s.connection(davit.StateReady)
		s.set(davit.ConditionLoaded, metav1.ConditionTrue, davit.ReasonLoaded, count(o.Snapshot.Catalog))
		s.reference(o.configMap)
		problems = o.Snapshot.Catalog.Problems
	}
	s.list(davit.ConditionContentDropped, problems, false)
	s.list(davit.ConditionContentWarnings, problems, true)
	if f := ignored(cs); f != nil {
		s.set(davit.ConditionSpecIgnored, metav1.ConditionTrue, string(f.Code), f.Error())
	} else {
		s.remove(davit.ConditionSpecIgnored)
	}
	if o.refresh != "" {
		s.set(davit.ConditionRefreshed, metav1.ConditionTrue, davit.ConditionRefreshed, finding.StatusText(o.refresh))
	} else {
		s.remove(davit.ConditionRefreshed)
	}
	return s.CatalogSourceStatus
}

// describesSpec reports whether the status was written for the present spec.
func describesSpec(cs *v1alpha1.CatalogSource) bool {
	loaded := meta.FindStatusCondition(cs.Status.Conditions, davit.ConditionLoaded)
	return loaded != nil && loaded.ObservedGeneration == cs.Generation
}

func (s *status) failed(sourceType v1alpha1.SourceType, problem *finding.Finding) {
	s.Reason, s.Message = olmReason(sourceType, problem.Code), finding.StatusText(problem.Error())
	state, loaded := davit.StateFailure, metav1.ConditionFalse
	if problem.Code == finding.UploadIncomplete {
		state, loaded = davit.StateConnecting, metav1.ConditionUnknown
	}
	s.connection(state)
	s.set(davit.ConditionLoaded, loaded, string(problem.Code), s.Message)
}

func olmReason(sourceType v1alpha1.SourceType, code finding.Code) v1alpha1.ConditionReason {
	switch {
	case code == finding.SourceSpecInvalid || code == finding.SourceUnsupported:
		return v1alpha1.CatalogSourceSpecInvalidError
	case sourceType == v1alpha1.SourceTypeConfigmap || sourceType == davit.SourceTypeUpload:
		return v1alpha1.CatalogSourceConfigMapError
	}
	return v1alpha1.CatalogSourceRegistryServerError
}

// service drops the Service that OLM may have left, since none stands behind a source now.
func (s *status) service(address string) {
	was := s.RegistryServiceStatus
	if s.address, s.RegistryServiceStatus = address, nil; address == "" {
		return
	}
	s.RegistryServiceStatus = &v1alpha1.RegistryServiceStatus{Protocol: "grpc", CreatedAt: s.now}
	if was != nil && !was.CreatedAt.IsZero() {
		s.RegistryServiceStatus.CreatedAt = was.CreatedAt
	}
}

// polling resets the reason and message. A failed load overrides them later.
func (s *status) polling(cs *v1alpha1.CatalogSource, polled time.Time) {
	interval, fault := pollInterval(cs)
	if s.Reason, s.Message = "", ""; fault != nil {
		s.Reason, s.Message = v1alpha1.CatalogSourceIntervalInvalidError, finding.StatusText(fault.Error())
	}
	switch {
	case interval == 0:
		s.LatestImageRegistryPoll = nil
	case !polled.IsZero():
		s.LatestImageRegistryPoll = new(metav1.NewTime(polled.Truncate(time.Second)))
	}
}

func (s *status) connection(state string) {
	if was := s.GRPCConnectionState; was == nil || was.LastObservedState != state || was.Address != s.address {
		s.GRPCConnectionState = &v1alpha1.GRPCConnectionState{Address: s.address, LastObservedState: state, LastConnectTime: s.now}
	}
}

func (s *status) reference(cm *metav1.ObjectMeta) {
	if cm != nil && (s.ConfigMapResource == nil || !s.ConfigMapResource.IsAMatch(cm)) {
		s.ConfigMapResource = &v1alpha1.ConfigMapResourceReference{
			Namespace: cm.Namespace, Name: cm.Name, UID: cm.UID, ResourceVersion: cm.ResourceVersion, LastUpdateTime: s.now,
		}
	}
}

func (s *status) set(conditionType string, value metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&s.Conditions, metav1.Condition{
		Type: conditionType, Status: value, Reason: reason, Message: message, ObservedGeneration: s.generation, LastTransitionTime: s.now,
	})
}

func (s *status) remove(conditionTypes ...string) {
	for _, conditionType := range conditionTypes {
		meta.RemoveStatusCondition(&s.Conditions, conditionType)
	}
}

// list sets a condition to the problems that are warnings, or to the others.
// Its reason is the code of the first.
func (s *status) list(conditionType string, problems []catalog.Problem, warnings bool) {
	var (
		lines         []string
		code          finding.Code
		size, omitted int
	)
	for _, p := range problems {
		if p.Finding.Warning != warnings {
			continue
		}
		if len(lines) == 0 {
			code = p.Finding.Code
		}
		if omitted == 0 {
			line := problemLine(p)
			if size += len(line) + 1; size <= maxReport {
				lines = append(lines, line)
				continue
			}
		}
		omitted++
	}
	if len(lines) == 0 {
		s.remove(conditionType)
		return
	}
	if omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", omitted))
	}
	s.set(conditionType, metav1.ConditionTrue, string(code), strings.Join(lines, "\n"))
}

func problemLine(p catalog.Problem) string { return finding.StatusText(p.Finding.Error()) }

func count(c *catalog.Catalog) string {
	bundles := 0
	for _, pkg := range c.Packages {
		bundles += len(pkg.Bundles)
	}
	return counted(len(c.Packages), "package") + ", " + counted(bundles, "bundle")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
