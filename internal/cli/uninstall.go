package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/finding"
)

// uninstallRequest is the flags of uninstall.
type uninstallRequest struct {
	dependencies, resources, crds bool
	// spareShared keeps every custom resource of a CRD that another operator uses.
	spareShared bool
}

func (a *app) uninstallCommand() *cobra.Command {
	var r uninstallRequest
	cmd := &cobra.Command{
		Use:   "uninstall PACKAGE...",
		Short: "Remove operators, and keep their data unless told otherwise",
		Long: `Uninstall shows what goes and what stays, and then removes the Subscription and
the operator. It refuses if another operator needs it.

Custom resources and CRDs stay unless a flag asks for them. They are deleted
first, while the operator can still clean up after them.

If it is interrupted, run the same command again.`,
		Example: `  davit uninstall shop --dry-run
  davit uninstall shop --with-dependencies

  # Also delete its data
  davit uninstall shop --delete-crds`,
		Args: func(cmd *cobra.Command, args []string) error {
			return arguments(slices.Repeat([]string{"PACKAGE"}, max(1, len(args)))...)(cmd, args)
		},
		ValidArgsFunction: a.completer(a.subscribedNames),
		RunE:              a.connected(func(ctx context.Context, args []string) error { return a.uninstall(ctx, args, r) }),
	}
	a.namespaceFlag(cmd, "namespace of the operators (default: where the first PACKAGE is)")
	cmd.Flags().BoolVar(&r.dependencies, "with-dependencies", false, "also remove the dependencies that came with it and that nothing else needs")
	cmd.Flags().BoolVar(&r.resources, "delete-custom-resources", false, "delete its custom resources in the namespaces that it watches")
	cmd.Flags().BoolVar(&r.crds, "delete-crds", false, "delete its CRDs, and with them all their custom resources")
	a.dryRunFlag(cmd)
	a.outputFlag(cmd)
	a.yesFlag(cmd)
	return cmd
}

func (a *app) dryRunFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and change nothing")
}

func (a *app) uninstall(ctx context.Context, pkgs []string, r uninstallRequest) error {
	namespace, err := a.namespaceToLeave(ctx, pkgs[0])
	if err != nil {
		return err
	}
	pkgs = slices.Compact(slices.Sorted(slices.Values(pkgs)))
	c, err := a.takeCensus(ctx, namespace, pkgs)
	if err != nil {
		return err
	}
	for _, pkg := range pkgs {
		if c.absent(pkg) && !slices.Contains(c.begun, pkg) {
			return refusal("%s is not installed in namespace %s; subscribed packages: %s", pkg, namespace, nearest(pkg, packagesOf(c.subs))).
				WithRemedy("see what is installed with `davit list -A`")
		}
	}
	dependencies := c.unneeded(pkgs)
	if unneeded := c.present(dependencies); len(unneeded) > 0 && !r.dependencies && a.interactive && !a.yes && !a.dryRun {
		r.dependencies = a.ask(ctx, "Nothing else needs "+finding.List(unneeded)+". Remove that too?")
	}
	removal, err := a.planRemoval(ctx, c, pkgs, r)
	if err != nil {
		return err
	}
	if r.dependencies {
		pkgs = append(pkgs, dependencies...)
	}
	if a.dryRun {
		return a.result(removal, func(p *page) { removal.describe(p.line, "would") })
	}
	removal.describe(a.say, "will")
	if err := a.confirm(ctx, "Uninstall "+finding.List(pkgs)+"?"); err != nil {
		return err
	}
	if err := a.remove(ctx, removal); err != nil {
		return err
	}
	return a.result(removal, func(p *page) { p.line("Removed %s from namespace %s.", strings.Join(pkgs, ", "), namespace) })
}

// planRemoval changes nothing. It refuses what would break another operator.
func (a *app) planRemoval(ctx context.Context, c census, pkgs []string, r uninstallRequest) (*removal, error) {
	dependencies := c.unneeded(pkgs)
	out := &removal{Namespace: c.namespace, Unneeded: c.present(dependencies), reminders: newReminders(c.namespace, pkgs, nil)}
	if r.dependencies {
		out.Unneeded, out.reminders = nil, newReminders(c.namespace, pkgs, dependencies)
		pkgs = slices.Concat(pkgs, dependencies)
	}
	if broken := c.broken(pkgs); len(broken) > 0 {
		return nil, refusal("removing %s would break other operators; nothing was changed", finding.List(pkgs)).Because(broken...)
	}
	for _, pkg := range c.dependantsFirst(pkgs) {
		departure, err := a.departureOf(ctx, c, pkg, r)
		if err != nil {
			return nil, err
		}
		out.Operators = append(out.Operators, departure)
	}
	return out, nil
}
