package manager

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/controller/csv"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/controller/migrate"
	"github.com/davit/davit/internal/controller/serviceca"
	"github.com/davit/davit/internal/controller/wake"
)

// setupOperators adds what keeps installed operators running.
func (p *parts) setupOperators(ctx context.Context) error {
	lookout, err := wake.NewLookout(p.mgr)
	if err != nil {
		return err
	}
	healer := &heal.Healer{Writer: p.writer, Store: p.store, Events: p.events, Notices: &p.notices, Lookout: lookout}
	return errors.Join(
		(&csv.Controller{
			Cached: p.cached, Writer: p.writer, Store: p.store, Discovery: p.inspector.Discovery, Events: p.events, Counters: p.counters, Healer: healer,
		}).Setup(ctx, p.mgr),
		(&migrate.Controller{Namespace: p.Namespace, Cached: p.cached, Direct: p.direct, REST: p.inspector.Discovery.Client, Events: p.events}).Setup(p.mgr),
		(&serviceca.Controller{Namespace: p.Namespace, Cached: p.cached, Direct: p.direct, Events: p.events}).Setup(ctx, p.mgr),
	)
}
