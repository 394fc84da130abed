package takeover

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

func TestLedgerFormat1(t *testing.T) {
	stored := map[string]string{
		"format": "1", "trial": "T",
		"report":        `{"trial":"T","catalogs":[{"namespace":"olm","name":"a","packages":3,"dropped":1},{"namespace":"olm","name":"b","problem":"denied"}]}`,
		"packageServer": `{"metadata":{"name":"packageserver","namespace":"olm"},"spec":{"displayName":"Package Server"}}`,
	}
	l, err := ReadLedger(&corev1.ConfigMap{Data: stored})
	if err != nil {
		t.Fatal(err)
	}
	want := []Reading{{Namespace: "olm", Name: "a", Packages: 3, Dropped: 1}, {Namespace: "olm", Name: "b", Problem: "denied"}}
	if l.Trial != "T" || !slices.Equal(l.Report.Catalogs, want) || l.PackageServer.Spec.DisplayName != "Package Server" {
		t.Errorf("read %+v", l)
	}
	if written := l.Data(); written["report"] != stored["report"] || !slices.Equal(slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(stored))) {
		t.Errorf("wrote %v", written)
	}

	for key, value := range map[string]string{"format": "2", "report": "{"} {
		damaged := maps.Clone(stored)
		damaged[key] = value
		_, err := ReadLedger(&corev1.ConfigMap{Data: damaged})
		if f, is := errors.AsType[*finding.Finding](err); !is || f.Code != finding.TakeoverUnreadable {
			t.Errorf("with %s = %s: got %v", key, value, err)
		}
	}
}

func TestGlobalNamespaceIsReadAsOLMReadsIt(t *testing.T) {
	own := corev1.EnvVar{Name: "NS", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}}
	for _, tc := range []struct {
		args []string
		want string
	}{
		{[]string{"--namespace", "market"}, "market"},
		{[]string{"-namespace=market"}, "market"},
		{[]string{"--namespace=first", "--namespace", "last"}, "last"},
		{[]string{"--namespace", "$(NS)"}, "home"},
		{[]string{"--namespaces=other", "--namespace"}, ""},
	} {
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "home", Labels: map[string]string{labelApp: catalogOperator}}}
		d.Spec.Template.Spec.Containers = []corev1.Container{{Args: tc.args, Env: []corev1.EnvVar{own}}}
		if got := (OLM{{Deployment: d}}).GlobalNamespace(); got != tc.want {
			t.Errorf("%v: got %q, want %q", tc.args, got, tc.want)
		}
	}
}

func TestHoldup(t *testing.T) {
	plan := func(phase v1alpha1.InstallPlanPhase, approved bool) []*v1alpha1.InstallPlan {
		return []*v1alpha1.InstallPlan{{
			ObjectMeta: metav1.ObjectMeta{Name: "p", UID: "u"}, Spec: v1alpha1.InstallPlanSpec{Approved: approved}, Status: v1alpha1.InstallPlanStatus{Phase: phase},
		}}
	}
	for _, tc := range []struct {
		approval   v1alpha1.Approval
		unresolved corev1.ConditionStatus
		plans      []*v1alpha1.InstallPlan
		want       string
	}{
		{unresolved: corev1.ConditionFalse, plans: plan(v1alpha1.InstallPlanPhaseComplete, true)},
		{plans: plan(v1alpha1.InstallPlanPhaseInstalling, true)},
		{approval: v1alpha1.ApprovalManual, want: "Subscription s is Manual"},
		{unresolved: corev1.ConditionTrue, want: "Subscription s has ResolutionFailed"},
		{plans: plan(v1alpha1.InstallPlanPhaseRequiresApproval, false), want: "InstallPlan p is not approved"},
		{plans: plan(v1alpha1.InstallPlanPhaseFailed, true), want: "InstallPlan p has failed"},
	} {
		sub := &v1alpha1.Subscription{
			ObjectMeta: metav1.ObjectMeta{Name: "s"}, Spec: &v1alpha1.SubscriptionSpec{InstallPlanApproval: tc.approval},
			Status: v1alpha1.SubscriptionStatus{
				InstallPlanRef: &corev1.ObjectReference{UID: "u"},
				Conditions:     []v1alpha1.SubscriptionCondition{{Type: v1alpha1.SubscriptionResolutionFailed, Status: tc.unresolved}},
			},
		}
		if got := Holdup([]*v1alpha1.Subscription{sub}, tc.plans); got != tc.want {
			t.Errorf("got %q, want %q", got, tc.want)
		}
	}
}

func TestOLMsNextPlanGetsAFreeNumber(t *testing.T) {
	plan := func(namespace string, generation int) *v1alpha1.InstallPlan {
		return &v1alpha1.InstallPlan{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: "kept"}, Spec: v1alpha1.InstallPlanSpec{Generation: generation}}
	}
	sub := &v1alpha1.Subscription{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team"},
		Status:     v1alpha1.SubscriptionStatus{InstallPlanRef: &corev1.ObjectReference{UID: "abandoned"}, InstallPlanGeneration: 4},
	}
	status := StatusForOLM(sub, []*v1alpha1.InstallPlan{plan("team", 3), plan("team", 1), plan("other", 9)})
	if status.InstallPlanRef != nil || status.InstallPlanGeneration != 3 {
		t.Errorf("got the plan %v and the generation %d, want none and 3", status.InstallPlanRef, status.InstallPlanGeneration)
	}
}

func TestUnreadable(t *testing.T) {
	dropped := []metav1.Condition{{Type: davit.ConditionContentDropped, Status: metav1.ConditionTrue}}
	for _, tc := range []struct {
		spec       v1alpha1.CatalogSourceSpec
		conditions []metav1.Condition
		want       string
	}{
		{spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc}},
		{spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Address: "server:50051"}, conditions: dropped},
		{spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc}, conditions: dropped, want: "ContentDropped"},
		{spec: v1alpha1.CatalogSourceSpec{SourceType: davit.SourceTypeUpload}, want: "build a catalog image"},
		{spec: v1alpha1.CatalogSourceSpec{SourceType: davit.SourceTypeMarketplace}, want: "OperatorSource"},
	} {
		f := Unreadable(&v1alpha1.CatalogSource{Spec: tc.spec, Status: v1alpha1.CatalogSourceStatus{Conditions: tc.conditions}})
		if (f == nil) != (tc.want == "") || f != nil && !strings.Contains(f.Remedy, tc.want) {
			t.Errorf("%+v: got %v, want a remedy with %q", tc.spec, f, tc.want)
		}
	}
}

func TestDialled(t *testing.T) {
	source := &v1alpha1.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: "olm"},
		Status:     v1alpha1.CatalogSourceStatus{RegistryServiceStatus: &v1alpha1.RegistryServiceStatus{ServiceName: "shop"}},
	}
	service := &corev1.Service{Spec: corev1.ServiceSpec{ClusterIPs: []string{"192.0.2.1"}}}
	pods := []corev1.Pod{{Status: corev1.PodStatus{PodIP: "192.0.2.2"}}}
	for address, want := range map[string]bool{
		"shop:50051": true, "shop.olm.svc:50051": true, "dns:///Shop.olm.svc:50051": true, "192.0.2.1:50051": true, "192.0.2.2:50051": true, "192-0-2-2.olm.pod:50051": true,
		"": false, "shop.other.svc:50051": false, "192.0.2.3:50051": false,
	} {
		if got := Dialled(source, service, pods, []v1alpha1.CatalogSource{{Spec: v1alpha1.CatalogSourceSpec{Address: address}}}); got != want {
			t.Errorf("%q: got %t", address, got)
		}
	}
}
