package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/version"
)

// app is one run of the program: the flags that commands share, and the cluster.
type app struct {
	*terminal
	// program is the name that it runs under.
	program string

	kubeconfig, context string
	timeout             time.Duration
	// namespace is empty unless -n was given.
	namespace     string
	allNamespaces bool
	output        string
	yes, noWait   bool
	dryRun, full  bool

	client *kube.Client
	// contextNamespace is the kubeconfig's.
	contextNamespace string
	// deadline is nil without a timeout.
	deadline *time.Timer
}

type action func(ctx context.Context, args []string) error

// local runs an action within --timeout.
func (a *app) local(do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if a.timeout < 0 {
			return errors.New("--timeout must not be negative")
		}
		ctx, cancel := context.WithCancelCause(cmd.Context())
		defer cancel(nil)
		if a.timeout > 0 {
			a.deadline = time.AfterFunc(a.timeout, func() { cancel(errors.New("timed out after " + a.timeout.String())) })
			defer a.deadline.Stop()
		}
		if err := do(ctx, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// connected runs an action that needs a cluster.
func (a *app) connected(do action) func(*cobra.Command, []string) error {
	return a.local(func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return do(ctx, args)
	})
}

func (a *app) connect() error {
	config, namespace, err := kube.Load(a.kubeconfig, a.context)
	if errors.Is(err, kube.ErrNoKubeconfig) {
		path, ok := defaultSandboxKubeconfig()
		if !ok {
			return refusal("there is no kubeconfig, so there is no cluster to talk to").
				WithRemedy("set $KUBECONFIG or pass --kubeconfig, or start a local cluster with `davit sandbox up`")
		}
		a.say("There is no kubeconfig, so using the sandbox's: %s", path)
		config, namespace, err = kube.Load(path, "")
	}
	if err != nil {
		return err
	}
	config.UserAgent = "davit/" + version.Version
	config.WarningHandler = a.terminal
	a.contextNamespace = namespace
	a.client, err = kube.New(config)
	return err
}

// scope is the namespace to look in. It is empty for all of them.
func (a *app) scope() string {
	if a.allNamespaces {
		return ""
	}
	return cmp.Or(a.namespace, a.contextNamespace)
}

// where names a scope in a sentence.
func where(namespace string) string {
	if namespace == "" {
		return "any namespace"
	}
	return "namespace " + namespace
}

// confirm asks whether to go on, if there is a person to ask. The time that
// they take does not count against --timeout.
func (a *app) confirm(ctx context.Context, question string) error {
	if a.yes || !a.interactive {
		return nil
	}
	if a.deadline != nil && a.deadline.Stop() {
		defer a.deadline.Reset(a.timeout)
	}
	if !a.ask(ctx, question) {
		return errors.New("not confirmed; nothing was changed")
	}
	return nil
}
