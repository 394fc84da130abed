package manager

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/controller/operator"
	"github.com/davit/davit/internal/controller/operatorcondition"
)

// setupComponents adds what keeps OperatorConditions and the Operator index.
func (p *parts) setupComponents(ctx context.Context) error {
	kinds, err := operator.NewKinds(p.mgr)
	if err != nil {
		return err
	}
	cached, direct := client.WithFieldOwner(p.cached, apply.FieldManager), client.WithFieldOwner(p.direct, apply.FieldManager)
	return errors.Join(
		(&operatorcondition.Controller{Cached: cached}).Setup(p.mgr),
		(&operator.Adopter{Cached: cached, Direct: direct, Kinds: kinds}).Setup(ctx, p.mgr),
		(&operator.Indexer{Cached: cached, Kinds: kinds}).Setup(ctx, p.mgr),
	)
}
