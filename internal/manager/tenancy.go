package manager

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/controller/operatorgroup"
)

// setupTenancy adds the controllers that follow OperatorGroups.
func (p *parts) setupTenancy(ctx context.Context) error {
	return errors.Join(
		(&operatorgroup.Controller{Cached: p.cached}).Setup(p.mgr),
		(&operatorgroup.Labeller{Cached: p.cached}).Setup(ctx, p.mgr),
	)
}
