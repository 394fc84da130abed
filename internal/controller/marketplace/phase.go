package marketplace

import (
	"fmt"
	"strings"
	"time"

	api "github.com/davit/davit/api/marketplace"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
)

// The phases whose messages are fixed. Scripts match them.
var (
	validating  = api.Phase{Name: api.PhaseValidating, Message: "Scheduled for validation"}
	configuring = api.Phase{Name: api.PhaseConfiguring, Message: "Scheduled for configuration"}
	succeeded   = api.Phase{Name: api.PhaseSucceeded, Message: "The object has been successfully reconciled"}
	purging     = api.Phase{Name: api.PhasePurging, Message: "Scheduled for purging"}
	purged      = api.Phase{Message: "Out of sync, scheduled for phased reconciliation"}
	misplaced   = api.Phase{Name: api.PhaseFailed, Message: "Will only reconcile resources in the operator's namespace"}
)

// prelude returns the next of the phases that come before any work, if one is left.
func prelude(k kind, now api.Phase) (api.Phase, bool) {
	switch {
	case now.Name == api.PhasePurging:
		return purged, true
	case now.Name != "":
		return now, false
	case k.GroupVersionKind == api.OperatorSourceKind:
		return validating, true
	}
	return configuring, true
}

// judge returns the phase after a load for w has ended.
func judge(w wish, state source.State) api.Phase {
	var message string
	problem := state.Problem
	switch {
	case problem == nil && state.Snapshot.Incomplete == nil:
		return succeeded
	case problem == nil:
		return api.Phase{Name: api.PhaseConfiguring, Message: "Only some repositories are served: " + state.Snapshot.Incomplete.Error()}
	case problem.Code == finding.AppRegistryEmpty && state.Snapshot == nil:
		return api.Phase{Name: api.PhaseFailed, Message: "The OperatorSource endpoint returned an empty manifest list"}
	case problem.Code == finding.RepositoryMissing:
		message = stillResolving(w, problem)
	default:
		message = problem.Error()
	}
	if state.Snapshot != nil {
		message += ". What was read last is still served"
	}
	return api.Phase{Name: api.PhaseConfiguring, Message: message}
}

// stillResolving names the repositories that exist only here. The CatalogSource's status is a tenant's to read.
func stillResolving(w wish, problem *finding.Finding) string {
	var missing []string
	for _, cause := range problem.Causes {
		missing = append(missing, cause.Object)
	}
	offered := strings.FieldsFunc(w.source.Status.Packages, func(r rune) bool { return r == ',' })
	return fmt.Sprintf("Still resolving package(s) - %s. Please make sure these are valid packages within the %s OperatorSource. It has: %s",
		strings.Join(missing, ","), w.source.Name, finding.List(finding.Nearest(missing[0], offered)))
}

func enter(current *api.CurrentPhase, next api.Phase, now time.Time) {
	if next.Message = finding.StatusText(next.Message); next == current.Phase {
		return
	}
	current.LastUpdateTime = now.UTC().Format(time.RFC3339)
	if next.Name != current.Phase.Name {
		current.LastTransitionTime = current.LastUpdateTime
	}
	current.Phase = next
}
