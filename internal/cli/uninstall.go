package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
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
	subs, err := a.subscriptionsIn(ctx, namespace)
	if err != nil {
		return err
	}
	pkgs = slices.Compact(slices.Sorted(slices.Values(pkgs)))
	begun, err := a.begunRemovals(ctx, namespace, pkgs)
	if err != nil {
		return err
	}
	_, installs, err := a.withRequired(ctx, namespace, slices.Concat(pkgs, begun))
	if err != nil {
		return err
	}
	for _, pkg := range begun {
		if err := a.addNamelessCSV(ctx, namespace, installs[pkg]); err != nil {
			return err
		}
	}
	c := census{namespace, subs, installs}
	for _, pkg := range pkgs {
		if c.absent(pkg) && !slices.Contains(begun, pkg) {
			return refusal("%s is not installed in namespace %s; subscribed packages: %s", pkg, namespace, nearest(pkg, packagesOf(subs))).
				WithRemedy("see what is installed with `davit list -A`")
		}
	}
	dependencies := c.unneeded(pkgs, begun...)
	unneeded := slices.DeleteFunc(slices.Clone(dependencies), c.absent)
	if len(unneeded) > 0 && !r.dependencies && a.interactive && !a.yes && !a.dryRun {
		r.dependencies = a.ask(ctx, "Nothing else needs "+finding.List(unneeded)+". Remove that too?")
	}
	removal := &removal{Namespace: namespace, Unneeded: unneeded, reminders: newReminders(namespace, pkgs, nil)}
	if r.dependencies {
		removal.Unneeded, removal.reminders = nil, newReminders(namespace, pkgs, dependencies)
		pkgs = append(pkgs, dependencies...)
	}
	if broken := c.broken(pkgs); len(broken) > 0 {
		return refusal("removing %s would break other operators; nothing was changed", finding.List(pkgs)).Because(broken...)
	}

	for _, pkg := range c.dependantsFirst(pkgs) {
		if err := a.addLeftCRDs(ctx, namespace, pkg, installs[pkg]); err != nil {
			return err
		}
		departure, err := a.departureOf(ctx, c, pkg, r)
		if err != nil {
			return err
		}
		removal.Operators = append(removal.Operators, departure)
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

// withRequired describes pkgs and all that they require, nearest first. A
// package that is not installed has an empty description.
func (a *app) withRequired(ctx context.Context, namespace string, pkgs []string) ([]string, map[string]*catalogs.InstallStatus, error) {
	order, installs := slices.Clone(pkgs), map[string]*catalogs.InstallStatus{}
	for i := 0; i < len(order); i++ {
		install, err := a.client.Installs.Get(ctx, namespace, order[i])
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, nil, err
		}
		installs[order[i]] = &install.Status
		for _, pkg := range install.Status.Requires {
			if !slices.Contains(order, pkg) {
				order = append(order, pkg)
			}
		}
	}
	return order, installs, nil
}

// census is the operators to remove from a namespace, and all that they require.
type census struct {
	namespace string
	subs      []*subscription
	installs  map[string]*catalogs.InstallStatus
}

// needing returns the operators that need pkg and are not among gone.
func (c census) needing(pkg string, gone []string) []catalogs.Dependant {
	return slices.DeleteFunc(slices.Clone(c.installs[pkg].RequiredBy), func(d catalogs.Dependant) bool {
		return d.Namespace == c.namespace && slices.Contains(gone, d.Package)
	})
}

// absent reports whether pkg has neither a CSV nor a Subscription.
func (c census) absent(pkg string) bool {
	return len(c.installs[pkg].CSVs)+len(subscriptionsTo(pkg, c.subs)) == 0
}

// unneeded returns the dependencies that nobody subscribed to, and that only pkgs need.
// Those whose removal has begun may have lost their Subscription, and their dependant.
func (c census) unneeded(pkgs []string, begun ...string) []string {
	gone := slices.Clone(pkgs)
	for i := 0; i < len(gone); i++ {
		for _, pkg := range slices.Concat(c.installs[gone[i]].Requires, begun) {
			subs := subscriptionsTo(pkg, c.subs)
			cameAlong := len(subs) == 1 && generated(subs[0]) || len(subs) == 0 && slices.Contains(begun, pkg)
			if !slices.Contains(gone, pkg) && cameAlong && len(c.needing(pkg, gone)) == 0 {
				gone = append(gone, pkg)
			}
		}
	}
	return gone[len(pkgs):]
}

func (c census) broken(pkgs []string) []*finding.Finding {
	var out []*finding.Finding
	for _, pkg := range pkgs {
		for _, d := range c.needing(pkg, pkgs) {
			f := refusal("%s in namespace %s requires %s", d.CSV, d.Namespace, pkg)
			switch {
			case d.Package == "":
				f.Remedy = "delete that ClusterServiceVersion first"
			case d.Namespace == c.namespace:
				f = f.WithRemedy("remove them together with `davit uninstall %s %s -n %s`", d.Package, strings.Join(pkgs, " "), d.Namespace)
			default:
				f = f.WithRemedy("first run `davit uninstall %s -n %s`", d.Package, d.Namespace)
			}
			out = append(out, f)
		}
	}
	return out
}

// dependantsFirst orders pkgs so that each can still use its dependencies while it cleans up.
func (c census) dependantsFirst(pkgs []string) []string {
	var order []string
	for left := slices.Clone(pkgs); len(left) > 0; {
		// In a circle any may go first.
		i := max(0, slices.IndexFunc(left, func(pkg string) bool { return len(c.needing(pkg, order)) == 0 }))
		order, left = append(order, left[i]), slices.Delete(left, i, i+1)
	}
	return order
}
