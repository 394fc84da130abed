package diagnose

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

// SourceOf returns the catalog that sub names.
func SourceOf(sub *v1alpha1.Subscription) types.NamespacedName {
	if sub.Spec == nil {
		return types.NamespacedName{}
	}
	return types.NamespacedName{Namespace: sub.Spec.CatalogSourceNamespace, Name: sub.Spec.CatalogSource}
}

// underOLM goes through the stages in OLM's order. Causes that hold
// independently are all reported, and mere consequences are not.
func (n *inquiry) underOLM() {
	subscribed := slices.DeleteFunc(slices.Clone(n.operators), func(op *operator) bool { return op.sub == nil })
	result := resolve.Result{}
	if n.ns.Read.CSVs {
		result = resolve.Resolve(n.resolution(subscribed))
	}
	// spoilers keep OLM from resolving anything in the namespace.
	spoilers := map[*operator]*finding.Finding{}
	for _, op := range subscribed {
		outcome := result.Outcomes[op.sub.Name]
		spoilers[op] = n.unresolvable(op, subscribed, withoutMoves(outcome.Failure, subscribed))
		op.add(Stuck, n.noGroup)
		n.examineCatalogs(op)
		op.add(Stuck, spoilers[op])
		n.examineUnpacking(op, result)
		earlier := len(finding.Blocking(op.Findings))
		if !n.examinePlan(op) {
			n.examineCSV(op)
		}
		if len(finding.Blocking(op.Findings)) > earlier {
			op.add(Running, n.newerVersion(op))
		}
		if outcome.Held != nil {
			op.add(heldState(outcome.Held.Code), withoutMoves(outcome.Held, subscribed))
		}
		// To OLM, the two CSVs of an upgrade that hangs are rivals.
		if spoilers[op] == nil && len(op.replaced) > 0 && op.State == Stuck && failedToResolve(op) {
			spoilers[op] = op.Findings[0]
		}
	}
	for _, op := range subscribed {
		if spoilers[op] == nil {
			n.blameNeighbours(op, subscribed, spoilers)
		}
		n.conclude(op, changesFor(op, result))
	}
}

func (n *inquiry) resolution(subscribed []*operator) resolve.Input {
	in := resolve.Input{Namespace: n.ns.Name}
	for _, c := range n.ns.Catalogs {
		visible := resolve.Catalog{Key: c.Key, Index: c.Index}
		if c.Source != nil {
			visible.Priority = c.Source.Spec.Priority
		}
		in.Catalogs = append(in.Catalogs, visible)
	}
	for _, op := range n.operators {
		if op.csv != nil {
			in.Installed = append(in.Installed, resolve.Installed{Name: op.CSV, Version: op.csv.Spec.Version.Version, Properties: op.properties()})
		}
	}
	for _, op := range subscribed {
		if spec := op.sub.Spec; spec != nil && governor(op, subscribed) == op {
			in.Subscriptions = append(in.Subscriptions, resolve.Subscription{
				Name: op.sub.Name, Catalog: SourceOf(op.sub), Package: spec.Package, Channel: spec.Channel, StartingCSV: spec.StartingCSV,
				Installed: op.CSV, Hold: op.csv != nil && !op.succeeded(),
			})
		}
	}
	return in
}

// governor returns the first Subscription to the package of op. Those with an install come first.
func governor(op *operator, subscribed []*operator) *operator {
	return subscribed[slices.IndexFunc(subscribed, func(other *operator) bool { return other.Package == op.Package })]
}

// unresolvable returns the fault of op for which OLM finds no resolution, or nil.
func (n *inquiry) unresolvable(op *operator, subscribed []*operator, failure *finding.Finding) *finding.Finding {
	self := ref(kindSubscription, op.sub)
	switch first := governor(op, subscribed); {
	case op.sub.Spec == nil:
		return unreadable(op.sub)
	case first != op:
		return finding.New(finding.DuplicateSubscription, self, "subscribes to the package %s, as Subscription %s does", op.Package, first.Subscription).
			WithRemedy("delete one of the two Subscriptions")
	case failure != nil && failure.Code != finding.CatalogLoading: // To the resolver, a catalog that was not read is loading.
		return failure
	case op.unlinked:
		return finding.New(finding.CSVNotLinked, self, "its status does not name %s, which is of its package, so OLM takes that CSV for a rival", ref(kindCSV, op.csv)).
			WithRemedy("%s", op.startOver())
	}
	return nil
}

func failedToResolve(op *operator) bool {
	_, failed := holds(op.sub, v1alpha1.SubscriptionResolutionFailed)
	return failed
}

func (n *inquiry) blameNeighbours(op *operator, subscribed []*operator, spoilers map[*operator]*finding.Finding) {
	for _, other := range subscribed {
		if cause := spoilers[other]; cause != nil {
			op.add(Stuck, finding.New(finding.BlockedByNeighbour, ref(kindSubscription, op.sub),
				"OLM resolves a namespace as a whole, so nothing here is installed or upgraded while Subscription %s fails", other.Subscription).Because(cause))
		}
	}
}

// changesFor returns the bundles that op and those tied to it are to get next.
func changesFor(op *operator, result resolve.Result) []resolve.Change {
	for _, unit := range result.Units {
		if slices.Contains(unit.Subscriptions, op.sub.Name) {
			return unit.Changes
		}
	}
	return nil
}

// conclude accounts for a Subscription for which no stage had anything to say.
func (n *inquiry) conclude(op *operator, changes []resolve.Change) {
	self := ref(kindSubscription, op.sub)
	failure, failed := holds(op.sub, v1alpha1.SubscriptionResolutionFailed)
	next := slices.IndexFunc(changes, func(c resolve.Change) bool { return c.Subscription == op.sub.Name })
	switch {
	case op.State == Stuck || op.State == Progressing:
	case failed:
		f := finding.New(finding.ResolutionFailed, self, "OLM says: %s", failure.Message).
			WithRemedy("if the cause that it names is gone, restart OLM's catalog-operator, which can keep an old error")
		if slices.ContainsFunc(n.ns.Catalogs, func(c *Catalog) bool { return c.Index == nil }) {
			f.Remedy = "to have the cause worked out, make the catalogs readable or pass --catalog NAME=DIR"
		}
		op.add(Stuck, f)
	case !n.ns.Read.CSVs:
		op.add(Unknown, finding.New(finding.NotRead, self, "its CSV could not be read"))
	case op.csv == nil && op.sub.Status.InstalledCSV != "":
		op.add(Stuck, finding.New(finding.CSVDeleted, finding.Ref(kindCSV, n.ns.Name, op.sub.Status.InstalledCSV), "was deleted, and OLM does not bring it back").
			WithRemedy("delete the Subscription to finish uninstalling, and create it anew to install again"))
	case op.csv == nil:
		n.await(op, op.sub.CreationTimestamp, finding.New(finding.NoProgress, self, "waits for OLM to install it").
			WithRemedy("check that OLM's catalog-operator runs, and read its log"))
	case next >= 0 && op.State == Running:
		op.add(Progressing, finding.New(finding.InProgress, self, "OLM has yet to plan the upgrade to %s", changes[next].Entry.Bundle.Name))
	}
}
