package cli

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

func (a *app) takeCensus(ctx context.Context, namespace string, pkgs []string) (c census, err error) {
	c.namespace = namespace
	if c.subs, err = a.subscriptionsIn(ctx, namespace); err != nil {
		return c, err
	}
	if c.begun, err = a.begunRemovals(ctx, namespace, pkgs); err != nil {
		return c, err
	}
	if _, c.installs, err = a.withRequired(ctx, namespace, slices.Concat(pkgs, c.begun)); err != nil {
		return c, err
	}
	for _, pkg := range c.begun {
		if err := a.addNamelessCSV(ctx, namespace, c.installs[pkg]); err != nil {
			return c, err
		}
	}
	for _, pkg := range slices.Concat(pkgs, c.unneeded(pkgs)) {
		if err := a.addLeftCRDs(ctx, namespace, pkg, c.installs[pkg]); err != nil {
			return c, err
		}
	}
	return c, nil
}

// withRequired describes pkgs and all that they require, nearest first. A
// package that is not installed has an empty description.
func (a *app) withRequired(ctx context.Context, namespace string, pkgs []string) ([]string, map[string]*catalogs.InstallStatus, error) {
	order, installs := slices.Clone(pkgs), map[string]*catalogs.InstallStatus{}
	for i := 0; i < len(order); i++ {
		install, err := a.client.Installs.Get(ctx, namespace, order[i])
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, nil, err
		}
		installs[order[i]] = &install.Status
		for _, pkg := range install.Status.Requires {
			if !slices.Contains(order, pkg) {
				order = append(order, pkg)
			}
		}
	}
	return order, installs, nil
}

// census is the operators to remove from a namespace, and all that they require.
type census struct {
	namespace string
	subs      []*subscription
	installs  map[string]*catalogs.InstallStatus
	// begun are the packages that an interrupted run was removing.
	begun []string
}

// needing returns the operators that need pkg and are not among gone.
func (c census) needing(pkg string, gone []string) []catalogs.Dependant {
	return slices.DeleteFunc(slices.Clone(c.installs[pkg].RequiredBy), func(d catalogs.Dependant) bool {
		return d.Namespace == c.namespace && slices.Contains(gone, d.Package)
	})
}

// absent reports whether pkg has neither a CSV nor a Subscription.
func (c census) absent(pkg string) bool {
	return len(c.installs[pkg].CSVs)+len(subscriptionsTo(pkg, c.subs)) == 0
}

func (c census) present(pkgs []string) []string {
	return slices.DeleteFunc(slices.Clone(pkgs), c.absent)
}

// unneeded returns the dependencies that nobody subscribed to, and that only pkgs need.
// Those whose removal has begun may have lost their Subscription, and their dependant.
func (c census) unneeded(pkgs []string) []string {
	gone := slices.Clone(pkgs)
	for i := 0; i < len(gone); i++ {
		for _, pkg := range slices.Concat(c.installs[gone[i]].Requires, c.begun) {
			subs := subscriptionsTo(pkg, c.subs)
			cameAlong := len(subs) == 1 && generated(subs[0]) || len(subs) == 0 && slices.Contains(c.begun, pkg)
			if !slices.Contains(gone, pkg) && cameAlong && len(c.needing(pkg, gone)) == 0 {
				gone = append(gone, pkg)
			}
		}
	}
	return gone[len(pkgs):]
}

func (c census) broken(pkgs []string) []*finding.Finding {
	var out []*finding.Finding
	for _, pkg := range pkgs {
		for _, d := range c.needing(pkg, pkgs) {
			f := refusal("%s in namespace %s requires %s", d.CSV, d.Namespace, pkg)
			switch {
			case d.Package == "":
				f.Remedy = "delete that ClusterServiceVersion first"
			case d.Namespace == c.namespace:
				f = f.WithRemedy("remove them together with `davit uninstall %s %s -n %s`", d.Package, strings.Join(pkgs, " "), d.Namespace)
			default:
				f = f.WithRemedy("first run `davit uninstall %s -n %s`", d.Package, d.Namespace)
			}
			out = append(out, f)
		}
	}
	return out
}

// dependantsFirst orders pkgs so that each can still use its dependencies while it cleans up.
func (c census) dependantsFirst(pkgs []string) []string {
	var order []string
	for left := slices.Clone(pkgs); len(left) > 0; {
		// In a circle any may go first.
		i := max(0, slices.IndexFunc(left, func(pkg string) bool { return len(c.needing(pkg, order)) == 0 }))
		order, left = append(order, left[i]), slices.Delete(left, i, i+1)
	}
	return order
}
