package cli

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/trial"
)

// trialRun is one of run bundle or run bundle-upgrade.
type trialRun struct {
	*catalogTool
	bundle                 *trial.Bundle
	mode                   trial.Mode
	indexImage, pullSecret string
}

func (a *app) runCommand() *cobra.Command {
	return group("run", "Try a bundle, and an upgrade to it, without a catalog", a.runBundleCommand(), a.runBundleUpgradeCommand())
}

func (a *app) runBundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle DIR|IMAGE",
		Short: "Install a bundle and its dependencies",
		Long: `Bundle uploads a bundle as a catalog of its own, and subscribes to that. It needs
no registry and runs no pod. Dependencies come from the cluster's catalogs.

It returns once the CSV has succeeded, or at once with the cause. An IMAGE is
pulled on this machine, with your Docker credentials.`,
		Example: `  davit run bundle ./bundle -n shop
  davit run bundle registry.example.com/shop-bundle:v1.0.0 --install-mode OwnNamespace`,
	}
	r := a.newTrialRun(cmd, (*trialRun).install)
	cmd.Flags().Var(&r.mode, "install-mode", "AllNamespaces, OwnNamespace, SingleNamespace=NAME or MultiNamespace=NAME,NAME (default: the namespace's, else the widest)")
	cmd.Flags().StringVar(&r.indexImage, "index-image", "", "catalog `image` to add to the namespace, for the dependencies")
	a.acceptIdleFlags(cmd, idleFlag{name: "decompression-image", why: noPod})
	return cmd
}

func (a *app) runBundleUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle-upgrade DIR|IMAGE",
		Short: "Upgrade an installed operator to a bundle",
		Long: `Bundle-upgrade makes a bundle replace the installed version of its package,
whatever edges its CSV declares. The upgrade passes the same checks as any other.

An operator that came from another catalog is subscribed to one of its own. That
other catalog is not changed.`,
		Example: `  davit run bundle-upgrade ./bundle -n shop`,
	}
	a.newTrialRun(cmd, (*trialRun).upgrade)
	return cmd
}

// newTrialRun gives cmd what both commands have.
func (a *app) newTrialRun(cmd *cobra.Command, do func(*trialRun, context.Context) error) *trialRun {
	r := &trialRun{}
	cmd.Args, cmd.ValidArgsFunction = arguments("DIR or IMAGE"), cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	r.catalogTool = a.newCatalogTool(cmd, func(ctx context.Context, _ *catalogTool, args []string) error {
		if err := r.read(ctx, args[0]); err != nil {
			return err
		}
		if err := a.connect(); err != nil {
			return err
		}
		a.namespace = a.scope()
		return do(r, ctx)
	})
	a.sdkFlags(cmd)
	cmd.Flags().StringVar(&r.pullSecret, "pull-secret-name", "", "`name` of a Secret in the namespace, for the catalogs' spec.secrets")
	a.acceptIdleFlags(cmd,
		idleFlag{name: "service-account", why: noPod},
		idleFlag{name: "image-pull-policy", why: noPod},
		idleFlag{name: "security-context-config", why: noPod},
		idleFlag{name: "ca-secret-name", why: "the bundle is pulled on this machine, with the CAs that it trusts"},
		idleFlag{name: "mode", why: "a bundle always replaces the installed version"})
	return r
}

// sdkFlags adds those that operator-sdk has on run and on cleanup. Like it, these commands ask nothing.
func (a *app) sdkFlags(cmd *cobra.Command) {
	a.namespaceFlag(cmd, "namespace of the operator (default: the context's)")
	a.outputFlag(cmd)
	a.acceptIdleFlags(cmd, sdkVerbose)
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to wait; 0 is for ever")
	cmd.PreRun = func(*cobra.Command, []string) { a.timeout, a.yes = *timeout, true }
}

const noPod = "no pod serves the catalog"

// sdkVerbose is on every command of operator-sdk.
var sdkVerbose = idleFlag{name: "verbose", why: "every step and cause is told anyway", isSwitch: true}

// withBundle calls use with the directory of a bundle, which no link leads out of.
func (t *catalogTool) withBundle(ctx context.Context, reference string, use func(dir string, fsys fs.FS) error) error {
	at, err := t.reader.Locate(ctx, reference)
	if err != nil {
		return err
	}
	if !at.IsDir {
		return refusal("%s is not a bundle", reference).WithRemedy("pass the directory or the image that holds manifests/ and metadata/")
	}
	root, err := os.OpenRoot(at.Path)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // It was only read.
	return use(at.Path, root.FS())
}

func (r *trialRun) read(ctx context.Context, reference string) error {
	return r.withBundle(ctx, reference, func(_ string, fsys fs.FS) (err error) {
		if r.bundle, err = trial.Read(fsys); err != nil {
			return refusal("the bundle in %s cannot be read", reference).Because(finding.From(err, "", "")).
				WithRemedy("see all that is wrong with `davit bundle validate %s`", shellWord(reference))
		}
		for _, warning := range r.bundle.Warnings {
			r.report("warning: ", warning)
		}
		// This one is operator-sdk's default, and holds no packages.
		if strings.HasPrefix(r.indexImage, "quay.io/operator-framework/opm:") {
			r.say("note: --index-image has no effect: %s is empty, and %s", r.indexImage, noPod)
			r.indexImage = ""
		}
		return nil
	})
}
