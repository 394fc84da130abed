package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
)

// cmd/davit tests the causes on a real API server. These need a clock, or objects that it would not have.

var start = metav1.NewTime(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "ns", Name: name, CreationTimestamp: start}
}

func subscribed() *Namespace {
	ns := &Namespace{Name: "ns", Subscriptions: []*v1alpha1.Subscription{{
		ObjectMeta: named("shop"), Spec: &v1alpha1.SubscriptionSpec{Package: "shop", CatalogSource: "main", CatalogSourceNamespace: "ns"},
	}}}
	ns.Catalogs, ns.Read.CSVs = []*Catalog{{Key: types.NamespacedName{Namespace: "ns", Name: "main"}}}, true
	return ns
}

func TestAStepIsStuckOnlyOnceItHasHadTime(t *testing.T) {
	for name, c := range map[string]struct {
		edit   func(*Namespace)
		code   finding.Code
		remedy string
	}{
		"no plan": {func(*Namespace) {}, finding.NoProgress, "catalog-operator"},
		"a plan": {func(ns *Namespace) {
			ns.Plans = []*v1alpha1.InstallPlan{{ObjectMeta: named("plan"), Status: v1alpha1.InstallPlanStatus{Phase: v1alpha1.InstallPlanPhaseInstalling}}}
			ns.Subscriptions[0].Status.InstallPlanRef = &corev1.ObjectReference{Name: "plan"}
		}, finding.NoProgress, "catalog-operator"},
		"a CSV": {func(ns *Namespace) {
			ns.CSVs, ns.Subscriptions[0].Status.InstalledCSV = []*v1alpha1.ClusterServiceVersion{{ObjectMeta: named("shop.v1")}}, "shop.v1"
		}, finding.NoProgress, "get events"},
		"a catalog whose pod is ready": {func(ns *Namespace) {
			c := ns.Catalogs[0]
			c.Source = &v1alpha1.CatalogSource{ObjectMeta: named("main"), Status: v1alpha1.CatalogSourceStatus{
				GRPCConnectionState: &v1alpha1.GRPCConnectionState{LastObservedState: "CONNECTING"},
			}}
			c.Pods = []corev1.Pod{{ObjectMeta: named("pod"), Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}}
		}, finding.CatalogUnavailable, "port 50051"},
	} {
		after := func(d time.Duration) *Item {
			ns := subscribed()
			c.edit(ns)
			return Diagnose(&Facts{Manager: OLM, Now: start.Add(d), Namespaces: []*Namespace{ns}}).Items[0]
		}
		if early := after(patience - time.Second); early.State != Progressing || len(finding.Blocking(early.Findings)) > 0 {
			t.Errorf("%s, early: %s with %v", name, early.State, early.Findings)
		}
		late := after(patience)
		if late.State != Stuck || late.Findings[0].Code != c.code || !strings.Contains(late.Findings[0].Remedy, c.remedy) {
			t.Errorf("%s, late: %s with %v", name, late.State, late.Findings)
		}
	}
}

func TestOnlyNamesGoIntoCommands(t *testing.T) {
	ns := subscribed()
	ns.CSVs = []*v1alpha1.ClusterServiceVersion{{ObjectMeta: named("shop.v1")}}
	ns.Subscriptions[0].Status.InstallPlanRef = &corev1.ObjectReference{Name: "plan --all"}
	f := Diagnose(&Facts{Manager: OLM, Now: start.Time, Namespaces: []*Namespace{ns}}).Items[0].Findings[0]
	if !strings.Contains(f.Remedy, "`kubectl -n ns delete csv/shop.v1`") {
		t.Error(f)
	}
}

func TestACircleOfReplacementsIsReported(t *testing.T) {
	ns := &Namespace{Name: "ns", CSVs: []*v1alpha1.ClusterServiceVersion{
		{ObjectMeta: named("a.v1"), Spec: v1alpha1.ClusterServiceVersionSpec{Replaces: "a.v2"}},
		{ObjectMeta: named("a.v2"), Spec: v1alpha1.ClusterServiceVersionSpec{Replaces: "a.v1"}},
	}}
	if items := Diagnose(&Facts{Manager: OLM, Namespaces: []*Namespace{ns}}).Items; len(items) != 2 {
		t.Errorf("got %d items", len(items))
	}
}

func TestFromConditionPartsOnlyWhatIsClear(t *testing.T) {
	cause := func(text string) *finding.Finding {
		return finding.New(finding.KindNotServed, "", "%s", text).WithRemedy("mend it")
	}
	flat := finding.Join([]*finding.Finding{cause("a; b"), cause("c"), cause("d")})
	for f, parts := range map[*finding.Finding]int{flat: 3, finding.Join([]*finding.Finding{flat, cause("e")}): 0, cause("exit: (1) only"): 0} {
		got := fromCondition(v1alpha1.SubscriptionCondition{Message: f.Error()})
		if len(got.Causes) != parts || got.Remedy != "mend it" || got.Error() != f.Error() {
			t.Errorf("%q became %q, in %d parts", f.Error(), got.Error(), len(got.Causes))
		}
	}
}
