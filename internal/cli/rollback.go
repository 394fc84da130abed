package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

func (a *app) rollbackCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "rollback PACKAGE|addon/NAME",
		Short: "Take an operator or add-on back to an earlier version",
		Long: `Rollback installs an earlier version from the record in the cluster, after the
same checks as an upgrade. The version that it leaves is not tried again, and a
later one that replaces it still is.

It cannot undo what the newer operator has done to your data.`,
		Example: `  davit history shop
  davit rollback shop
  davit rollback shop --to 1.0.0 --dry-run
  davit rollback addon/registry --to 3`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.subscribedNames),
		RunE: a.connected(a.orAddon(
			func(ctx context.Context, args []string) error { return a.rollback(ctx, args[0], to) },
			func(ctx context.Context, name string) error { return a.rollBackAddon(ctx, name, to) })),
	}
	a.namespaceFlag(cmd, "namespace of the Subscription (default: where PACKAGE is)")
	cmd.Flags().StringVar(&to, "to", "", "`version`, or an add-on's revision, to go back to (default: the one before)")
	a.dryRunFlag(cmd)
	a.fullFlag(cmd)
	a.changeFlags(cmd)
	return cmd
}

func (a *app) rollback(ctx context.Context, pkg, to string) error {
	subs, err := a.subscribed(ctx, pkg)
	if err != nil {
		return err
	}
	sub := subs[0]
	install, err := a.installOf(ctx, sub.Namespace, pkg)
	if err != nil {
		return err
	}
	from, err := a.installedVersion(ctx, sub)
	if err != nil {
		return err
	}
	switch earlier := earlierVersions(install, from); {
	case len(earlier) == 0:
		return refusal("no version of %s before %s is on record", pkg, from).
			WithRemedy("take one from the catalog with `davit upgrade %s -n %s --to VERSION --move`", pkg, sub.Namespace)
	case to == "":
		to = earlier[0]
	case !slices.Contains(earlier, strings.TrimPrefix(to, "v")):
		return refusal("%s is not on record as a version of %s before %s; those are: %s", to, pkg, from, finding.List(earlier)).
			WithRemedy("pass one of those, or take it from the catalog with `davit upgrade %s -n %s --to %s --move`", pkg, sub.Namespace, shellWord(to))
	}
	return a.move(ctx, &route{sub: sub.DeepCopy()}, to)
}

// earlierVersions returns those on record that are older than the installed
// one, the last installed first. Those that were rolled back come at the end.
func earlierVersions(install *catalogs.InstallStatus, installed string) []string {
	var good, bad []string
	for _, r := range slices.Backward(describeRevisions(install)) {
		switch {
		case !newer(installed, r.Version) || slices.Contains(good, r.Version) || slices.Contains(bad, r.Version):
		case r.RolledBack:
			bad = append(bad, r.Version)
		default:
			good = append(good, r.Version)
		}
	}
	return append(good, bad...)
}

func (a *app) installedVersion(ctx context.Context, sub *subscription) (string, error) {
	if sub.Status.InstalledCSV == "" {
		return "", refusal("%s has no version installed in namespace %s", sub.Spec.Package, sub.Namespace).
			WithRemedy("see why with `davit explain %s -n %s`", sub.Spec.Package, sub.Namespace)
	}
	csv, err := a.client.CSVs.Get(ctx, sub.Namespace, sub.Status.InstalledCSV)
	if apierrors.IsNotFound(err) {
		return "", refusal("%s, which %s had installed in namespace %s, was deleted", sub.Status.InstalledCSV, sub.Spec.Package, sub.Namespace).
			WithRemedy("see how to go on with `davit explain %s -n %s`", sub.Spec.Package, sub.Namespace)
	}
	return csv.Spec.Version, err
}

// move takes an operator to a version in one step, in either direction.
func (a *app) move(ctx context.Context, r *route, to string) error {
	pkg := r.sub.Spec.Package
	from, err := a.installedVersion(ctx, r.sub)
	if err != nil {
		return err
	}
	var move steering
	if err := move.set(davit.AnnotationMove, moveText(from, to, r.sub.Annotations[davit.AnnotationMove])); err != nil {
		return refusal("%s cannot move from %s to %s: %v", pkg, from, to, err)
	}
	r.annotate(move)
	p, err := a.previewWith(ctx, r.sub, "", true)
	if err != nil {
		return err
	}
	if err := p.refused("%s cannot move from %s to %s; nothing was changed", pkg, from, to); err != nil {
		return err
	}
	change := p.change(pkg)
	if change == nil {
		return refusal("%s cannot move now; nothing was changed", pkg).Because(p.findings()...)
	}
	if a.dryRun {
		return a.printPlan(ctx, r.sub, p)
	}
	a.say("In namespace %s, davit will:", r.sub.Namespace)
	a.showEdits(r)
	if err := a.showDiff(ctx, p); err != nil {
		return err
	}
	if change.Rollback {
		a.say("Data that %s has migrated stays as it is.", change.Replaces)
	}
	if err := a.confirm(ctx, "Move "+pkg+" to "+change.Version+"?"); err != nil {
		return err
	}
	if err := a.edit(ctx, r); err != nil {
		return err
	}
	r.target.Name = change.CSV
	g := r.goalFor(p)
	if g.untilApproved = a.noWait; g.untilApproved && p.Approval == v1alpha1.ApprovalManual {
		if err := a.follow(ctx, g); err != nil {
			return err
		}
	}
	return a.finish(ctx, g)
}

// moveText differs from the annotation that is there, which may be a move that
// was made and undone, and so is not made again.
func moveText(from, to, present string) string {
	text := from + "->" + to
	if text == present {
		return text + " #again"
	}
	return text
}
