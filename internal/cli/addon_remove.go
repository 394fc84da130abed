package cli

import (
	"context"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
)

func (a *app) addonRemoveCommand() *cobra.Command {
	var deleteData, keepObjects bool
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete an add-on and its objects",
		Long: `Remove deletes an add-on, its objects and its history. CRDs, namespaces, volumes
and their claims stay, unless you pass --delete-data. It refuses while another
add-on depends on this one.`,
		Example: `  davit addon remove registry --dry-run
  davit addon remove registry --delete-data`,
		Args:              addonArguments(),
		ValidArgsFunction: a.firstArgument(a.addonNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			x, err := a.addonOf(ctx, args[0])
			if err != nil {
				return err
			}
			spec := x.Spec
			switch spec.Paused = false; {
			case deleteData:
				spec.Prune = davit.PruneAll
			case keepObjects:
				spec.Prune = davit.PruneNone
			case spec.Prune == davit.PruneAll:
				spec.Prune = davit.PruneSafe // Deleting data takes its flag, whatever an earlier command said.
			}
			return a.removeAddon(ctx, x, spec)
		}),
	}
	cmd.Flags().BoolVar(&deleteData, "delete-data", false, "delete its CRDs, namespaces, volumes and claims too, with all that they hold")
	cmd.Flags().BoolVar(&keepObjects, "keep-objects", false, "delete none of its objects")
	cmd.MarkFlagsMutuallyExclusive("delete-data", "keep-objects")
	a.dryRunFlag(cmd)
	a.changeFlags(cmd)
	return cmd
}

func (a *app) removeAddon(ctx context.Context, x *davit.Addon, spec davit.AddonSpec) error {
	p, err := a.previewAddon(ctx, x.Name, catalogs.AddonPreviewSpec{Addon: spec, Remove: true})
	if err != nil {
		return err
	}
	if err := p.refused("add-on %s is not removed", x.Name); err != nil {
		return err
	}
	if a.dryRun {
		return a.printAddonPlan(x.Name, p)
	}
	p.describe(a.say, false)
	if err := a.confirm(ctx, "Remove add-on "+x.Name+"?"); err != nil {
		return err
	}
	if err := a.deleteAddon(ctx, x, spec); err != nil {
		return err
	}
	outcome := "is being removed"
	if !a.noWait {
		left, err := a.addons().Find(ctx, "", x.Name)
		if left != nil && left.UID == x.UID {
			err = a.followAddons(ctx, addonGrace, &addonGoal{from: left})
		}
		if outcome = "is removed"; err != nil {
			return err
		}
	}
	return a.result(addonPlanReport{Addon: x.Name, Objects: p.objects()}, func(out *page) { out.line("Add-on %s %s.", x.Name, outcome) })
}

// deleteAddon resumes a paused add-on only once it is deleted, so that nothing is applied in between.
func (a *app) deleteAddon(ctx context.Context, x *davit.Addon, spec davit.AddonSpec) error {
	held := spec
	held.Paused = x.Spec.Paused
	x, err := a.putAddon(ctx, x, held)
	if err == nil {
		err = a.addons().Delete(ctx, x)
	}
	if err == nil && held.Paused {
		_, err = a.addons().Patch(ctx, x, kube.Patch{Spec: map[string]bool{"paused": false}})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
