package cli

import (
	"context"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/trial"
)

// cleanupRequest is the flags of cleanup.
type cleanupRequest struct {
	uninstallRequest
	groups bool
}

// cleaned is what cleanup prints.
type cleaned struct {
	removal
	Catalogs      []string  `json:"catalogs,omitempty"`
	KeptCatalogs  []staying `json:"keptCatalogs,omitempty"`
	OperatorGroup string    `json:"operatorGroup,omitempty"`
}

func (a *app) cleanupCommand() *cobra.Command {
	r := cleanupRequest{uninstallRequest: uninstallRequest{spareShared: true}}
	cmd := &cobra.Command{
		Use:   "cleanup PACKAGE",
		Short: "Remove what run bundle installed, with its CRDs",
		Long: `Cleanup removes an operator, its CRDs with all their objects, and the catalog and
OperatorGroup that run bundle made for it. It does not ask first.

It keeps a catalog that anything else uses or that run bundle did not make, and
a CRD that another operator uses, with its objects. To keep an operator's data,
use davit uninstall.`,
		Example: `  davit cleanup shop -n shop
  davit cleanup shop -n shop --delete-all=false --with-dependencies`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.subscribedNames),
	}
	flags := cmd.Flags()
	all := flags.Bool("delete-all", true, "the default of the next two flags")
	flags.BoolVar(&r.crds, "delete-crds", false, "delete its CRDs, and with them all their custom resources")
	flags.BoolVar(&r.groups, "delete-operator-groups", false, "delete the OperatorGroup "+trial.GroupName+" if no operator is left in the namespace")
	flags.BoolVar(&r.dependencies, "with-dependencies", false, "also remove the dependencies that came with it and that nothing else needs")
	a.sdkFlags(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, args []string) error {
		// Whoever writes --delete-crds=false means it, although operator-sdk goes by --delete-all.
		r.crds = r.crds || *all && !flags.Changed("delete-crds")
		r.groups = r.groups || *all && !flags.Changed("delete-operator-groups")
		a.namespace = a.scope()
		return a.cleanup(ctx, args[0], r)
	})
	return cmd
}

func (a *app) cleanup(ctx context.Context, pkg string, r cleanupRequest) error {
	out := &cleaned{removal: removal{Namespace: a.namespace, Operators: []*departure{}}}
	if err := a.cleanupOperators(ctx, pkg, r.uninstallRequest, &out.removal); err != nil {
		return err
	}
	// An interrupted run leaves these without an operator.
	subs, err := a.possibleUsers(ctx)
	if err != nil {
		return err
	}
	if out.Catalogs, out.KeptCatalogs, err = a.removeTrialCatalogs(ctx, pkg, subs); err != nil {
		return err
	}
	found := len(out.Operators)+len(out.Catalogs) > 0
	if found && r.groups && !anyIn(subs, a.namespace) {
		if out.OperatorGroup, err = a.removeTrialGroup(ctx); err != nil {
			return err
		}
	}
	if !found {
		a.report("warning: ", refusal("%s is not installed in namespace %s", pkg, a.namespace).
			WithRemedy("%s", a.lookElsewhere(ctx, pkg, "see what is installed with `davit list -A`")))
	}
	return a.result(out, out.describe)
}

// cleanupOperators is uninstall without its questions. It does nothing for a package that is not there.
func (a *app) cleanupOperators(ctx context.Context, pkg string, r uninstallRequest, out *removal) error {
	pkgs := []string{pkg}
	c, err := a.takeCensus(ctx, a.namespace, pkgs)
	if err != nil || c.absent(pkg) && len(c.installs[pkg].Parts)+len(c.begun) == 0 {
		return err
	}
	planned, err := a.planRemoval(ctx, c, pkgs, r)
	if err != nil {
		return err
	}
	*out = *planned
	return a.remove(ctx, out)
}

// removeTrialGroup returns the group's name if it deleted it. A CSV without a Subscription needs it too.
func (a *app) removeTrialGroup(ctx context.Context) (string, error) {
	group, err := a.client.OperatorGroups.Find(ctx, a.namespace, trial.GroupName)
	if group == nil {
		return "", err
	}
	csvs, err := a.client.CSVs.ListMetadata(ctx, kube.Query{Namespace: a.namespace, Labels: "!" + v1alpha1.CopiedLabelKey})
	if err != nil || slices.ContainsFunc(csvs, func(csv *metadata) bool { return csv.DeletionTimestamp == nil }) {
		return "", err
	}
	return group.Name, ignoreMissing(a.client.OperatorGroups.Delete(ctx, group))
}

func (c *cleaned) describe(p *page) {
	for _, d := range c.Operators {
		p.line("Removed %s from namespace %s.", d.Package, c.Namespace)
		for _, o := range d.Goes {
			if o.Kind == crdKind {
				p.line("Removed %s.", ref(o))
			}
		}
	}
	for _, name := range c.Catalogs {
		p.line("Removed %s.", finding.Ref(v1alpha1.CatalogSourceKind, c.Namespace, name))
	}
	if c.OperatorGroup != "" {
		p.line("Removed %s.", finding.Ref(operatorsv1.OperatorGroupKind, c.Namespace, c.OperatorGroup))
	}
	for _, d := range c.Operators {
		for _, s := range d.Stays {
			p.line("Kept %s%s: %s.", ref(s.Object), d.holding(s.Object), s.Reason)
		}
	}
	for _, s := range c.KeptCatalogs {
		p.line("Kept %s: %s.", ref(s.Object), s.Reason)
	}
	for _, pkg := range c.Unneeded {
		p.line("Kept the dependency %s: `davit cleanup %s -n %s` removes it.", pkg, pkg, c.Namespace)
	}
}
