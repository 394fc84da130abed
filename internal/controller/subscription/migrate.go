package subscription

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/controller/migrate"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/planner"
)

// moveStorage starts the migrations that were asked for, and that refused plans
// need a new storage version for. Previews never get here.
func (c *Controller) moveStorage(ctx context.Context, d *planner.Decision) error {
	var errs []error
	moved := map[string]bool{}
	for _, v := range d.Verdicts {
		if v.Offer == nil {
			continue
		}
		for _, move := range v.Offer.StorageMoves {
			if moved[move.CRD.Name] {
				continue
			}
			moved[move.CRD.Name] = true
			err := migrate.MoveStorage(ctx, c.Direct, c.Events, move)
			if err == nil || apierrors.IsConflict(err) || v.Blocked == nil {
				errs = append(errs, err)
				continue
			}
			v.Blocked = finding.New(finding.MigrationFailed, finding.Ref("CustomResourceDefinition", "", move.CRD.Name),
				"cannot be given the storage version %s, which the next version needs: %v", move.Version, err).
				WithRemedy("remove the cause, and the migration goes on")
		}
	}
	return errors.Join(errs...)
}
