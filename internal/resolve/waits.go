package resolve

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/finding"
)

// waits are the decisions that depend on a catalog that has not been read.
type waits struct {
	subscriptions map[string]*finding.Finding
	repairs       map[repairKey]*finding.Finding
}

// repairKey names a requirement of an installed CSV.
type repairKey struct {
	csv         string
	requirement int
}

func newWaits() *waits {
	return &waits{subscriptions: map[string]*finding.Finding{}, repairs: map[repairKey]*finding.Finding{}}
}

func repairOf(op *operator, n *need) repairKey {
	return repairKey{op.Name, slices.Index(op.requirements, n.requirement)}
}

// add records the decisions that lead to an unseen member of s, and reports
// whether there are any.
func (w *waits) add(s *solution) bool {
	first := slices.IndexFunc(s.members, func(op *operator) bool { return op.kind == unseen })
	if first < 0 {
		return false
	}
	before := len(w.subscriptions) + len(w.repairs)
	for _, op := range s.members {
		if op.optional() || dependant(op) == nil {
			continue
		}
		for _, n := range op.needs {
			if cause := awaited(dependant(op), n, s.members[first], map[*operator]bool{op: true}); cause != nil {
				w.postpone(s, op, n, shorten(cause))
			}
		}
	}
	return len(w.subscriptions)+len(w.repairs) > before
}

// postpone sets aside the decision that left n, a need of op, to an unread catalog.
func (w *waits) postpone(s *solution, op *operator, n *need, cause *finding.Finding) {
	wait := func(sub *subscription, message string) {
		w.subscriptions[sub.Name] = cmp.Or(w.subscriptions[sub.Name], because(s.ref(sub), message, cause))
	}
	switch op.kind {
	case goal:
		w.repairs[repairOf(op.repairs, n)] = cause
	case installedCSV:
		// The need is met today, by CSVs whose upgrades would stop meeting it.
		for _, provider := range filter(n.local, isInstalled) {
			wait(provider.sub, "the upgrade to "+provider.sub.chosen.Name+" waits for a catalog")
		}
	default:
		wait(op.sub, "waits for a catalog")
	}
}

// awaited returns the chain from a need of owner to an unread catalog, or nil.
//
// Only the first unseen member counts whatever its rank. A later one that ranks
// behind a known provider may be there just because an earlier one is in the way.
func awaited(owner *operator, n *need, first *operator, visited map[*operator]bool) *finding.Finding {
	if steadyProvider(n) != nil {
		return nil
	}
	for _, provider := range n.providers() {
		if visited[provider] {
			continue
		}
		visited[provider] = true
		if provider.kind == unseen && (provider == first || n.offered[0] == provider) {
			message := requires(owner.Name, n) + ", which no loaded catalog offers"
			if slices.ContainsFunc(n.offered, func(op *operator) bool { return op.kind == dependency }) {
				message = requires(owner.Name, n) + ", and the best one may be in a catalog that has not been read"
			}
			return because("", message, unread(provider.home))
		}
		for _, inner := range provider.needs {
			if cause := awaited(provider, inner, first, visited); cause != nil {
				return because("", requires(owner.Name, n), cause)
			}
		}
	}
	return nil
}

// unread tells why a catalog has no content.
func unread(c *Catalog) *finding.Finding {
	object := finding.Ref("CatalogSource", c.Key.Namespace, c.Key.Name)
	if c.Problem == nil {
		return finding.New(finding.CatalogLoading, object, "still loading").
			WithRemedy("wait until the catalog has loaded")
	}
	if c.Problem.Object == object {
		object = ""
	}
	return finding.New(finding.CatalogUnavailable, object, "the catalog is unavailable").Because(c.Problem).
		WithRemedy("repair or remove CatalogSource %s", c.Key)
}
