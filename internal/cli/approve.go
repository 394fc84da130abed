package cli

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

func (a *app) approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve PACKAGE",
		Short: "Approve the plan that an operator waits for",
		Long: `Approve shows what the InstallPlan that waits for PACKAGE changes, approves that
one plan, and waits until its operators run. To go through several, use upgrade.`,
		Example: `  davit approve shop
  davit approve shop -n team-a --yes`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.subscribedNames),
		RunE:              a.connected(a.approve),
	}
	a.namespaceFlag(cmd, "namespace of the Subscription (default: where PACKAGE is)")
	a.fullFlag(cmd)
	a.changeFlags(cmd)
	return cmd
}

func (a *app) approve(ctx context.Context, args []string) error {
	subs, err := a.subscribed(ctx, args[0])
	if err != nil {
		return err
	}
	// The plan may still be in the making, or behind a hop that is under way.
	g := &goal{sub: subs[0], untilOffered: true}
	if err := a.follow(ctx, g); err != nil {
		return err
	}
	sub, plan := g.sub, g.offered
	if plan == nil {
		a.say("No plan for %s waits for approval.", sub.Spec.Package)
		return a.conclude(ctx, sub)
	}
	neighbours, err := a.subscriptionsIn(ctx, sub.Namespace)
	if err != nil {
		return err
	}
	if err := a.showWaiting(ctx, sub, plan, neighbours); err != nil {
		return err
	}
	if err := a.confirm(ctx, "Approve it?"); err != nil {
		return err
	}
	approved, err := a.approvePlan(ctx, plan)
	if err != nil {
		return err
	}
	if !approved {
		return refusal("InstallPlan %s/%s was superseded before it could be approved", plan.Namespace, plan.Name).
			WithRemedy("run the command again to see the new plan")
	}
	return a.finish(ctx, planGoals(plan, sub, neighbours)...)
}

// finish waits for goals unless told not to, and prints the first one's operator.
func (a *app) finish(ctx context.Context, goals ...*goal) error {
	if !a.noWait {
		if err := a.follow(ctx, goals...); err != nil {
			return err
		}
	}
	return a.conclude(ctx, goals[0].sub)
}

// planGoals are those of sub, and then of the other Subscriptions that plan moves.
func planGoals(plan *v1alpha1.InstallPlan, sub *subscription, neighbours []*subscription) []*goal {
	goals := []*goal{{sub: sub, enough: sub.Status.InstalledCSV}}
	for _, s := range neighbours {
		if !moves(plan, s) {
			continue
		}
		g := &goal{sub: s, leave: new(s.Status.InstalledCSV), enough: s.Status.CurrentCSV, doubt: true}
		if s.UID == sub.UID {
			goals[0] = g
		} else {
			goals = append(goals, g)
		}
	}
	return goals
}

func moves(plan *v1alpha1.InstallPlan, sub *subscription) bool {
	return sub.Status.CurrentCSV != sub.Status.InstalledCSV && slices.Contains(plan.Spec.ClusterServiceVersionNames, sub.Status.CurrentCSV)
}

// waitingPlan returns the plan that s names, or nil if it is approved or gone.
func (a *app) waitingPlan(ctx context.Context, namespace string, s status) (*v1alpha1.InstallPlan, error) {
	plan, err := a.client.InstallPlans.Get(ctx, namespace, s.plan.Name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case plan.Spec.Approved:
		return nil, nil
	}
	return plan, nil
}

// approvePlan approves plan, and no other of its name. It returns false if the plan is gone.
func (a *app) approvePlan(ctx context.Context, plan *v1alpha1.InstallPlan) (bool, error) {
	_, err := a.client.InstallPlans.Patch(ctx, plan, kube.Patch{Spec: struct {
		Approved bool `json:"approved"`
	}{true}})
	if err == nil {
		a.say("Approved InstallPlan %s/%s.", plan.Namespace, plan.Name)
		return true, nil
	}
	// A wrong UID and an admission policy are both reported as Invalid.
	now, getErr := a.client.InstallPlans.Get(ctx, plan.Namespace, plan.Name)
	if apierrors.IsNotFound(getErr) || getErr == nil && now.UID != plan.UID {
		return false, nil
	}
	return false, err
}

// showWaiting shows what plan changes. Only a preview with the same name has
// the same content; without one, the plan's own list of steps has to do.
func (a *app) showWaiting(ctx context.Context, sub *subscription, plan *v1alpha1.InstallPlan, subs []*subscription) error {
	a.say("InstallPlan %s/%s will:", plan.Namespace, plan.Name)
	p, err := a.previewWith(ctx, sub, "", true)
	if err == nil && p.Plan == plan.Name {
		if err := a.showDiff(ctx, p); err != nil {
			return err
		}
		return p.refused("the plan would not pass its last check; it was not approved")
	}
	a.showSteps(plan, subs)
	why := "its catalog no longer gives this plan"
	if err != nil {
		why = finding.From(err, "", "").Summary()
	}
	a.say("warning: the fields that it changes cannot be shown: %s", why)
	return nil
}

func (a *app) showSteps(plan *v1alpha1.InstallPlan, subs []*subscription) {
	for _, csv := range plan.Spec.ClusterServiceVersionNames {
		i := slices.IndexFunc(subs, func(s *subscription) bool { return s.Status.CurrentCSV == csv && moves(plan, s) })
		if i >= 0 && subs[i].Status.InstalledCSV != "" {
			a.say("  upgrade %s to %s", subs[i].Status.InstalledCSV, csv)
		} else {
			a.say("  install %s", csv)
		}
		var kinds []string
		for _, step := range plan.Status.Plan {
			if step != nil && step.Resolving == csv {
				kinds = append(kinds, step.Resource.Kind)
			}
		}
		a.showKinds(kinds)
	}
}
