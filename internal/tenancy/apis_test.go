package tenancy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

var allModes = []v1alpha1.InstallModeType{
	v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace, v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeAllNamespaces,
}

// provider supports every mode, and owns each kind as KIND.v1.x.
func provider(namespace string, created int, kinds ...string) *v1alpha1.ClusterServiceVersion {
	csv := &v1alpha1.ClusterServiceVersion{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: fmt.Sprint(kinds), CreationTimestamp: metav1.NewTime(time.Unix(int64(created), 0)),
	}}
	for _, mode := range allModes {
		csv.Spec.InstallModes = append(csv.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
	}
	for _, kind := range kinds {
		csv.Spec.CustomResourceDefinitions.Owned = append(csv.Spec.CustomResourceDefinitions.Owned, v1alpha1.CRDDescription{Name: "things.x", Version: "v1", Kind: kind})
	}
	return csv
}

func TestAPIsSurviveTheAnnotation(t *testing.T) {
	csv := provider("a", 0, "B", "A", "B", " C,D")
	csv.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{{Group: "y", Version: "v2", Kind: "E"}}
	if diff := cmp.Diff([]string{"A.v1.x", "B.v1.x", "C", "D.v1.x", "E.v2.y"}, APIs(csv)); diff != "" {
		t.Error(diff)
	}
}

func TestAllotPrefersInOrder(t *testing.T) {
	held := []string{"A.v1.x"}
	// Each comes before all that follow it, although the CSVs get older down to the last.
	ranked := []Tenant{
		{Group: Group{Static: true, Provided: held}},
		{Group: Group{Provided: held, Settled: true}},
		{Group: Group{Provided: held}},
		{Group: Group{Settled: true}},
		{Group: Group{Settled: true}},
	}
	for i, created := range []int{4, 3, 2, 1, 5} {
		tenant := &ranked[i]
		tenant.Namespace, tenant.Targets, tenant.Usable = fmt.Sprint("ns", 9-i), []string{"shared"}, true
		tenant.CSVs = append(tenant.CSVs, provider(tenant.Namespace, created, "A"))
	}
	for i := range ranked {
		want := make([][]string, len(ranked)-i)
		want[0] = held
		if diff := cmp.Diff(want, Allot(ranked[i:])); diff != "" {
			t.Errorf("from tenant %d on: %s", i, diff)
		}
	}
}

func TestClaim(t *testing.T) {
	held := []string{"A.v1.x"}
	for name, tc := range map[string]struct {
		group, other Group
		want         finding.Code
	}{
		"free":                  {},
		"held elsewhere":        {other: Group{Provided: held}, want: finding.APIProvidedElsewhere},
		"static, lacking":       {group: Group{Static: true}, want: finding.StaticProvidedAPIs},
		"static, lacking, held": {group: Group{Static: true}, other: Group{Provided: held}, want: finding.APIProvidedElsewhere},
		"static, listed":        {group: Group{Static: true, Provided: held}},
		"the other will let go": {group: Group{Static: true, Provided: held}, other: Group{Provided: held}},
		"neither can let go":    {group: Group{Static: true, Provided: held}, other: Group{Static: true, Provided: held}, want: finding.StaticProvidedAPIs},
	} {
		tc.group.Namespace, tc.group.Targets, tc.other.Namespace, tc.other.Targets = "a", []string{"a"}, "b", []string{""}
		var got finding.Code
		if f := tc.group.Claim(provider("a", 0, "A"), []Group{tc.other}); f != nil {
			got = f.Code
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

var world = []string{"a", "b", "c", "d", "e", "f"}

func some(r *rand.Rand, from []string, oneIn int) []string {
	return slices.DeleteFunc(slices.Clone(from), func(string) bool { return r.IntN(oneIn) > 0 })
}

func randomTargets(r *rand.Rand) []string {
	if r.IntN(8) == 0 {
		return []string{""}
	}
	return some(r, world, 5)
}

func randomTenants(r *rand.Rand) (tenants []Tenant) {
	kinds := []string{"A", "B", "C", "D"}
	for _, namespace := range world {
		t := Tenant{Group: Group{
			Namespace: namespace, Targets: randomTargets(r), Provided: APIs(provider("", 0, some(r, kinds, 3)...)),
			Static: r.IntN(8) == 0, Settled: r.IntN(2) == 0,
		}}
		t.Usable = len(t.Targets) > 0 && r.IntN(8) > 0
		for range r.IntN(3) {
			t.CSVs = append(t.CSVs, provider(namespace, r.IntN(4), some(r, kinds, 3)...))
		}
		tenants = append(tenants, t)
	}
	return tenants
}

// meet is Intersects by brute force.
func meet(a, b Group) bool {
	reaches := func(g Group, namespace string) bool {
		return g.Namespace == namespace || slices.Contains(g.Targets, namespace) || slices.Contains(g.Targets, "")
	}
	return a.Namespace != b.Namespace && slices.ContainsFunc(world, func(namespace string) bool { return reaches(a, namespace) && reaches(b, namespace) })
}

// published returns the tenants once their allotment has been written.
func published(tenants []Tenant) []Tenant {
	out := slices.Clone(tenants)
	for i, apis := range Allot(tenants) {
		out[i].Provided, out[i].Settled = apis, true
	}
	return out
}

func TestAllotProperties(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		before := randomTenants(r)
		after := published(before)
		want := func(holds bool, property string, tenant int) {
			t.Helper()
			if !holds {
				t.Fatalf("seed %d, tenant %d: not true that %s\nbefore: %+v\nafter: %+v", seed, tenant, property, before, after)
			}
		}
		var groups []Group
		for _, tenant := range after {
			groups = append(groups, tenant.Group)
		}
		for i, tenant := range after {
			for _, other := range after {
				want(tenant.Intersects(other.Group) == meet(tenant.Group, other.Group), "Intersects agrees with brute force", i)
				shared := slices.ContainsFunc(tenant.Provided, func(api string) bool { return other.Provides(api) })
				want(!shared || !meet(tenant.Group, other.Group) || tenant.Static && other.Static, "groups that meet share no API", i)
			}
			if tenant.Static {
				want(slices.Equal(tenant.Provided, before[i].Provided), "a static list stays", i)
				continue
			}
			want(tenant.Usable || before[i].Provides(tenant.Provided...), "an unusable group gains nothing", i)
			var needed []string
			for _, csv := range tenant.CSVs {
				runs := tenant.Provides(APIs(csv)...)
				if runs {
					needed = append(needed, APIs(csv)...)
				}
				want(!tenant.Usable || runs == (tenant.Claim(csv, groups) == nil), "a CSV has its APIs or is told why not", i)
			}
			want(slices.Equal(tenant.Provided, slices.Compact(slices.Sorted(slices.Values(needed)))), "only the APIs of running CSVs are held", i)
		}
		want(cmp.Equal(published(after), after), "a second pass changes nothing", 0)

		shuffled := slices.Clone(before)
		r.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		for _, tenant := range published(shuffled) {
			i := slices.Index(world, tenant.Namespace)
			want(slices.Equal(tenant.Provided, after[i].Provided), "order does not matter", i)
		}

		moved, mover := slices.Clone(after), r.IntN(len(after))
		moved[mover].Targets, moved[mover].Settled = randomTargets(r), false
		moved[mover].CSVs = append(slices.Clone(moved[mover].CSVs), provider(world[mover], 0, "A", "B"))
		for i, tenant := range published(moved) {
			want(i == mover || after[mover].Static || tenant.Provides(after[i].Provided...), "a change elsewhere takes nothing away", i)
		}
	}
}
