package cli

import (
	"context"
	"strings"

	"github.com/davit/davit/internal/chart"
)

// globalNamespace is the one that the manager in the cluster was given. It is
// the usual one if the manager runs elsewhere, or the user may not look.
func (a *app) globalNamespace(ctx context.Context) string {
	found, _ := a.findDeployed(ctx)
	if found == nil {
		return globalNamespace
	}
	deployment, _ := a.managerDeployments().Find(ctx, found.home, chart.Manager)
	if deployment == nil {
		return globalNamespace
	}
	global := globalNamespace
	for _, container := range deployment.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if value, given := strings.CutPrefix(arg, "--global-catalog-namespace="); given {
				global = value
			}
		}
	}
	return global
}
