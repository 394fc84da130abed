package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// operator is a Subscription as list, install, upgrade, approve and wait print it.
type operator struct {
	Package      string `json:"package"`
	Namespace    string `json:"namespace"`
	Subscription string `json:"subscription"`
	// Version and CSV are of what is installed.
	Version          string            `json:"version,omitempty"`
	CSV              string            `json:"csv,omitempty"`
	Channel          string            `json:"channel,omitempty"`
	Catalog          string            `json:"catalog"`
	CatalogNamespace string            `json:"catalogNamespace"`
	Approval         v1alpha1.Approval `json:"approval"`
	// Dependency marks a Subscription that was generated for another operator.
	Dependency bool   `json:"dependency"`
	Ready      bool   `json:"ready"`
	State      state  `json:"state"`
	Reason     string `json:"reason,omitempty"`
	Message    string `json:"message,omitempty"`
	// WaitingPlan names the InstallPlan that needs approval.
	WaitingPlan string `json:"waitingPlan,omitempty"`
}

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the subscribed operators and their state",
		Example: `  davit list -A
  davit list -n shop -o json`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.connected(a.list),
	}
	a.namespaceFlag(cmd, "namespace to list (default: the context's)")
	a.allNamespacesFlag(cmd)
	a.outputFlag(cmd)
	return cmd
}

func (a *app) list(ctx context.Context, _ []string) error {
	subs, err := a.subscriptionsIn(ctx, a.scope())
	if err != nil {
		return err
	}
	if len(subs) == 0 {
		a.say("%s.", a.noSubscriptions(ctx))
	}
	operators, err := a.operators(ctx, subs)
	if err != nil {
		return err
	}
	return a.result(list[operator]{operators}, func(p *page) {
		rows := [][]string{{"NAMESPACE", "PACKAGE", "VERSION", "CHANNEL", "CATALOG", "STATE", "CAUSE"}}
		for _, o := range operators {
			if o.State == stateRunning {
				o.Message = ""
			}
			rows = append(rows, []string{
				o.Namespace, o.Package, cmp.Or(o.Version, o.CSV, "-"), cmp.Or(o.Channel, "-"),
				o.CatalogNamespace + "/" + o.Catalog, string(o.State), o.Message,
			})
		}
		if !a.allNamespaces {
			rows = collect(rows, func(row []string) []string { return row[1:] })
		}
		p.listing(rows)
	})
}

// noSubscriptions says that the scope has none, and which namespaces have.
func (a *app) noSubscriptions(ctx context.Context) string {
	text := "There are no Subscriptions in " + where(a.scope())
	// Only a hint depends on this list, so the right to make it is optional.
	if others, _ := a.subscriptionsIn(ctx, ""); len(others) > 0 {
		text += "; use -A, or -n with one of: " + finding.List(slices.Compact(collect(others, (*subscription).GetNamespace)))
	}
	return text
}

// operators describes subs. Versions are left out where CSVs may not be read.
func (a *app) operators(ctx context.Context, subs []*subscription) ([]operator, error) {
	versions := map[types.NamespacedName]string{}
	if len(subs) > 0 {
		query := kube.Query{Namespace: sharedNamespace(subs), Labels: "!" + v1alpha1.CopiedLabelKey}
		if len(subs) == 1 {
			query.Name = subs[0].Status.InstalledCSV
		}
		csvs, err := a.client.CSVs.List(ctx, query)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		for _, csv := range csvs {
			versions[types.NamespacedName{Namespace: csv.Namespace, Name: csv.Name}] = csv.Spec.Version
		}
	}
	return collect(subs, func(sub *subscription) operator {
		s := statusOf(sub)
		o := operator{
			Package: sub.Spec.Package, Namespace: sub.Namespace, Subscription: sub.Name,
			Version: versions[types.NamespacedName{Namespace: sub.Namespace, Name: sub.Status.InstalledCSV}],
			CSV:     sub.Status.InstalledCSV,
			Channel: sub.Spec.Channel, Catalog: sub.Spec.CatalogSource, CatalogNamespace: sub.Spec.CatalogSourceNamespace,
			Approval: sub.GetInstallPlanApproval(), Dependency: generated(sub),
			Ready: s.ready, State: s.state, Reason: s.reason, Message: s.message,
		}
		if s.plan != nil {
			o.WaitingPlan = s.plan.Name
		}
		return o
	}), nil
}

// sharedNamespace is the namespace of all subs, or empty if they have several.
func sharedNamespace(subs []*subscription) string {
	if slices.ContainsFunc(subs, func(s *subscription) bool { return s.Namespace != subs[0].Namespace }) {
		return ""
	}
	return subs[0].Namespace
}

// conclude prints how a command left its Subscription.
func (a *app) conclude(ctx context.Context, sub *subscription) error {
	operators, err := a.operators(ctx, []*subscription{sub})
	if err != nil {
		return err
	}
	o := operators[0]
	if a.noWait {
		return a.result(o, func(p *page) {
			p.line("Not waiting for %s. Follow it with `davit wait %s -n %s`.", o.Package, o.Package, o.Namespace)
		})
	}
	return a.result(o, o.describe)
}

// describe tells of an operator that runs.
func (o operator) describe(p *page) {
	p.line("%s %s is running in namespace %s.", o.Package, cmp.Or(o.Version, o.CSV), o.Namespace)
	switch o.State {
	case stateUpgradeHeld:
		p.line("An upgrade is held: %s", o.Message)
	case stateBlocked:
		p.line("An upgrade is blocked: %s", o.Message)
	}
}
