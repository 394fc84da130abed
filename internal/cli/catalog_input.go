package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/input"
	"github.com/davit/davit/internal/finding"
)

const catalogRefHelp = `A REF is a directory or image of a catalog or a bundle, a tree of bundles, a
directory of package manifests, a SQLite file, a file of catalog objects, a
basic or semver template, oci:DIR[:TAG] for an OCI layout,
appregistry:ENDPOINT/NAMESPACE for an app registry, or - for stdin.`

// catalogTool is what the commands that work on a catalog's content share. They need no cluster.
type catalogTool struct {
	*app
	reader     input.Reader
	skipBroken bool
}

// newCatalogTool makes do the action of cmd, and gives it opm's flags for registries.
func (a *app) newCatalogTool(cmd *cobra.Command, do func(ctx context.Context, t *catalogTool, args []string) error) *catalogTool {
	t := &catalogTool{app: a}
	flags, client := cmd.Flags(), &t.reader.Client
	flags.BoolVar(&client.UseHTTP, "use-http", false, "allow plain HTTP to registries; loopback always may")
	flags.BoolVar(&client.SkipTLSVerify, "skip-tls-verify", false, "do not check the certificates of registries")
	flags.StringVar(&t.reader.TokenFile, "token-file", "", "`file` with the token for an app registry, as its Secret has it")
	skipTLS := flags.Bool("skip-tls", false, "both --use-http and --skip-tls-verify")
	flags.Lookup("skip-tls").Hidden = true
	cmd.RunE = a.local(func(ctx context.Context, args []string) error {
		if *skipTLS {
			client.UseHTTP, client.SkipTLSVerify = true, true
		}
		t.reader.Stdin = a.in
		defer func() { _ = t.reader.Close() }() // They are temporary files.
		err := do(ctx, t, args)
		if errors.Is(err, context.Canceled) {
			return context.Cause(ctx)
		}
		return err
	})
	return t
}

func (t *catalogTool) skipBrokenFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.skipBroken, "skip-broken", false, "leave out what cannot be read, and go on")
}

// admit tells of warnings, and refuses a catalog that has lost a part.
func (t *catalogTool) admit(problems []catalog.Problem) error {
	var lost []*finding.Finding
	for _, p := range problems {
		if p.Finding.Warning || t.skipBroken {
			t.report("warning: ", p.Finding)
		} else {
			lost = append(lost, p.Finding)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return refusal("the catalog has %s", count(len(lost), "broken part")).Because(lost...).
		WithRemedy("pass --skip-broken to go on without what is broken")
}

// idleFlag is a flag of opm or operator-sdk that has nothing left to do.
type idleFlag struct {
	name, shorthand, why string
	isSwitch             bool
}

// acceptIdleFlags keeps the command lines that have them working, and says why they do nothing.
func (a *app) acceptIdleFlags(cmd *cobra.Command, idle ...idleFlag) {
	for _, f := range idle {
		note := func(string) error {
			a.say("note: --%s has no effect: %s", f.name, f.why)
			return nil
		}
		if f.isSwitch {
			cmd.Flags().BoolFuncP(f.name, f.shorthand, "no effect: "+f.why, note)
		} else {
			cmd.Flags().FuncP(f.name, f.shorthand, "no effect: "+f.why, note)
		}
	}
}

func catalogRefs(_ *cobra.Command, args []string) error {
	if len(args) == 0 || slices.Contains(args, "") {
		return errors.New("REF is missing")
	}
	return nil
}
