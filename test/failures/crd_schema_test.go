package failures

import (
	"fmt"
	"testing"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

func TestKind17_StoredObjectsBreakTheSchema(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("stricter", "1.0.0", "2.0.0")
	v[0] = withWidgets(v[0], `{
  spec: {type: object, properties: {size: {type: string}, low: {type: integer}, tags: {type: array, items: {type: string}}}},
  status: {type: object, properties: {phase: {type: string}}}}`, "v1")
	v[1] = withWidgets(v[1], `{
  spec: {type: object, required: [size, high], x-kubernetes-validations: [{rule: "!has(self.low) || self.low <= self.high", message: low is above high}], properties: {
    size: {type: string}, low: {type: integer}, high: {type: integer, default: 5}, tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}}},
  status: {type: object, properties: {phase: {type: string, pattern: "^[A-Z]"}}}}`, "v1")
	n := shared.Tenant(t, v[0])
	subscribeAhead(n, "stricter")
	n.AwaitLatest("stricter", v[0].Name())
	own, foreign := widgets{n, v[0], "v1"}, widgets{shared.Namespace(t), v[0], "v1"}
	const fit = "{spec: {size: s, low: 1}, status: {phase: Up}}"
	// The unfit ones are on the second page.
	for i := range 260 {
		own.put(fmt.Sprint("fit-", i), fit)
	}
	unfit := map[string]string{
		"unsized": "{spec: {}}", "upside-down": "{spec: {size: s, low: 77777}}", "twice": "{spec: {size: s, tags: [private, private]}, status: {phase: private}}",
	}
	for name, fields := range unfit {
		own.put(name, fields)
	}
	foreign.put("hidden", "{spec: {}}")

	mark := shared.Writes.Mark()
	shared.Publish(n, v[1])
	sub := n.AwaitBlocked("stricter", finding.StoredObjectsInvalid, "rejects 4", "1 not named here",
		n.Name+"/unsized (spec.size: Required value)", n.Name+"/upside-down (spec: breaks the rule: low is above high)",
		n.Name+"/twice (spec.tags[1]: Duplicate value; status.phase: should match '^[A-Z]')")
	wantUntold(n, sub.Status.GetCondition(davit.ConditionBlocked).Message, "private", "77777", "hidden", foreign.Name)
	rig.Want(n, "the old version runs on", rig.Is(sub, davit.ConditionReady), true)
	wantUpgradePrevented(n, mark, v[1])

	for name := range unfit {
		own.put(name, fit)
	}
	foreign.put("hidden", fit)
	n.AwaitLatest("stricter", v[1].Name())
	own.awaitSpec("unsized", "{size: s, low: 1, high: 5}")
}

func TestKind17_PrunedFields(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("pruning", "1.0.0", "2.0.0")
	v[0] = withWidgets(v[0], colouredWidgets, "v1")
	n := shared.Tenant(t)
	subscribeAhead(n, "pruning", rig.Manual)
	n.Create(v[0].CRD())
	widgets{n, v[0], "v1"}.put("red", "{spec: {size: s, colour: red}}")

	// Nothing says that a first install succeeds whatever wrote the field.
	mark := shared.Writes.Mark()
	shared.Publish(n, v[1], v[0])
	n.AwaitBlocked("pruning", finding.FieldsPruned, n.Name+"/red (spec.colour)")
	shared.Writes.WantPrevented(n, mark, "pruning")

	rig.Edit(n, "pruning", func(sub *subscription) { sub.Spec.StartingCSV = v[0].Name() })
	n.Approve(n.AwaitOffer("pruning", v[0].Name()))
	n.Approve(n.AwaitOffer("pruning", v[1].Name()))
	n.AwaitLatest("pruning", v[1].Name())
	wantCRDWarnings(n, n.Name+"/red (spec.colour)", "v1 .spec.colour (removed)")
}
