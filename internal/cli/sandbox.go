package cli

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/sandbox"
	"github.com/davit/davit/internal/sandbox/protocol"
)

// sandboxInfo is a running sandbox as sandbox up prints it.
type sandboxInfo struct {
	Dir        string `json:"dir"`
	Kubeconfig string `json:"kubeconfig"`
}

func (a *app) sandboxCommand() *cobra.Command {
	return group("sandbox", "Start and stop a local cluster to try things on", a.sandboxUpCommand(), a.sandboxDownCommand())
}

func dirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "dir", "", "`directory` of the sandbox (default: davit/sandbox in your cache directory)")
	completeFlag(cmd, "dir", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs))
}

func (a *app) sandboxUpCommand() *cobra.Command {
	var options sandbox.Options
	var catalogs []string
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a sandbox in the background",
		Long: `Up starts a real etcd, API server and controller manager on loopback, with
davit-manager. The node is simulated: pods turn Ready at once and run no code.

Without --catalog it serves a small catalog of examples.`,
		Example: `  davit sandbox up
  davit sandbox up --dir /tmp/try --catalog community=./operators`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error {
			for _, c := range catalogs {
				name, path, _ := strings.Cut(c, "=")
				if name == "" || path == "" {
					return fmt.Errorf("--catalog %q is not NAME=PATH", c)
				}
				options.Catalogs = append(options.Catalogs, sandbox.Catalog{Name: name, Path: path})
			}
			return nil
		},
		RunE: a.local(func(ctx context.Context, _ []string) error { return a.sandboxUp(ctx, options) }),
	}
	dirFlag(cmd, &options.Dir)
	cmd.Flags().StringVar(&options.ServiceRange, "service-range", protocol.DefaultServiceRange, "IPv4 `CIDR` from which Services get their addresses")
	cmd.Flags().StringArrayVar(&catalogs, "catalog", nil, "serve a directory as a catalog and reload it as it changes, as `NAME=PATH`; may be repeated")
	cmd.Flags().BoolVar(&options.Bare, "bare", false, "leave out davit-manager")
	cmd.MarkFlagsMutuallyExclusive("bare", "catalog")
	cmd.Flags().BoolVar(&options.Marketplace, "marketplace", false, "serve OperatorSources and CatalogSourceConfigs, which read app registries")
	cmd.MarkFlagsMutuallyExclusive("bare", "marketplace")
	a.outputFlag(cmd)
	return cmd
}

func (a *app) sandboxUp(ctx context.Context, options sandbox.Options) error {
	options.Progress = a.err
	info, err := sandbox.Up(ctx, options)
	if err != nil {
		return err
	}
	down := "davit sandbox down"
	if options.Dir != "" {
		down += " --dir " + shellWord(info.Dir)
	}
	a.say("The sandbox is ready. Its node is simulated, so no operator's code runs.")
	a.say("Stop it with `%s`. Point davit and kubectl at it with:", down)
	return a.result(sandboxInfo{info.Dir, info.Kubeconfig}, func(p *page) {
		p.line("export KUBECONFIG=%s", shellWord(info.Kubeconfig))
	})
}

func (a *app) sandboxDownCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop a sandbox and delete its cluster",
		Example: `  davit sandbox down
  davit sandbox down --dir /tmp/try`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.local(func(ctx context.Context, _ []string) (err error) {
			if dir == "" {
				if dir, err = sandbox.DefaultDir(); err != nil {
					return err
				}
			}
			_, was := sandboxKubeconfig(dir)
			if err := sandbox.Down(ctx, dir); err != nil {
				return err
			}
			if _, is := sandboxKubeconfig(dir); was && !is {
				a.say("The sandbox in %s is stopped.", dir)
			} else {
				a.say("No sandbox runs in %s.", dir)
			}
			return nil
		}),
	}
	dirFlag(cmd, &dir)
	return cmd
}

// sandboxKubeconfig returns the kubeconfig of the sandbox in dir, which is there from up to down.
func sandboxKubeconfig(dir string) (string, bool) {
	path := protocol.Dir(dir).Kubeconfig()
	_, err := os.Stat(path)
	return path, err == nil
}

func defaultSandboxKubeconfig() (string, bool) {
	dir, err := sandbox.DefaultDir()
	if err != nil {
		return "", false
	}
	return sandboxKubeconfig(dir)
}

// shellWord quotes s for a POSIX shell, if it needs that.
func shellWord(s string) string {
	if regexp.MustCompile(`^[\w./-]+$`).MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
