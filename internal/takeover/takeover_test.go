package takeover

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
