package cli

import (
	"context"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// patience is how long a Blocked condition is doubted when a preview has just
// said otherwise, or its cause may just have been removed. Observed ties a status
// to the Subscription alone, so it can be older than the OperatorGroup or the catalog.
const patience = 2 * time.Second

// A goal is what a command waits for on one Subscription.
type goal struct {
	// sub is kept up to date while it is followed.
	sub *subscription
	// leave, if set, is an installed CSV (or "" for none) that has to make way first.
	leave *string
	// enough is a CSV that meets the goal by running, even if the upgrade after it is blocked.
	enough string
	// shown is a plan that the user has seen. The manager's is approved if it is the same.
	shown *preview
	// reuploaded means that a waiting plan may have those CSVs with older content.
	reuploaded bool
	// untilApproved meets the goal as soon as that is done.
	untilApproved bool
	// untilOffered meets the goal as soon as a plan waits, which is then in offered.
	untilOffered bool
	offered      *v1alpha1.InstallPlan
	// doubt is set until patience has run out.
	doubt bool

	met      bool
	awaiting string
}

// moving tells whether the change that the command asked for has yet to show.
func (g *goal) moving() bool { return g.leave != nil && g.sub.Status.InstalledCSV == *g.leave }

// judge says whether g is met, what it waits for if not, or why waiting cannot help.
func (g *goal) judge(s status) (met bool, awaiting string, err error) {
	pkg, namespace := g.sub.Spec.Package, g.sub.Namespace
	switch {
	case s.state == stateBlocked && s.ready && g.enough == g.sub.Status.InstalledCSV:
		return true, "", nil
	case s.state == stateBlocked && g.doubt && (g.leave == nil || g.moving()),
		s.state == stateBlocked && s.comingUp && s.plan == nil && g.enough == g.sub.Status.CurrentCSV:
		return false, "", nil
	case s.state == stateBlocked:
		return false, "", refusal("%s in namespace %s is blocked: %s", pkg, namespace, s.message)
	case s.state == stateRequiresApproval, s.plan != nil && g.moving():
		return false, "", refusal("%s in namespace %s waits for a plan to be approved", pkg, namespace).
			WithRemedy("see and approve it with `davit approve %s -n %s`", pkg, namespace)
	case s.settled() && g.moving():
		return false, "waiting for davit-manager to start the upgrade", nil
	}
	return s.settled(), s.message, nil
}

// follow shows progress until every goal is met at once, or one cannot be.
func (a *app) follow(ctx context.Context, goals ...*goal) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	query := kube.Query{Namespace: sharedNamespace(collect(goals, func(g *goal) *subscription { return g.sub }))}
	if len(goals) == 1 {
		query.Name = goals[0].sub.Name
	}
	updates := a.client.Subscriptions.Watch(ctx, query)
	outOfPatience := time.After(patience)
	var current map[types.UID]*subscription
	var trouble string
	for {
		select {
		case <-ctx.Done():
			return gaveUp(ctx, goals, trouble)
		case <-outOfPatience:
			for _, g := range goals {
				g.doubt = false
			}
		case update := <-updates:
			if err := a.watchTrouble(update.Err, &trouble); err != nil {
				return err
			}
			current = update.Objects
		}
		if current == nil {
			continue
		}
		for _, g := range goals {
			if err := a.advance(ctx, g, current[g.sub.UID]); err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(goals, func(g *goal) bool { return !g.met }) {
			return nil
		}
	}
}

// watchTrouble returns an error that ends a watch. It tells of any other once,
// and keeps it in last for as long as it goes on.
func (a *app) watchTrouble(err error, last *string) error {
	switch {
	case err == nil:
		*last = ""
	case kube.Lasting(err):
		return err
	case *last == "":
		*last = finding.From(err, "", "").Summary()
		a.say("Lost sight of the cluster, and trying again: %s", *last)
	}
	return nil
}

func gaveUp(ctx context.Context, goals []*goal, trouble string) error {
	f := refusal("%v", context.Cause(ctx))
	if trouble != "" {
		return f.Because(refusal("%s", trouble))
	}
	for _, g := range goals {
		if !g.met {
			f = f.Because(refusal("%s: %s", g.sub.Spec.Package, statusOf(g.sub).message).
				WithRemedy("the cluster carries on; keep waiting with `davit wait %s -n %s`", g.sub.Spec.Package, g.sub.Namespace))
		}
	}
	return f
}

// advance takes g to the newest state of its Subscription, which is nil if that is gone.
func (a *app) advance(ctx context.Context, g *goal, sub *subscription) error {
	if sub == nil || sub.Spec == nil || sub.DeletionTimestamp != nil {
		return refusal("Subscription %s/%s was deleted while waiting for it", g.sub.Namespace, g.sub.Name).
			WithRemedy("see what is left with `davit list -n %s`", g.sub.Namespace)
	}
	g.sub, g.met = sub, false
	s := statusOf(sub)
	if s.plan != nil {
		if passed, err := a.passPlan(ctx, g, s); passed || err != nil {
			return err
		}
	}
	met, awaiting, err := g.judge(s)
	g.met = met || g.untilApproved && !g.moving()
	if !g.met && awaiting != "" && awaiting != g.awaiting {
		g.awaiting = awaiting
		a.say("%s: %s", sub.Spec.Package, awaiting)
	}
	return err
}

// passPlan deals with a status that names a waiting plan. It returns true if
// there is nothing more to judge: mostly because the plan no longer waits, so
// that a newer status is bound to follow.
func (a *app) passPlan(ctx context.Context, g *goal, s status) (bool, error) {
	approving := g.shown != nil && g.moving()
	plan, err := a.waitingPlan(ctx, g.sub.Namespace, s)
	switch {
	case apierrors.IsForbidden(err) && !approving && !g.untilOffered:
		return false, nil // The status has to be taken at its word.
	case err != nil:
		return false, err
	case plan == nil:
		return true, nil
	case g.untilOffered:
		g.met, g.offered = true, plan
		return true, nil
	case !approving:
		return false, nil
	case !g.shown.holds(plan.Spec.ClusterServiceVersionNames):
		return true, a.checkStale(ctx, g, plan)
	case g.reuploaded:
		// A plan's name is a hash of its content, and one of another name is about to be superseded.
		now, err := a.preview(ctx, g.sub, "")
		if err != nil {
			return true, err
		}
		if now.Plan != plan.Name {
			return true, now.refused("%s cannot be installed", g.enough)
		}
	}
	if err := a.checkBystanders(ctx, g.sub, g.shown); err != nil {
		return false, err
	}
	approved, err := a.approvePlan(ctx, plan)
	g.met = approved && g.untilApproved
	return true, err
}

// checkStale fails unless plan, which is not what was shown, is about to be superseded by that.
func (a *app) checkStale(ctx context.Context, g *goal, plan *v1alpha1.InstallPlan) error {
	now, err := a.preview(ctx, g.sub, "")
	if err != nil || g.shown.holds(now.csvs()) {
		return err
	}
	return refusal("InstallPlan %s/%s was not approved, because it holds %s and not what was shown", plan.Namespace, plan.Name, finding.List(plan.Spec.ClusterServiceVersionNames)).
		WithRemedy("see and approve it with `davit approve %s -n %s`", g.sub.Spec.Package, g.sub.Namespace)
}

// checkBystanders fails if the plan for sub also moves another Manual
// Subscription: asking for one operator is no approval for another.
func (a *app) checkBystanders(ctx context.Context, sub *subscription, p *preview) error {
	if len(p.Changes) == 1 && p.change(sub.Spec.Package) != nil {
		return nil
	}
	neighbours, err := a.subscriptionsIn(ctx, sub.Namespace)
	if err != nil {
		return err
	}
	for _, other := range neighbours {
		c := p.change(other.Spec.Package)
		if c != nil && c.Package != sub.Spec.Package && other.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
			return refusal("the plan for %s waits, because it also takes %s to %s, which needs approval", sub.Spec.Package, c.Package, c.Version).
				WithRemedy("approve them together with `davit approve %s -n %s`", sub.Spec.Package, sub.Namespace)
		}
	}
	return nil
}
