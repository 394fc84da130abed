package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/cli/images"
	"github.com/davit/davit/internal/compose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/lint"
)

// csvPrograms are the names under which an image ships davit, with the command that each runs.
var csvPrograms = map[string]string{"csv-generator": "generate", "csv-merger": "merge"}

// csvRun is what csv generate and csv merge share.
type csvRun struct {
	*app
	cmd    *cobra.Command
	images images.Client
	// opened has each input once, since stdin and images are looked at twice.
	opened map[string]*csvInput

	// settings are those of the base, and lie in settingsAt. Both may be nil.
	settings   *compose.Settings
	settingsAt *csvInput
	// mayBorrow lets the working directory's settings stand in for the input's, and borrowed says that they do.
	mayBorrow, borrowed bool

	csvFlags
}

func (a *app) csvCommand() *cobra.Command {
	return group("csv", "Make a ClusterServiceVersion or a bundle from manifests", a.generateCommand(), a.mergeCommand())
}

// shipped reports whether davit runs under one of csvPrograms.
func (c *csvRun) shipped() bool { return csvPrograms[c.program] != "" }

// run parses the command line in two passes, because the base's settings add
// flags to it, and the command line says where the base is.
func (c *csvRun) run(bases func(early earlyFlags) []string, do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c.cmd, c.opened = cmd, map[string]*csvInput{}
		defer func() { _ = c.images.Close() }() // It is in the temporary directory.
		args = withTwoDashes(cmd.Flags(), args)
		early, usage := peek(cmd.Flags(), args)
		if usage != nil {
			return usage
		}
		err := c.local(func(ctx context.Context, _ []string) error {
			if err := c.findSettings(ctx, early, bases(early)); err != nil && !early.help {
				return err
			}
			if err := c.addSettingsFlags(); err != nil {
				return err
			}
			if early.help {
				return cmd.Help()
			}
			if usage = c.parse(args); usage != nil {
				return nil
			}
			return do(ctx, cmd.Flags().Args())
		})(cmd, args)
		return cmp.Or(usage, err)
	}
}

// tell shows the warnings, and returns what blocks.
func (c *csvRun) tell(findings []*finding.Finding) error {
	for _, f := range findings {
		if f.Warning {
			c.report("warning: ", f)
		}
	}
	if fault := finding.Join(finding.Blocking(findings)); fault != nil {
		return fault
	}
	return nil
}

// deliver prints an operator, or writes it as a bundle.
func (c *csvRun) deliver(ctx context.Context, op *compose.Operator) error {
	if c.pin {
		pinned, err := c.images.Pin(ctx, op.Images())
		if err != nil {
			return err
		}
		op.Pin(pinned)
	}
	if c.outputDir != "" {
		if err := writeBundle(c.outputDir, op.Files(), c.overwrite); err != nil {
			return err
		}
		c.say("Wrote the bundle %s to %s.", op.CSV.Name, c.outputDir)
		for _, p := range lint.Bundle(os.DirFS(c.outputDir), lint.Options{}).Problems {
			if !p.Warning {
				c.say("warning: `davit bundle validate` refuses it: %s: %s", filepath.Join(c.outputDir, p.Place()), p.Message)
			}
		}
		return nil
	}
	parts := compose.Parts{CSV: true, CRDs: c.dumpCRDs || c.dumpAll, NetworkPolicies: c.dumpPolicies || c.dumpAll, Others: c.dumpAll}
	if err := c.tell(op.Unprinted(parts)); err != nil {
		return err
	}
	_, err := c.out.Write(op.Stream(parts))
	return err
}

// writeBundle writes all files aside first, so that a failure leaves an earlier bundle as it was.
func writeBundle(dir string, files map[string][]byte, overwrite bool) error {
	parts := []string{bundle.ManifestsDir, bundle.MetadataDir}
	for _, part := range parts {
		path := filepath.Join(dir, part)
		switch _, err := os.Lstat(path); {
		case err != nil:
		case !compose.IsBundle(os.DirFS(dir)):
			// It may well hold the very manifests that were read.
			return refusal("%s exists, and is not part of a bundle", path).WithRemedy("choose another --output-dir")
		case !overwrite:
			return refusal("%s exists", path).WithRemedy("choose another --output-dir, or replace its manifests/ and metadata/ with --overwrite")
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	staged, err := os.MkdirTemp(dir, ".davit-")
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(staged, filepath.FromSlash(name))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, files[name], 0o666)); err != nil {
			return errors.Join(err, os.RemoveAll(staged))
		}
	}
	for _, part := range parts {
		err := os.Rename(filepath.Join(dir, part), filepath.Join(staged, "old-"+part))
		if err == nil || errors.Is(err, os.ErrNotExist) {
			err = os.Rename(filepath.Join(staged, part), filepath.Join(dir, part))
		}
		if err != nil {
			return fmt.Errorf("%w; the old and new files that are not in place are in %s", err, staged)
		}
	}
	return errors.Join(addTests(dir, staged), os.RemoveAll(staged))
}

// addTests moves the staged scorecard tests into a bundle that has none of its own.
func addTests(dir, staged string) error {
	from, to := filepath.Join(staged, compose.ScorecardDir), filepath.Join(dir, compose.ScorecardDir)
	if _, err := os.Lstat(from); err != nil {
		return nil //nolint:nilerr // There are none to add.
	}
	if _, err := os.Lstat(to); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return os.Rename(from, to)
}
