package tenancy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
)

// API spells an API as olm.providedAPIs does.
func API(group, version, kind string) string { return kind + "." + version + "." + group }

// APIs returns, sorted, those that csv owns.
func APIs(csv *v1alpha1.ClusterServiceVersion) []string {
	var apis []string
	for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
		_, group, _ := strings.Cut(crd.Name, ".")
		apis = append(apis, API(group, crd.Version, crd.Kind))
	}
	for _, service := range csv.Spec.APIServiceDefinitions.Owned {
		apis = append(apis, API(service.Group, service.Version, service.Kind))
	}
	// A CSV may say anything here, and must find it in the list again.
	return splitAPIs(strings.Join(apis, ","))
}

func splitAPIs(list string) []string {
	var apis []string
	for api := range strings.SplitSeq(list, ",") {
		if api = strings.TrimSpace(api); api != "" {
			apis = append(apis, api)
		}
	}
	slices.Sort(apis)
	return slices.Compact(apis)
}

// Provides reports whether the group holds every one of apis.
func (g Group) Provides(apis ...string) bool {
	return !slices.ContainsFunc(apis, func(api string) bool {
		_, held := slices.BinarySearch(g.Provided, api)
		return !held
	})
}

// Intersects reports whether operators of the two groups could meet the same
// objects. Groups of one namespace have the same members, and are no rivals.
func (g Group) Intersects(other Group) bool {
	if g.Namespace == other.Namespace {
		return false
	}
	return g.Covers(other.Namespace) || other.Covers(g.Namespace) || slices.ContainsFunc(g.Targets, other.Covers)
}

// Claim says why the group cannot hold the APIs of csv, or returns nil. Of two
// groups that both list an API, Allot makes one let go unless both are static.
func (g Group) Claim(csv *v1alpha1.ClusterServiceVersion, others []Group) *finding.Finding {
	apis := APIs(csv)
	listed := g.Provides(apis...)
	for _, other := range others {
		i := slices.IndexFunc(apis, func(api string) bool { return other.Provides(api) })
		if i < 0 || listed && (!g.Static || !other.Static) || !g.Intersects(other) {
			continue
		}
		f := finding.New(finding.APIProvidedElsewhere, csv.Name, "provides %s, which %s holds for namespaces that overlap with those of %s", apis[i], other.Ref(), g.Ref())
		switch {
		case listed:
			f.Code = finding.StaticProvidedAPIs
			fallthrough
		case other.Static:
			return f.WithRemedy("take the API out of that group's olm.providedAPIs, or make the two groups' targets disjoint")
		}
		return f.WithRemedy("use the operator in %s, uninstall it there, or make the two groups' targets disjoint", other.Namespace)
	}
	if g.Static && !listed {
		lacking := slices.DeleteFunc(apis, func(api string) bool { return g.Provides(api) })
		return finding.New(finding.StaticProvidedAPIs, csv.Name, "provides %s, which the static list of %s lacks", finding.List(lacking), g.Ref()).
			WithRemedy("add to the group's annotation olm.providedAPIs, or unset spec.staticProvidedAPIs")
	}
	return nil
}

// Tenant is a group and the CSVs of its namespace.
type Tenant struct {
	Group
	// Usable is set if it is what Of gives for its namespace. Another keeps
	// what it has, and gains nothing.
	Usable bool
	CSVs   []*v1alpha1.ClusterServiceVersion
}

// bid is a CSV's wish that its group hold its APIs.
type bid struct {
	tenant int
	csv    *v1alpha1.ClusterServiceVersion
	apis   []string
	rank   int
}

// Allot returns the sorted APIs that each tenant is to hold, so that no two
// which intersect share one. Static lists come first, then groups that hold an
// API and have not moved, then those that have moved, then newcomers; and
// among equals the older CSV. So no change elsewhere stops a running operator,
// but for an administrator's static list.
func Allot(tenants []Tenant) [][]string {
	out := make([][]string, len(tenants))
	holders := map[string][]int{}
	grant := func(tenant int, apis []string) {
		out[tenant] = append(out[tenant], apis...)
		for _, api := range apis {
			holders[api] = append(holders[api], tenant)
		}
	}
	var bids []bid
	for i, t := range tenants {
		if t.Static {
			grant(i, t.Provided)
		} else {
			bids = append(bids, t.bids(i)...)
		}
	}
	slices.SortFunc(bids, func(a, b bid) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), a.csv.CreationTimestamp.Compare(b.csv.CreationTimestamp.Time),
			cmp.Compare(a.csv.Namespace, b.csv.Namespace), cmp.Compare(a.csv.Name, b.csv.Name))
	})
	for _, b := range bids {
		rival := func(holder int) bool { return tenants[holder].Intersects(tenants[b.tenant].Group) }
		if !slices.ContainsFunc(b.apis, func(api string) bool { return slices.ContainsFunc(holders[api], rival) }) {
			grant(b.tenant, b.apis)
		}
	}
	for i := range out {
		slices.Sort(out[i])
		out[i] = slices.Compact(out[i])
	}
	return out
}

func (t Tenant) bids(index int) []bid {
	var bids []bid
	for _, csv := range t.CSVs {
		b := bid{tenant: index, csv: csv, apis: APIs(csv)}
		switch held := t.Provides(b.apis...); {
		case held && t.Settled:
		case held:
			b.rank = 1
		case t.Usable && t.suits(csv):
			b.rank = 2
		default:
			continue
		}
		bids = append(bids, b)
	}
	return bids
}
