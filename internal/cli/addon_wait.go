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
func (a *app) finishAddon(ctx context.Context, x *davit.Addon, grace time.Duration) (err error) {
	if !a.noWait {
		if x, err = a.followAddon(ctx, x, x.Spec.Paused, grace); err != nil {
			return err
		}
	}
	report := reportAddon(x)
	return a.result(report, report.describe)
}

// followAddon returns an add-on once it is ready or, with orPaused, paused. One
// that is being deleted is returned, as nil, once it is gone.
func (a *app) followAddon(ctx context.Context, from *davit.Addon, orPaused bool, grace time.Duration) (x *davit.Addon, _ error) {
	var stuck *finding.Finding
	var told string
	leaving := from.DeletionTimestamp != nil
	patient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	patience := time.AfterFunc(math.MaxInt64, giveUp)
	defer patience.Stop()
	err := await(patient, a, a.addons(), kube.Query{}, func(all map[types.UID]*davit.Addon) bool {
		was := stuck
		if x, stuck = all[from.UID], nil; x == nil {
			return true
		}
		state, ready := addon.State(x)
		if x.Generation >= from.Generation && state != davit.AddonPending {
			if orPaused && state == davit.AddonPaused || !leaving && ready.Status == metav1.ConditionTrue {
				return true
			}
			stuck = peersOf(slices.Collect(maps.Values(all))).Stuck(x.Name)
			if progress, _, _ := strings.Cut(ready.Message, ". Next: "); stuck == nil && progress != told {
				told = progress
				a.say("%s", told)
			}
		}
		if stuck == nil {
			patience.Stop()
		} else if was == nil {
			patience.Reset(grace)
		}
		return false
	})
	switch {
	case stuck != nil && x.Status.State == davit.AddonFailed && x.Status.CompletedRevision != x.Status.AppliedRevision && addon.Previous(x) != nil:
		return nil, refusal("revision %d is not healthy", x.Status.AppliedRevision).Because(stuck).WithRemedy("or go back with `davit rollback addon/%s`", x.Name)
	case stuck != nil:
		return nil, stuck
	case ctx.Err() != nil:
		return nil, refusal("%v while waiting for add-on %s", context.Cause(ctx), from.Name).
			Because(refusal("%s", cmp.Or(told, "davit-manager has not read it"))).WithRemedy("see `davit explain addon/%s`; the manager carries on", from.Name)
	case errors.Is(err, context.Canceled): // The cause went just as the grace ended.
		return a.followAddon(ctx, from, orPaused, grace)
	case err != nil:
		return nil, err
	case x == nil && !leaving:
		return nil, refusal("add-on %s was deleted", from.Name)
	}
	return x, nil
}

// waitForAddons returns the arguments that are no add-ons, and the reports of those that are, once they are ready.
func (a *app) waitForAddons(ctx context.Context, args []string) (pkgs []string, reports []addonReport, _ error) {
	var awaited []*davit.Addon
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
		awaited = append(awaited, x)
	}
	for _, x := range awaited {
		x, err := a.followAddon(ctx, x, false, addonGrace)
		if err != nil {
			return nil, nil, err
		}
		reports = append(reports, reportAddon(x))
	}
	return pkgs, reports, nil
}

func peersOf(all []*davit.Addon) addon.Peers {
	peers := addon.Peers{}
	for _, x := range all {
		peers[x.Name] = x
	}
	return peers
}
