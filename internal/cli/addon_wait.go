package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// A cause must last this long before a wait ends with it: the status may be a moment
// behind a repair. No watch tells the manager of some repairs, and it looks every 20 seconds.
const addonGrace, addonRecheck = time.Second, 25 * time.Second

// finishAddon waits for a change, unless told not to, and prints the add-on.
func (a *app) finishAddon(ctx context.Context, x *davit.Addon, grace time.Duration) error {
	report := reportAddon(x)
	if !a.noWait {
		goal := &addonGoal{from: x, orPaused: x.Spec.Paused}
		if err := a.followAddons(ctx, grace, goal); err != nil {
			return err
		}
		report = goal.report()
	}
	return a.result(report, report.describe)
}

// addonGoal is reached once an add-on is ready or, with orPaused, paused. One that is being deleted must be gone instead of ready.
type addonGoal struct {
	from     *davit.Addon
	orPaused bool

	reached bool
	// now is nil once it is gone.
	now   *davit.Addon
	stuck *finding.Finding
	// progress is the last that it has told.
	progress string
}

// see takes in the present add-ons. A goal that is reached stays so.
func (g *addonGoal) see(all map[types.UID]*davit.Addon) {
	if g.reached {
		return
	}
	leaving := g.from.DeletionTimestamp != nil
	if g.now, g.stuck = all[g.from.UID], nil; g.now == nil {
		if g.reached = leaving; !leaving {
			g.stuck = refusal("add-on %s was deleted", g.from.Name)
		}
		return
	}
	state, ready := addon.State(g.now)
	if g.now.Generation < g.from.Generation || state == davit.AddonPending {
		return
	}
	if g.reached = g.orPaused && state == davit.AddonPaused || !leaving && ready.Status == metav1.ConditionTrue; g.reached {
		return
	}
	if g.stuck = peersOf(slices.Collect(maps.Values(all))).Stuck(g.from.Name); g.stuck == nil {
		g.progress, _, _ = strings.Cut(ready.Message, ". Next: ")
	}
}

// failure returns nil unless it is stuck.
func (g *addonGoal) failure() *finding.Finding {
	if x := g.now; g.stuck != nil && x != nil && x.Status.State == davit.AddonFailed && x.Status.CompletedRevision != x.Status.AppliedRevision && addon.Previous(x) != nil {
		return refusal("revision %d is not healthy", x.Status.AppliedRevision).Because(g.stuck).WithRemedy("or go back with `davit rollback addon/%s`", x.Name)
	}
	return g.stuck
}

func (g *addonGoal) report() addonReport {
	if g.now == nil {
		return addonReport{Addon: g.from.Name, State: addonRemoved}
	}
	return reportAddon(g.now)
}

// followAddons returns once all goals are reached, or any is stuck.
func (a *app) followAddons(ctx context.Context, grace time.Duration, goals ...*addonGoal) error {
	patient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	patience := map[*addonGoal]*time.Timer{}
	for _, g := range goals {
		patience[g] = time.AfterFunc(math.MaxInt64, giveUp)
		defer patience[g].Stop()
	}
	err := await(patient, a, a.addons(), kube.Query{}, func(all map[types.UID]*davit.Addon) bool {
		for _, g := range goals {
			was := *g
			if g.see(all); g.progress != was.progress {
				a.say("%s", g.progress)
			}
			if g.stuck == nil {
				patience[g].Stop()
			} else if was.stuck == nil {
				patience[g].Reset(grace)
			}
		}
		return !slices.ContainsFunc(goals, func(g *addonGoal) bool { return !g.reached })
	})
	if err == nil {
		return nil
	}
	var failures, late []*finding.Finding
	for _, g := range goals {
		if failure := g.failure(); failure != nil {
			failures = append(failures, failure)
		} else if !g.reached && ctx.Err() != nil {
			late = append(late, refusal("%v while waiting for add-on %s", context.Cause(ctx), g.from.Name).
				Because(refusal("%s", cmp.Or(g.progress, "davit-manager has not read it"))).WithRemedy("see `davit explain addon/%s`; the manager carries on", g.from.Name))
		}
	}
	switch causes := slices.Concat(failures, late); {
	case len(causes) == 1:
		return causes[0]
	case len(causes) > 1:
		return refusal("%s are not ready", count(len(causes), "add-on")).Because(causes...)
	case errors.Is(err, context.Canceled): // The cause went just as the grace ended.
		return a.followAddons(ctx, grace, goals...)
	}
	return err
}

// waitForAddons returns the arguments that are no add-ons, and the reports of those that are, once they are ready.
func (a *app) waitForAddons(ctx context.Context, args []string) (pkgs []string, reports []addonReport, _ error) {
	var goals []*addonGoal
	for _, arg := range args {
		name, is := a.asAddon(ctx, arg)
		if !is {
			pkgs = append(pkgs, arg)
			continue
		}
		x, err := a.addonOf(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		if x.DeletionTimestamp != nil {
			return nil, nil, refusal("add-on %s is being removed", name)
		}
		goals = append(goals, &addonGoal{from: x})
	}
	if len(goals) == 0 {
		return pkgs, nil, nil
	}
	if err := a.followAddons(ctx, addonGrace, goals...); err != nil {
		return nil, nil, err
	}
	return pkgs, collect(goals, (*addonGoal).report), nil
}

func peersOf(all []*davit.Addon) addon.Peers {
	peers := addon.Peers{}
	for _, x := range all {
		peers[x.Name] = x
	}
	return peers
}
