package tenancy

import (
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
)

func TestOf(t *testing.T) {
	type spec = operatorsv1.OperatorGroupSpec
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}
	namespaces := []corev1.Namespace{
		{ObjectMeta: metav1.ObjectMeta{Name: "y", Labels: selector.MatchLabels}},
		{ObjectMeta: metav1.ObjectMeta{Name: "x", Labels: selector.MatchLabels}},
		{ObjectMeta: metav1.ObjectMeta{Name: "z"}},
	}
	for name, tc := range map[string]struct {
		specs   []spec
		targets string
		code    finding.Code
	}{
		"none":                  {code: finding.NoOperatorGroup},
		"two":                   {specs: []spec{{}, {}}, code: finding.TooManyOperatorGroups},
		"empty spec":            {specs: []spec{{}}},
		"empty selector":        {specs: []spec{{Selector: &metav1.LabelSelector{}}}},
		"own, repeated":         {specs: []spec{{TargetNamespaces: []string{"ns", "ns"}}}, targets: "ns"},
		"list before selector":  {specs: []spec{{TargetNamespaces: []string{"ns"}, Selector: selector}}, targets: "ns"},
		"selector":              {specs: []spec{{Selector: selector}}, targets: "x,y"},
		"selector is never all": {specs: []spec{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"a": "c"}}}}, code: finding.NoTargetNamespaces},
		"invalid selector":      {specs: []spec{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": "c"}}}}, code: finding.InvalidOperatorGroup},
		"other namespaces":      {specs: []spec{{TargetNamespaces: []string{"z", "absent"}}}, targets: "absent,z"},
		"empty name":            {specs: []spec{{TargetNamespaces: []string{""}}}, code: finding.InvalidOperatorGroup},
	} {
		var groups []operatorsv1.OperatorGroup
		for _, s := range tc.specs {
			groups = append(groups, operatorsv1.OperatorGroup{Spec: s})
		}
		group, problem := Of("ns", groups, namespaces)
		var code finding.Code
		if problem != nil {
			code = problem.Code
		}
		if code != tc.code || strings.Join(group.Targets, ",") != tc.targets || group.Global() != (code == "" && tc.targets == "") {
			t.Errorf("%s: got %+v, %v", name, group, problem)
		}
	}
}

func TestAdmitSuggestsAGroupThatSuitsAll(t *testing.T) {
	own, all := fixture.Supporting(v1alpha1.InstallModeTypeOwnNamespace), fixture.Supporting(v1alpha1.InstallModeTypeAllNamespaces)
	group := Group{Namespace: "ns", Targets: []string{"ns"}}
	if f := group.Admit(own); f != nil {
		t.Error(f)
	}
	if f := group.Admit(all); f == nil || !strings.Contains(f.Remedy, "empty spec") {
		t.Errorf("got %v", f)
	}
	if f := group.Admit(all, own); f == nil || !strings.Contains(f.Remedy, "another version") {
		t.Errorf("got %v", f)
	}
	if f := group.Admit(fixture.Supporting(v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeOwnNamespace)); f == nil || f.Code != finding.InvalidInstallModes {
		t.Errorf("got %v", f)
	}
}
