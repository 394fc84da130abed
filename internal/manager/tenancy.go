package manager

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/controller/copies"
	"github.com/davit/davit/internal/controller/operatorgroup"
	"github.com/davit/davit/internal/controller/userroles"
)

// setupTenancy adds the controllers that follow OperatorGroups.
func (p *parts) setupTenancy(ctx context.Context) error {
	return errors.Join(
		(&operatorgroup.Controller{Cached: p.cached}).Setup(ctx, p.mgr),
		(&operatorgroup.Labeller{Cached: p.cached}).Setup(ctx, p.mgr),
		(&userroles.Controller{Cached: p.cached}).Setup(ctx, p.mgr),
		(&userroles.Strays{Direct: p.direct}).Setup(p.mgr),
		(&copies.Controller{Cached: p.cached, Direct: p.direct, Events: p.events, Protected: p.ProtectedNamespaces}).Setup(ctx, p.mgr),
	)
}
