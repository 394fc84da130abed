package cli

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/chart"
)

// setup is one run of the command. Its steps fill it in.
type setup struct {
	*app
	flags *setupFlags

	chart.Release
	// found is the davit that the cluster has, or nil.
	found   *deployed
	objects []*unstructured.Unstructured

	succession
}

// step is part of a command. Every step can be repeated.
type step func(context.Context) error

func runSteps(ctx context.Context, steps ...step) error {
	for _, do := range steps {
		if err := do(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *setup) run(ctx context.Context) error {
	if err := runSteps(ctx, s.findEarlier, s.findOLM, s.startValues, s.render, s.renderTakeover, s.check, s.describe, s.describeTakeover); err != nil || s.dryRun {
		return err
	}
	return runSteps(ctx, s.agree, s.apply, s.prune, s.takeOver, s.awaitManager)
}

func (s *setup) agree(ctx context.Context) error { return s.confirm(ctx, "Go on?") }

func (a *app) setupCommand() *cobra.Command {
	var export bool
	s := &setup{app: a}
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Put davit on a cluster, take over from OLM, or upgrade davit",
		Long: `Setup runs davit-manager in the cluster, as cluster-admin, and waits until it
serves. It installs the objects of davit's Helm chart, and takes its values.

Where OLM runs, setup shows what it will change, has the manager read every
catalog, and only then stops OLM. No operator restarts, and no plan is approved.

Run it again to upgrade davit or to change a setting. Settings that you do not
give again stay as they are, and a flag that can be repeated replaces its list.`,
		Example: `  davit setup --image registry.example/davit-manager
  davit setup --replicas 2 --monitoring
  davit setup --public-catalog=false --env HTTPS_PROXY=http://proxy.example:3128
  davit setup --export --values values.yaml > davit.yaml`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           func(*cobra.Command, []string) error { return s.flags.read() },
		RunE: func(cmd *cobra.Command, args []string) error {
			if export {
				return a.local(func(ctx context.Context, _ []string) error { return s.export(ctx) })(cmd, args)
			}
			return a.connected(func(ctx context.Context, _ []string) error { return s.run(ctx) })(cmd, args)
		},
	}
	s.flags = addSetupFlags(cmd)
	a.namespaceFlag(cmd, "namespace of the manager (default: where it is, or "+chart.DefaultNamespace+")")
	a.yesFlag(cmd)
	cmd.Flags().BoolVar(&a.noWait, "no-wait", false, "return without waiting for the manager")
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "check and show what would be done, and change nothing")
	cmd.Flags().BoolVar(&export, "export", false, "print the objects as YAML; this needs no cluster")
	cmd.Flags().StringArrayVar(&s.ignored, "ignore-catalog", nil, "stop OLM even if davit cannot read the CatalogSource `NAMESPACE/NAME`; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("export", "dry-run")
	return cmd
}
