package csv

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
)

// The functions here are pure: they change nothing but the status of s.csv.
// Phases that need no wait share one write, and each stays in its history.

// installTimeout is how long a CSV may be Installing before it counts as failed.
const installTimeout = 5 * time.Minute

func (s *surroundings) phase() v1alpha1.ClusterServiceVersionPhase { return s.csv.Status.Phase }

func (s *surroundings) set(phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, message string) {
	status := &s.csv.Status
	if status.Phase == v1alpha1.CSVPhaseNone {
		s.change(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown, "checking requirements")
	}
	if message = finding.StatusText(message); status.Phase != phase || status.Reason != reason {
		s.change(phase, reason, message)
	} else if status.Message != message {
		s.csv.SetPhase(phase, reason, message, &s.now)
	}
}

func (s *surroundings) change(phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, message string) {
	s.csv.SetPhase(phase, reason, message, &s.now)
	s.changes = append(s.changes, v1alpha1.ClusterServiceVersionCondition{Phase: phase, Reason: reason, Message: message})
}

func (s *surroundings) fail(reason v1alpha1.ConditionReason, problem *finding.Finding) {
	if problem.Object == s.csv.Name {
		problem.Object, problem.Message = "", "it "+problem.Message
	}
	s.set(v1alpha1.CSVPhaseFailed, reason, problem.Error())
}

// giveWay handles a CSV that another replaces, and reports whether it is one.
func (s *surroundings) giveWay() bool {
	successor := s.operator.CSV
	if successor.Name == s.csv.Name {
		// A rollback turns the chain around in two writes, between which its CSVs look like rivals.
		return slices.ContainsFunc(s.operators, func(other *installed.Operator) bool {
			ip := plan.Holding(s.plans, other.CSV.Name)
			return ip != nil && ip.Status.Phase != v1alpha1.InstallPlanPhaseFailed && plan.Replaces(ip, s.csv.Name, other.CSV.Name)
		})
	}
	if ip := plan.Holding(s.plans, successor.Name); ip != nil {
		// While the plan writes, this CSV's requirements are in flux. If the plan
		// fails, this CSV is still the one that runs.
		return ip.Status.Phase != v1alpha1.InstallPlanPhaseFailed
	}
	if s.gate(s.csv) != nil {
		return false
	}
	if s.phase() != v1alpha1.CSVPhaseDeleting {
		s.set(v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced, "being replaced by "+successor.Name)
	}
	// The oldest goes first, since a gap in the chain would revive those behind it.
	oldest := s.operator.Replaced[len(s.operator.Replaced)-1]
	if successor.Status.Phase == v1alpha1.CSVPhaseSucceeded && oldest.Name == s.csv.Name {
		s.set(v1alpha1.CSVPhaseDeleting, v1alpha1.CSVReasonReplaced, "replaced by "+successor.Name)
	}
	return true
}

// gate returns why a CSV holds its successor back. Once it has given way, it cannot.
func (s *surroundings) gate(old *v1alpha1.ClusterServiceVersion) *finding.Finding {
	i := slices.IndexFunc(s.conditions, func(c operatorsv2.OperatorCondition) bool { return c.Name == old.Name })
	if i < 0 || gaveWay(old) {
		return nil
	}
	return installed.Upgradeable(&s.conditions[i])
}

func gaveWay(old *v1alpha1.ClusterServiceVersion) bool {
	return old.DeletionTimestamp != nil || old.Status.Phase == v1alpha1.CSVPhaseReplacing || old.Status.Phase == v1alpha1.CSVPhaseDeleting
}

// awaitGroup covers the moment until the group shows its targets and the CSV's
// APIs. It says so only if that lasts.
func (s *surroundings) awaitGroup() time.Duration {
	if s.phase() != v1alpha1.CSVPhaseNone {
		return 0
	}
	if left := s.csv.CreationTimestamp.Add(retry).Sub(s.now.Time); left > 0 {
		return left
	}
	s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown, "waiting for "+s.group.Ref()+" to show its targets and APIs; the manager's log says why it does not")
	return 0
}

// awaitPlan keeps an operator from starting on half of its objects. It says so
// only if the plan is in trouble: as a rule this lasts milliseconds.
func (s *surroundings) awaitPlan(ip *v1alpha1.InstallPlan) {
	if ip.Status.Message != "" {
		s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown, "waiting for InstallPlan "+ip.Name+": "+ip.Status.Message)
	}
}

// admission returns why the CSV cannot run in this namespace, or nil.
func (s *surroundings) admission() *finding.Finding {
	if s.noGroup != nil {
		return s.noGroup
	}
	return cmp.Or(s.group.Admit(s.csv), check.Supported(s.csv), check.Name(s.csv), finding.Join(check.Webhooks(s.csv)), s.conflict())
}

