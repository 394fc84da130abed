package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
)

// checked is a string flag whose wrong values are wrong usage.
type checked[T ~string] struct {
	value *T
	kind  string
	parse func(string) (T, error)
}

func (c checked[T]) String() string { return string(*c.value) }
func (c checked[T]) Type() string   { return c.kind }

func (c checked[T]) Set(s string) (err error) {
	*c.value, err = c.parse(s)
	return err
}

// choiceFlag adds a flag that takes one of choices, in any case.
func choiceFlag[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, choices ...T) {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	parse := func(s string) (T, error) {
		for _, c := range choices {
			if strings.EqualFold(s, string(c)) {
				return c, nil
			}
		}
		return "", fmt.Errorf("must be %s", strings.Join(names, " or "))
	}
	cmd.Flags().VarP(checked[T]{value, "string", parse}, name, shorthand, strings.Join(names, " or ")+": "+usage)
	completeFlag(cmd, name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

func (a *app) namespaceFlag(cmd *cobra.Command, usage string) {
	parse := func(s string) (string, error) {
		if problems := validation.IsDNS1123Label(s); len(problems) > 0 {
			return "", errors.New(problems[0])
		}
		return s, nil
	}
	cmd.Flags().VarP(checked[string]{&a.namespace, "name", parse}, "namespace", "n", usage)
	completeFlag(cmd, "namespace", a.completer(a.namespaceNames))
}

func (a *app) allNamespacesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

func (a *app) outputFlag(cmd *cobra.Command) {
	choiceFlag(cmd, &a.output, "output", "o", "print the result as data", formatJSON, formatYAML)
}

func (a *app) yesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask for confirmation")
}

// changeFlags adds the flags of a command that changes the cluster and waits for the result.
func (a *app) changeFlags(cmd *cobra.Command) {
	a.outputFlag(cmd)
	a.yesFlag(cmd)
	cmd.Flags().BoolVar(&a.noWait, "no-wait", false, "return once the change is made, without waiting for its result")
}

// arguments requires the named arguments, none of them empty.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for i, name := range names {
			if i >= len(args) || args[i] == "" {
				return fmt.Errorf("%s is missing", name)
			}
		}
		if len(args) > len(names) {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
