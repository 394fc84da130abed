package manager

import (
	"context"

	"github.com/davit/davit/internal/controller/csv"
)

// setupOperators adds what keeps installed operators running.
func (p *parts) setupOperators(ctx context.Context) error {
	return (&csv.Controller{
		Cached: p.cached, Writer: p.writer, Store: p.store, Discovery: p.inspector.Discovery, Events: p.events, Counters: p.counters,
	}).Setup(ctx, p.mgr)
}
