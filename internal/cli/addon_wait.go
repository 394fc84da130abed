package cli

import (
	"cmp"
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// finishAddon waits for a change, unless told not to, and prints the add-on.
func (a *app) finishAddon(ctx context.Context, x *davit.Addon) (err error) {
	if !a.noWait {
		if x, err = a.followAddon(ctx, x, x.Spec.Paused); err != nil {
			return err
		}
	}
	report := reportAddon(x)
	return a.result(report, report.describe)
}

// followAddon returns an add-on once it is ready or, with orPaused, paused. One
// that is being deleted is returned, as nil, once it is gone.
func (a *app) followAddon(ctx context.Context, from *davit.Addon, orPaused bool) (x *davit.Addon, _ error) {
	var stuck *finding.Finding
	var told string
	leaving := from.DeletionTimestamp != nil
	err := await(ctx, a, a.addons(), kube.Query{}, func(all map[types.UID]*davit.Addon) bool {
		if x = all[from.UID]; x == nil {
			return true
		}
		state, ready := addon.State(x)
		if x.Generation < from.Generation || state == davit.AddonPending {
			return false
		}
		if orPaused && state == davit.AddonPaused || !leaving && ready.Status == metav1.ConditionTrue {
			return true
		}
		peers := addon.Peers{}
		for _, peer := range all {
			peers[peer.Name] = peer
		}
		if stuck = peers.Stuck(x.Name); stuck == nil && !meta.IsStatusConditionTrue(x.Status.Conditions, davit.ConditionStalled) {
			if progress, _, _ := strings.Cut(ready.Message, ". Next: "); progress != told {
				told = progress
				a.say("%s", told)
			}
		}
		return stuck != nil
	})
	switch {
	case ctx.Err() != nil:
		return nil, refusal("%v while waiting for add-on %s", context.Cause(ctx), from.Name).
			Because(refusal("%s", cmp.Or(told, "davit-manager has not read it"))).WithRemedy("see `davit explain addon/%s`; the manager carries on", from.Name)
	case err != nil:
		return nil, err
	case x == nil && !leaving:
		return nil, refusal("add-on %s was deleted", from.Name)
	case stuck != nil && addon.Previous(x) != nil && x.Status.State == davit.AddonFailed && x.Status.CompletedRevision != x.Status.AppliedRevision:
		return nil, refusal("revision %d is not healthy", x.Status.AppliedRevision).Because(stuck).WithRemedy("or go back with `davit rollback addon/%s`", x.Name)
	case stuck != nil:
		return nil, stuck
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
		x, err := a.followAddon(ctx, x, false)
		if err != nil {
			return nil, nil, err
		}
		reports = append(reports, reportAddon(x))
	}
	return pkgs, reports, nil
}
