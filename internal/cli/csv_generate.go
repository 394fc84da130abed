package cli

import (
	"cmp"
	"context"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/compose"
)

func (a *app) generateCommand() *cobra.Command {
	c := &csvRun{app: a}
	cmd := &cobra.Command{
		Use:   "generate [FILE|DIR|IMAGE|-]...",
		Short: "Make a CSV or a bundle from ordinary manifests",
		Long: `Make a ClusterServiceVersion, or a whole bundle, from ordinary manifests.

Deployments, their RBAC and their webhooks go into the CSV. Whatever is left out
is named on stderr. The same input always gives the same output.

A ` + compose.SettingsFile + ` in a DIR, an IMAGE or the working directory lists the
manifests, and adds flags such as --controller-image that set variables of the
operator's container. That of the working directory applies to any input but a
bundle or an image. Under the name csv-generator, davit reads
` + compose.ImageDir + `, so an image can ship it. Flags take one dash or two.`,
		Example: `  # Print the CSV and its CRDs
  kubectl kustomize config/default | davit csv generate - --package shop --csv-version 1.2.0 --dump-crds

  # Write a bundle, with every image pinned
  davit csv generate deploy/ --base base.csv.yaml --csv-version 1.2.0 \
    --operator-image example.com/shop:v1.2.0 --pin-images --output-dir bundle`,
	}
	cmd.RunE = c.run(func(early earlyFlags) []string {
		if c.shipped() {
			return slices.Concat(early.args, []string{shippedDir()})
		}
		c.mayBorrow = true
		return early.args
	}, c.generate)
	c.addFlags(cmd)
	cmd.Flags().StringVar(&c.base, "base", "", "`file` with a CSV that gives what manifests cannot say")
	cmd.Flags().StringVar(&c.release.Replaces, "replaces-csv-version", "", "`name` of the CSV that it replaces")
	return cmd
}

func (c *csvRun) generate(ctx context.Context, args []string) error {
	if len(args) == 0 {
		input, err := c.defaultInput()
		if err != nil {
			return err
		}
		args = []string{input}
	}
	if c.borrowed && !slices.Contains(args, c.settingsAt.origin) {
		c.say("Using the %s of the working directory; --config names another.", compose.SettingsFile)
	}
	source, err := c.baseSource(ctx, args, c.base)
	if err != nil {
		return err
	}
	if source.Empty() {
		return refusal("%s holds no objects", source.Origin).WithRemedy("name files or directories of manifests, or pipe them in")
	}
	op, findings := compose.Generate(source, c.release)
	if err := c.tell(findings); err != nil {
		return err
	}
	return c.deliver(ctx, op)
}

// defaultInput is the directory of settings that lead to manifests, or else stdin.
func (c *csvRun) defaultInput() (string, error) {
	if c.settings != nil {
		_, err := fs.Stat(c.settingsAt.dir, bundle.ManifestsDir)
		if c.shipped() {
			return c.settingsAt.origin, nil
		}
		if err == nil || len(c.settings.Manifests) > 0 {
			c.say("Reading the manifests of %s; pass - to read stdin instead.", cmp.Or(c.config, compose.SettingsFile))
			return c.settingsAt.origin, nil
		}
	}
	switch {
	case c.shipped():
		return shippedDir(), c.checkShipped()
	case c.interactive:
		return "", refusal("there are no manifests to read").WithRemedy("name files or directories of them, or pipe them in")
	}
	return stdinArg, nil
}
