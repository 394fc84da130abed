package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// completionTimeout is as long as a person should wait after pressing Tab.
const completionTimeout = 3 * time.Second

// A lister returns the values that may stand after args.
type lister func(ctx context.Context, args []string) ([]string, error)

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	utilruntime.Must(cmd.RegisterFlagCompletionFunc(flag, complete)) // It fails only for a flag that is not defined.
}

// completer offers values from the cluster, or none if it cannot be asked.
func (a *app) completer(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		a.err = io.Discard
		if err := a.connect(); err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		values, _ := list(ctx, args)
		values = slices.DeleteFunc(values, func(v string) bool {
			return !strings.HasPrefix(v, prefix) || v != finding.Printable(v)
		})
		slices.Sort(values)
		return slices.Compact(values), cobra.ShellCompDirectiveNoFileComp
	}
}

// firstArgument completes a command's only argument.
func (a *app) firstArgument(list lister) cobra.CompletionFunc {
	return a.completer(func(ctx context.Context, args []string) ([]string, error) {
		if len(args) > 0 {
			return nil, nil
		}
		return list(ctx, args)
	})
}

func (a *app) completeContexts(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names, _ := kube.Contexts(a.kubeconfig)
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) namespaceNames(ctx context.Context, _ []string) ([]string, error) {
	all, err := a.client.Namespaces.List(ctx, kube.Query{})
	return names(all), err
}

func (a *app) packageNames(ctx context.Context, _ []string) ([]string, error) {
	all, err := a.client.Packages.List(ctx, kube.Query{Namespace: a.scope()})
	return names(all), err
}

func (a *app) catalogNames(ctx context.Context, _ []string) ([]string, error) {
	all, err := a.client.CatalogSources.List(ctx, kube.Query{Namespace: a.catalogNamespace(ctx)})
	return names(all), err
}

func (a *app) subscribedNames(ctx context.Context, _ []string) ([]string, error) {
	subs, _, err := a.subscriptions(ctx)
	return packagesOf(subs), err
}

func (a *app) channelNames(ctx context.Context, args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	offers, err := a.client.Packages.List(ctx, kube.Query{Namespace: a.scope(), Name: args[0]})
	return channelsOf(offers...), err
}

func names[T interface{ GetName() string }](objects []T) []string {
	return collect(objects, T.GetName)
}

func collect[T, U any](in []T, f func(T) U) []U {
	out := make([]U, len(in))
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}
