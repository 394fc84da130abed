package planner

import (
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/store"
)

func TestUpgradeBegan(t *testing.T) {
	planned := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	type phase struct {
		phase  v1alpha1.ClusterServiceVersionPhase
		reason v1alpha1.ConditionReason
	}
	var (
		gated      = phase{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonOperatorConditionNotUpgradeable}
		installing = phase{v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonWaiting}
		succeeded  = phase{v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful}
	)
	for name, c := range map[string]struct {
		action catalogs.Action
		// phases follow each other by the hour.
		phases []phase
		want   time.Time
	}{
		"installing":           {catalogs.ActionUpgrade, []phase{installing}, planned.Add(time.Second)},
		"held by the old one":  {catalogs.ActionUpgrade, []phase{gated}, time.Time{}},
		"let go after an hour": {catalogs.ActionUpgrade, []phase{gated, installing}, planned.Add(time.Hour + time.Second)},
		"has run once":         {catalogs.ActionUpgrade, []phase{installing, succeeded, installing}, time.Time{}},
		"itself a rollback":    {catalogs.ActionRollback, []phase{installing}, time.Time{}},
	} {
		op := &installed.Operator{CSV: &v1alpha1.ClusterServiceVersion{}, Replaced: []*v1alpha1.ClusterServiceVersion{{}}}
		for i, p := range c.phases {
			op.CSV.SetPhase(p.phase, p.reason, "", new(metav1.NewTime(planned.Add(time.Duration(i)*time.Hour))))
		}
		if got := upgradeBegan(op, store.Revision{Action: c.action, Time: metav1.NewTime(planned)}); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
