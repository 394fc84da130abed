package subscription

import (
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
)

// health returns the CSV that keeps a Subscription from being ready, if there
// is one, and why it does not run, if that is known.
func health(state *planner.State, v *planner.Verdict) (*v1alpha1.ClusterServiceVersion, *finding.Finding) {
	csvs := notRunning(state, v)
	for _, csv := range csvs {
		switch trouble := state.Trouble[csv.Name]; {
		case trouble == nil:
		case csv == v.Operator.CSV:
			return csv, withWayBack(trouble, v)
		default:
			return csv, finding.New(trouble.Code, v.Operator.CSV.Name, "waits for a dependency").Because(trouble)
		}
	}
	if len(csvs) == 0 {
		return nil, nil
	}
	return csvs[0], nil
}

// notRunning returns the Subscription's CSV unless it has succeeded, and the
// dependencies that came with it until they first do. Later on they answer for
// themselves, on their own Subscriptions.
func notRunning(state *planner.State, v *planner.Verdict) []*v1alpha1.ClusterServiceVersion {
	if v.Operator == nil {
		return nil
	}
	var out []*v1alpha1.ClusterServiceVersion
	if csv := v.Operator.CSV; csv.Status.Phase != v1alpha1.CSVPhaseSucceeded || csv.DeletionTimestamp != nil {
		out = append(out, csv)
	}
	offered := planOf(state, v.Operator.CSV.Name)
	if offered == nil {
		return out
	}
	needed := []string{v.Operator.CSV.Name}
	for _, item := range slices.Backward(offered.Items) {
		if !slices.ContainsFunc(item.RequiredBy, func(name string) bool { return slices.Contains(needed, name) }) || item.CSV == needed[0] {
			continue
		}
		needed = append(needed, item.CSV)
		if op := state.Operators.Find(item.CSV); op != nil && op.CSV.Name == item.CSV && !op.HasRun() {
			out = append(out, op.CSV)
		}
	}
	return out
}

// planOf returns the newest plan that installs the named CSV, or nil.
func planOf(state *planner.State, csv string) *planner.Offered {
	for _, offered := range slices.Backward(state.Plans) {
		if slices.Contains(offered.CSVs(), csv) {
			return offered
		}
	}
	return nil
}

// withWayBack adds how an upgrade that does not run is undone.
func withWayBack(trouble *finding.Finding, v *planner.Verdict) *finding.Finding {
	if len(v.Operator.Replaced) == 0 || v.Blocked != nil || v.Offer != nil {
		return trouble
	}
	back := "`davit rollback " + v.Subscription.Spec.Package + " -n " + v.Subscription.Namespace + "` goes back"
	if !v.Deadline.IsZero() {
		back = "the upgrade is rolled back at " + v.Deadline.UTC().Format(time.RFC3339)
	}
	told := *trouble
	told.Remedy = strings.TrimPrefix(told.Remedy+"; otherwise "+back, "; ")
	return &told
}
