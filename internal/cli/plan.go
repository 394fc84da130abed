package cli

import (
	"context"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
)

// planReport is what plan prints.
type planReport struct {
	Namespace string            `json:"namespace"`
	Approval  v1alpha1.Approval `json:"approval,omitempty"`
	// Creates are the objects that install would make first.
	Creates  []string           `json:"creates,omitempty"`
	Changes  []changeReport     `json:"changes"`
	Warnings []catalogs.Finding `json:"warnings,omitempty"`
}

func (a *app) planCommand() *cobra.Command {
	var r installRequest
	cmd := &cobra.Command{
		Use:   "plan PACKAGE|addon/NAME [DIR|-]",
		Short: "Show what an install or the next upgrade would change",
		Long: `Plan runs every check of an install, or of the next upgrade if PACKAGE is
installed, and changes nothing. It shows each operator with its dependencies,
how their objects would differ from the live ones, and the permissions that
they would gain. The values of Secrets are never shown.

For an add-on it shows what "davit addon apply" would do with those manifests or,
without any, with the ones that it has.

The exit status is 1 if the plan would be refused.`,
		Example: `  davit plan shop
  davit plan shop --channel next --full
  davit plan shop --version 1.2.0 -o json
  davit plan addon/registry ./registry`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 && strings.HasPrefix(args[0], addonPrefix) {
				return arguments("NAME", "DIR")(cmd, args)
			}
			return arguments("PACKAGE")(cmd, args)
		},
		ValidArgsFunction: a.firstArgument(a.packageNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if name, is := a.asAddon(ctx, args[0]); is {
				return a.planAddon(ctx, name, strings.Join(args[1:], ""))
			}
			r.pkg = args[0]
			return a.plan(ctx, r)
		}),
	}
	a.installFlags(cmd, &r)
	a.fullFlag(cmd)
	a.outputFlag(cmd)
	return cmd
}

func (a *app) fullFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.full, "full", false, "show every changed field, with whole values")
}

func (a *app) plan(ctx context.Context, r installRequest) error {
	sub, err := a.subscriptionToPlan(ctx, r)
	if err != nil {
		return err
	}
	p, err := a.previewWith(ctx, sub, r.scope, true)
	if err != nil {
		return err
	}
	if refusal := p.refused("the plan for %s in namespace %s would be refused", r.pkg, sub.Namespace); refusal != nil {
		if err := a.showDiff(ctx, p); err != nil {
			return err
		}
		return refusal
	}
	return a.printPlan(ctx, sub, p)
}

// subscriptionToPlan returns the Subscription as install or upgrade would leave it.
func (a *app) subscriptionToPlan(ctx context.Context, r installRequest) (*subscription, error) {
	subs, _, err := a.subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	sub, err := subscriptionTo(r.pkg, subs)
	switch {
	case err != nil:
		return nil, err
	case sub == nil || sub.Status.InstalledCSV == "":
		if sub, err = a.subscriptionFor(ctx, r); err != nil {
			return nil, err
		}
		return sub, a.checkScope(ctx, sub.Namespace, r.scope)
	case r.csv != "":
		return nil, refusal("%s is installed, so --starting-csv has no effect", r.pkg).WithRemedy("use --version")
	case r.version != "":
		if err := r.steering.set(davit.AnnotationVersion, r.version); err != nil {
			return nil, refusal("--version %s: %v", r.version, err)
		}
		r.version = ""
	}
	route, err := a.routeFor(ctx, sub, upgradeRequest{wish: r.wish, steering: r.steering})
	if err != nil {
		return nil, err
	}
	return route.sub, nil
}

// printPlan makes a preview the command's result.
func (a *app) printPlan(ctx context.Context, sub *subscription, p *preview) error {
	creations, err := a.creations(ctx, sub, p.Scope)
	if err != nil {
		return err
	}
	report := planReport{
		Namespace: sub.Namespace, Approval: p.Approval, Warnings: p.Findings,
		Creates: collect(creations, func(c creation) string { return c.what }),
	}
	if report.Changes, err = a.compare(ctx, p); err != nil {
		return err
	}
	if a.output == "" {
		defer a.showWarnings(p)
	}
	return a.result(report, func(out *page) {
		if len(report.Creates)+len(report.Changes) == 0 {
			out.line("There is nothing to do for %s in namespace %s.", sub.Spec.Package, sub.Namespace)
			return
		}
		out.line("In namespace %s, davit would:", sub.Namespace)
		for _, what := range report.Creates {
			out.line("  create %s", what)
		}
		for _, c := range report.Changes {
			c.describe(out.line, a.full)
		}
	})
}

// showDiff shows a preview that has manifests, as progress.
func (a *app) showDiff(ctx context.Context, p *preview) error {
	changes, err := a.compare(ctx, p)
	for _, c := range changes {
		c.describe(a.say, a.full)
	}
	a.showWarnings(p)
	return err
}
