package csv

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/finding"
)

// heal restores what the CSV's plan wrote and someone has deleted.
func (c *Controller) heal(ctx context.Context, s *surroundings) heal.Outcome {
	chain := append([]*v1alpha1.ClusterServiceVersion{s.operator.CSV}, s.operator.Replaced...)
	return c.Healer.Heal(ctx, heal.Install{CSV: s.csv, Chain: chain, Neighbours: s.csvs, Subscriptions: s.subs, Group: s.group})
}

// unhealed adds to unmet requirements why davit does not meet them itself.
func (s *surroundings) unhealed(unmet *finding.Finding, healing heal.Outcome) *finding.Finding {
	switch {
	case !slices.ContainsFunc(s.csv.Status.RequirementStatus, func(r requirement) bool { return r.Kind == rbacv1.ServiceAccountKind && r.Status != present }):
	case healing.Problem != nil:
		unmet.Remedy = ""
		unmet.Because(healing.Problem)
	case !healing.Recorded:
		unmet.Message += "; davit has no record of this CSV to restore that from"
	default:
		unmet.Remedy = "undo the edit of the CSV, or delete the role or binding that was edited, and davit restores it"
	}
	return unmet
}