// refusals has OLM's reason for each cause that is known before a write.
var refusals = map[finding.Code]v1alpha1.ConditionReason{
	finding.NoOperatorGroup:           v1alpha1.CSVReasonNoOperatorGroup,
	finding.TooManyOperatorGroups:     v1alpha1.CSVReasonTooManyOperatorGroups,
	finding.InvalidOperatorGroup:      v1alpha1.CSVReasonUnsupportedOperatorGroup,
	finding.ScopedGroupRequired:       v1alpha1.CSVReasonUnsupportedOperatorGroup,
	finding.NoTargetNamespaces:        v1alpha1.CSVReasonNoTargetNamespaces,
	finding.InvalidInstallModes:       v1alpha1.CSVReasonInvalidInstallModes,
	finding.UnsupportedInstallMode:    v1alpha1.CSVReasonUnsupportedOperatorGroup,
	finding.APIProvidedElsewhere:      v1alpha1.CSVReasonInterOperatorGroupOwnerConflict,
	finding.StaticProvidedAPIs:        v1alpha1.CSVReasonCannotModifyStaticOperatorGroupProvidedAPIs,
	finding.InvalidInstallStrategy:    v1alpha1.CSVReasonInvalidStrategy,
	finding.InvalidWebhookDescription: v1alpha1.CSVReasonInvalidWebhookDescription,
	finding.OwnerConflict:             v1alpha1.CSVReasonOwnerConflict,
}

func (s *surroundings) refuse(problem *finding.Finding) {
	s.fail(cmp.Or(refusals[problem.Code], v1alpha1.CSVReasonComponentFailedNoRetry), problem)
}

// conflict lets the older of two unrelated CSVs keep what both claim.
func (s *surroundings) conflict() *finding.Finding {
	for _, older := range s.operators[:slices.Index(s.operators, s.operator)] {
		if older.CSV.Status.Reason == v1alpha1.CSVReasonOwnerConflict {
			continue
		}
		if problem := check.Conflict(s.csv, older.CSV); problem != nil {
			return problem
		}
	}
	return nil
}

func (s *surroundings) awaitRequirements(unmet *finding.Finding) {
	if s.phase() == v1alpha1.CSVPhaseSucceeded {
		s.set(v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonRequirementsNotMet, unmet.Error())
	}
	s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, unmet.Error())
}

// awaitPredecessor reports whether the replaced CSV has yet to let go of its
// Deployments. It does so as soon as it sees this one, unless its gate is shut.
func (s *surroundings) awaitPredecessor() bool {
	if s.operator.CSV.Name != s.csv.Name || len(s.operator.Replaced) == 0 {
		return false
	}
	old := s.operator.Replaced[0]
	if held := s.gate(old); held != nil {
		s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonOperatorConditionNotUpgradeable, held.Error())
	}
	return !gaveWay(old)
}

// installFailed returns err only where trying again soon may help.
func (s *surroundings) installFailed(err error) (time.Duration, error) {
	reason := v1alpha1.CSVReasonComponentFailed
	switch problem, known := errors.AsType[*finding.Finding](err); {
	case known:
		s.refuse(problem)
		return retry, nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return 0, err
	case apply.Passing(err):
		if s.phase() == v1alpha1.CSVPhaseNone || s.phase() == v1alpha1.CSVPhasePending {
			s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown, err.Error())
		}
		return 0, err
	case apierrors.IsForbidden(err):
		reason = v1alpha1.CSVReasonComponentFailedNoRetry
	}
	s.fail(reason, finding.New(finding.OperatorFailed, "", "%v", err).WithRemedy("remove the cause, and the install goes on"))
	return retry, nil
}

// rollOut follows the Deployments, and returns when their time is up.
func (s *surroundings) rollOut(r rollout) time.Duration {
	status := &s.csv.Status
	if s.phase() == v1alpha1.CSVPhaseSucceeded && !r.written {
		if r.unhealthy != "" {
			s.set(v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonComponentUnhealthy, r.unhealthy)
		}
		return 0
	}
	stillFailed := status.Reason == v1alpha1.CSVReasonComponentUnhealthy || status.Reason == v1alpha1.CSVReasonInstallCheckFailed
	if stillFailed && r.unready != "" && !r.written {
		if r.stalled || s.timeLeft() <= 0 {
			s.set(v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInstallCheckFailed, r.unready)
			return 0
		}
		return s.timeLeft()
	}
	if r.written || s.phase() != v1alpha1.CSVPhaseInstalling {
		s.beginInstall(r)
	}
	left := s.timeLeft()
	switch {
	case r.unready == "":
		s.set(v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful, "all Deployments are available")
	case r.stalled || left <= 0:
		s.set(v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInstallCheckFailed, r.unready)
	default:
		s.set(v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonWaiting, r.unready)
		return left
	}
	return 0
}

func (s *surroundings) beginInstall(r rollout) {
	switch {
	case s.phase() == v1alpha1.CSVPhaseNone || s.phase() == v1alpha1.CSVPhasePending:
	case r.rotated:
		s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonNeedsCertRotation, "restarting with a new certificate")
	default:
		s.set(v1alpha1.CSVPhasePending, v1alpha1.CSVReasonNeedsReinstall, "installing again")
	}
	s.set(v1alpha1.CSVPhaseInstallReady, v1alpha1.CSVReasonRequirementsMet, "all requirements are met")
	s.set(v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonInstallSuccessful, "the Deployments are written")
}

// timeLeft counts from the start of the present phase.
func (s *surroundings) timeLeft() time.Duration {
	since := s.csv.CreationTimestamp
	if t := s.csv.Status.LastTransitionTime; t != nil {
		since = *t
	}
	return since.Add(installTimeout).Sub(s.now.Time)
}
