package manager

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/controller/csv"
	"github.com/davit/davit/internal/controller/serviceca"
)

// setupOperators adds what keeps installed operators running.
func (p *parts) setupOperators(ctx context.Context) error {
	return errors.Join(
		(&csv.Controller{
			Cached: p.cached, Writer: p.writer, Store: p.store, Discovery: p.inspector.Discovery, Events: p.events, Counters: p.counters,
		}).Setup(ctx, p.mgr),
		(&serviceca.Controller{Namespace: p.Namespace, Cached: p.cached, Direct: p.direct, Events: p.events}).Setup(ctx, p.mgr),
	)
}
