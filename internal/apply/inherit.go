package apply

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/takeover"
)

// serverSide applies body. An apply removes only what its own manager set
// before, so the fields that OLM's plans wrote become davit's, and it is done
// again. The reply shows whether there are any, at no cost where there are not.
func (w Writer) serverSide(ctx context.Context, object client.Object, body []byte) (client.Object, error) {
	c := w.clientFor(object)
	apply := func() (client.Object, error) {
		reply := blank(object)
		return reply, c.Patch(ctx, reply, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner(FieldManager), client.ForceOwnership)
	}
	live, err := apply()
	if err != nil {
		return nil, err
	}
	updaters := sets.New(takeover.PlanFieldManager)
	if w.Exact {
		updaters.Insert(FieldManager)
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, updaters, FieldManager)
	if err != nil || patch == nil {
		return live, err
	}
	if err := c.Patch(ctx, blank(object), client.RawPatch(types.JSONPatchType, patch)); err != nil {
		return nil, err
	}
	return apply()
}
