package resolve

import (
	"cmp"
	"slices"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// namespace is an Input in a fixed order, with all that could be selected.
type namespace struct {
	name   string
	served func(catalog.GVK) bool
	// catalogs are most preferred first.
	catalogs []*Catalog
	// installed and subs are sorted by name.
	installed []*operator
	subs      []*subscription

	installedByName map[string]*operator
	subsByPackage   map[string]*subscription
	// locals are the installed CSVs, then the candidates of all Subscriptions.
	locals []*operator

	// The rest is filled in on demand.
	localHolders map[trait][]*operator
	dependencies map[dependencyKey]*operator
	needs        map[needKey]*need
}

// subscription is a Subscription and what has been decided about it.
type subscription struct {
	Subscription
	Outcome
	// home is nil if the catalog is not visible.
	home *Catalog
	// channels are those that candidates come from, best first.
	channels  []*catalog.Channel
	installed *operator
	// version is the installed spec.version, which skipRange is about.
	version semver.Version
	// candidates are best first, and leave out the installed CSV.
	candidates []*operator
	// chosen is its member of the current selection.
	chosen *operator
}

// newNamespace gives no candidates to the Subscriptions that wait.
func newNamespace(in Input, waiting map[string]*finding.Finding) *namespace {
	ns := &namespace{
		name:            in.Namespace,
		served:          in.Served,
		catalogs:        rank(in),
		installedByName: map[string]*operator{},
		subsByPackage:   map[string]*subscription{},
		dependencies:    map[dependencyKey]*operator{},
		needs:           map[needKey]*need{},
	}
	reader := newFactReader()
	versions := map[string]semver.Version{}
	for _, csv := range sortedBy(in.Installed, func(csv Installed) string { return csv.Name }) {
		op := &operator{facts: reader.facts(installedBundle(csv, ns.catalogs)), kind: installedCSV}
		ns.installed = append(ns.installed, op)
		ns.installedByName[csv.Name], versions[csv.Name] = op, csv.Version
	}
	ns.locals = slices.Clone(ns.installed)
	for _, spec := range sortedBy(in.Subscriptions, func(s Subscription) string { return s.Name }) {
		sub := &subscription{Subscription: spec, home: ns.catalog(spec.Catalog)}
		if op := ns.installedByName[spec.Installed]; op != nil {
			sub.installed, sub.version = op, versions[op.Name]
			op.sub, op.home = sub, sub.home
		}
		ns.offer(sub, waiting[sub.Name], reader)
		ns.subs = append(ns.subs, sub)
		ns.locals = append(ns.locals, sub.candidates...)
		ns.subsByPackage[sub.Package] = cmp.Or(ns.subsByPackage[sub.Package], sub)
	}
	return ns
}

// rank orders catalogs by priority, then local before global, then by name.
func rank(in Input) []*Catalog {
	distance := func(c *Catalog) int {
		if c.Key.Namespace == in.Namespace {
			return 0
		}
		return 1
	}
	ranked := make([]*Catalog, len(in.Catalogs))
	for i := range in.Catalogs {
		ranked[i] = &in.Catalogs[i]
	}
	slices.SortFunc(ranked, func(a, b *Catalog) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(distance(a), distance(b)),
			cmp.Compare(a.Key.Name, b.Key.Name), cmp.Compare(a.Key.Namespace, b.Key.Namespace))
	})
	return ranked
}

func (ns *namespace) catalog(key types.NamespacedName) *Catalog {
	for _, c := range ns.catalogs {
		if c.Key == key {
			return c
		}
	}
	return nil
}

// ref names a Subscription for Finding.Object.
func (ns *namespace) ref(sub *subscription) string {
	return finding.Ref("Subscription", ns.name, sub.Name)
}

func filter[T any](all []T, keep func(T) bool) []T {
	var out []T
	for _, v := range all {
		if keep(v) {
			out = append(out, v)
		}
	}
	return out
}

func project[T, U any](all []T, f func(T) U) []U {
	out := make([]U, len(all))
	for i, v := range all {
		out[i] = f(v)
	}
	return out
}

func sortedBy[T any](all []T, name func(T) string) []T {
	return slices.SortedFunc(slices.Values(all), func(a, b T) int { return cmp.Compare(name(a), name(b)) })
}
