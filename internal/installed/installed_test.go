package installed

import (
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/render"
)

// csvs reads "new>old" as a CSV that replaces another.
func csvs(specs ...string) []v1alpha1.ClusterServiceVersion {
	out := make([]v1alpha1.ClusterServiceVersion, len(specs))
	for i, spec := range specs {
		out[i].Name, out[i].Spec.Replaces, _ = strings.Cut(spec, ">")
	}
	return out
}

func TestSurvey(t *testing.T) {
	leaving, copied := csvs("b>a", "a"), csvs("b>a", "a")
	leaving[0].DeletionTimestamp = new(metav1.Now())
	copied[0].Labels = map[string]string{v1alpha1.CopiedLabelKey: "other"}
	for want, in := range map[string][]v1alpha1.ClusterServiceVersion{
		"c>b>a x": csvs("x>gone", "a", "c>b", "b>a"),
		"a b":     leaving,
		"a":       copied,
		"self":    csvs("self>self"),
		"p q":     csvs("p>q", "q>p"),
	} {
		var got []string
		for _, op := range Survey(in) {
			chain := op.CSV.Name
			for _, old := range op.Replaced {
				chain += ">" + old.Name
			}
			got = append(got, chain)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestLink(t *testing.T) {
	all := csvs("renamed.v2>old.v1", "old.v1", "leftover.v1", "by-hand.v1", "stranger.v1")
	all[2].Annotations = map[string]string{render.AnnotationProperties: `{"properties":[{"type":"olm.package","value":{"packageName":"leftover"}}]}`}
	sub := func(name, pkg, installed string) v1alpha1.Subscription {
		return v1alpha1.Subscription{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       &v1alpha1.SubscriptionSpec{Package: pkg},
			Status:     v1alpha1.SubscriptionStatus{InstalledCSV: installed, CurrentCSV: installed},
		}
	}
	subs := []v1alpha1.Subscription{
		sub("by-status", "renamed", "old.v1"), sub("by-package", "leftover", ""), sub("by-catalog", "by-hand", ""), sub("fresh", "fresh", ""),
		sub("a-generated", "leftover", "leftover.v1"), sub("a-twin", "renamed", ""),
	}
	subs[4].Annotations = map[string]string{render.AnnotationGeneratedBy: "plan"}
	var got []string
	for name, op := range Survey(all).Link(Governing(subs), func(sub *v1alpha1.Subscription, csv string) bool { return csv == sub.Spec.Package+".v1" }) {
		got = append(got, name+"="+op.CSV.Name)
	}
	slices.Sort(got)
	if want := []string{"by-catalog=by-hand.v1", "by-package=leftover.v1", "by-status=renamed.v2"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPropertiesOfACSVWithAMalformedAnnotation(t *testing.T) {
	op := &Operator{CSV: &csvs("shop.v1")[0]}
	op.CSV.Annotations = map[string]string{render.AnnotationProperties: "{"}
	op.CSV.Spec.CustomResourceDefinitions.Owned = []v1alpha1.CRDDescription{{Name: "widgets.example.com", Version: "v1", Kind: "Widget"}}
	properties, problem := op.Properties("shop")
	if problem == nil || len(properties) != 2 || string(properties[0].Value) != `{"group":"example.com","kind":"Widget","version":"v1"}` {
		t.Errorf("got %s, %v", properties, problem)
	}
}

func TestPromote(t *testing.T) {
	for _, c := range []struct{ in, name, from, want string }{
		{"b>a a>gone", "a", "b", "b> a>b"},
		{"b>a", "a", "b", "b>"},
		{"c>b b>a a", "b", "c", "c>a b>c"},
		{"c>b b>a a", "a", "c", "b> a>c"},
		{"b>a a>b", "a", "b", "b>"},
		{"b a>b", "a", "b", ""},
		{"a", "b", "a", ""},
	} {
		var got []string
		for _, edge := range Promote(csvs(strings.Fields(c.in)...), c.name, c.from) {
			got = append(got, edge.CSV.Name+">"+edge.Replaces)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s over %s in %q: got %v, want %q", c.name, c.from, c.in, got, c.want)
		}
	}
}
