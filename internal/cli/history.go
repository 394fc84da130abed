package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
)

// revisionReport is a revision as history prints it.
type revisionReport struct {
	catalogs.Revision
	Installed bool `json:"installed"`
	// RolledBack is set while its version is not tried again.
	RolledBack bool   `json:"rolledBack"`
	Cause      string `json:"cause,omitempty"`
}

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history PACKAGE|addon/NAME",
		Short: "List the versions of an operator or add-on that were installed",
		Long: `History lists the last revisions of an operator, oldest first. Their content
is kept in the cluster, so rollback can go to any of them without a catalog.`,
		Example: `  davit history shop
  davit history addon/registry`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.subscribedNames),
		RunE:              a.connected(a.orAddon(a.history, a.addonHistory)),
	}
	a.namespaceFlag(cmd, "namespace of the operator (default: where PACKAGE is subscribed to)")
	a.outputFlag(cmd)
	return cmd
}

func (a *app) history(ctx context.Context, args []string) error {
	namespace, err := a.namespaceOf(ctx, args[0])
	if err != nil {
		return err
	}
	install, err := a.installOf(ctx, namespace, args[0])
	if err != nil {
		return err
	}
	if len(install.Revisions) == 0 {
		a.say("davit has no record of %s in namespace %s yet.", args[0], namespace)
	}
	revisions := describeRevisions(install)
	return a.result(list[revisionReport]{revisions}, func(p *page) {
		rows := [][]string{{"REVISION", "TIME", "ACTION", "VERSION", "CHANNEL", "CATALOG", "STATE"}}
		for _, r := range revisions {
			catalog, state := "-", ""
			if r.Catalog != "" {
				catalog = r.CatalogNamespace + "/" + r.Catalog
			}
			switch {
			case r.Installed:
				state = "installed"
			case r.Cause != "":
				state = "rolled back: " + r.Cause
			case r.RolledBack:
				state = "rolled back"
			}
			rows = append(rows, []string{strconv.Itoa(r.Number), r.Time.UTC().Format(time.RFC3339), string(r.Action), r.Version, cmp.Or(r.Channel, "-"), catalog, state})
		}
		p.listing(rows)
	})
}

func describeRevisions(install *catalogs.InstallStatus) []revisionReport {
	out := collect(install.Revisions, func(r catalogs.Revision) revisionReport {
		report := revisionReport{Revision: r}
		if i := slices.IndexFunc(install.Rejected, func(x catalogs.Rejection) bool { return x.CSV == r.CSV }); i >= 0 {
			report.RolledBack, report.Cause = true, install.Rejected[i].Cause
		}
		return report
	})
	for i, r := range slices.Backward(out) {
		if len(install.CSVs) > 0 && r.CSV == install.CSVs[0] {
			out[i].Installed = true
			break
		}
	}
	return out
}

// namespaceOf finds an operator that may have lost its Subscription.
func (a *app) namespaceOf(ctx context.Context, pkg string) (string, error) {
	if a.namespace != "" {
		return a.namespace, nil
	}
	subs, _, err := a.subscriptions(ctx)
	if err != nil {
		return "", err
	}
	switch sub, err := subscriptionTo(pkg, subs); {
	case err != nil:
		return "", err
	case sub != nil:
		return sub.Namespace, nil
	}
	// Where install puts it unless told otherwise.
	if ordinaryNamespace(pkg) {
		if _, err := a.client.Installs.Get(ctx, pkg, pkg); err == nil {
			return pkg, nil
		}
	}
	return a.contextNamespace, nil
}

func (a *app) installOf(ctx context.Context, namespace, pkg string) (*catalogs.InstallStatus, error) {
	install, err := a.client.Installs.Get(ctx, namespace, pkg)
	if apierrors.IsNotFound(err) {
		return nil, refusal("%s is not installed in namespace %s, and there is no record of it", pkg, namespace).
			WithRemedy("see what is installed with `davit list -A`, or choose another namespace with -n")
	}
	return &install.Status, err
}
