package userroles

import (
	"cmp"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// The names are those that OLM wrote for this group and API.
func TestNamesAreOLMs(t *testing.T) {
	a := api{group: "shop.example.com", version: "v1", kind: "Widget", resource: "widgets", name: "widgets.shop.example.com"}
	const label = "olm.opgroup.permissions/aggregate-to-28800c6c9f7b70f9-admin"
	if role := a.roles()[0]; role.Name != "widgets.shop.example.com-v1-admin" || role.Labels[label] != "true" {
		t.Errorf("got %v", role)
	}
	role := groupRoles(tenancy.Group{Namespace: "operators", Name: "global-operators"}, []string{a.key()})[0]
	if role.Name != "olm.og.global-operators.admin-5UD4U2IfBGbw51Qy2Jaefk1uawvkj2OJILlc3w" || role.AggregationRule.ClusterRoleSelectors[0].MatchLabels[label] != "true" {
		t.Errorf("got %v", role)
	}
}

func TestALongGroupNameMakesValidLabels(t *testing.T) {
	role := groupRoles(tenancy.Group{Namespace: "ns", Name: strings.Repeat("a", 62) + "-long"}, nil)[0]
	if errs := validation.ValidateLabels(role.Labels, nil); len(errs) > 0 {
		t.Error(errs)
	}
}

func TestSomebodyElsesRoleIsLeftAlone(t *testing.T) {
	desired := api{name: "widgets", source: metav1.OwnerReference{UID: "uid"}}.roles()[0]
	live := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: desired.Name}}
	if next := update(live, desired); next != nil {
		t.Errorf("it is to become %v", next)
	}
	if live.OwnerReferences = desired.OwnerReferences; update(live, desired) == nil {
		t.Error("the API's own role is not put right")
	}
}

func TestWhichClaimsCount(t *testing.T) {
	type crd = apiextensionsv1.CustomResourceDefinition
	// A scene has the CRD and the APIService for things, of which the CSV claims one.
	type scene struct {
		evidence
		crd      *crd
		service  *apiregistrationv1.APIService
		others   []apiregistrationv1.APIService
		resource string
	}
	ownedIn := func(namespace string) map[string]string {
		return render.OwnerLabels(&metav1.ObjectMeta{Namespace: namespace, Name: "csv"})
	}
	plannedFor := func(s *scene, namespace string) {
		render.MarkCRD(s.crd, s.crd, []types.NamespacedName{{Namespace: namespace, Name: "csv"}})
	}
	alsoServed := func(s *scene, labels map[string]string) {
		s.others = append(s.others, apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: "v0", Labels: labels}})
	}
	builtIn := map[string]string{labelAutomanaged: "onstart"}
	for name, tc := range map[string]struct {
		group      string
		aggregated bool
		edit       func(*scene)
		counts     bool
	}{
		"planned":                     {edit: func(s *scene) { plannedFor(s, "ns"); s.held, s.group.Account = nil, "scoped" }, counts: true},
		"by hand":                     {edit: func(s *scene) { alsoServed(s, map[string]string{labelAutomanaged: "true"}) }, counts: true},
		"no CRD, as for secrets":      {edit: func(s *scene) { s.crd = nil }},
		"a version that is not there": {edit: func(s *scene) { s.crd.Spec.Versions[0].Served = false }},
		"not held by the group":       {edit: func(s *scene) { s.group.Provided = nil }},
		"another namespace's":         {edit: func(s *scene) { plannedFor(s, "other") }},
		"a controller's":              {edit: func(s *scene) { s.crd.OwnerReferences = make([]metav1.OwnerReference, 1) }},
		"Helm's":                      {edit: func(s *scene) { s.crd.Labels = map[string]string{labelManagedBy: "Helm"} }},
		"by hand in a scoped group":   {edit: func(s *scene) { s.group.Account = "scoped" }},
		"by hand without any right":   {edit: func(s *scene) { s.held = nil }},
		"OLM's":                       {group: "operators.coreos.com", edit: func(s *scene) { plannedFor(s, "ns") }},
		"davit's":                     {group: "catalogs.davit.dev", edit: func(s *scene) { plannedFor(s, "ns") }},
		"a CRD named after RBAC":      {group: rbacv1.GroupName, edit: func(s *scene) { plannedFor(s, "ns"); alsoServed(s, builtIn) }},
		"a CRD in an aggregated API":  {edit: func(s *scene) { plannedFor(s, "ns"); alsoServed(s, nil) }},

		"its APIService":            {aggregated: true, edit: func(*scene) {}, counts: true},
		"another's APIService":      {aggregated: true, edit: func(s *scene) { s.service.Labels = ownedIn("other") }},
		"a new version of secrets":  {aggregated: true, edit: func(s *scene) { s.resource = "secrets"; alsoServed(s, builtIn) }},
		"a new version of a rival":  {aggregated: true, edit: func(s *scene) { alsoServed(s, ownedIn("other")) }},
		"a new version of some CRD": {aggregated: true, edit: func(s *scene) { s.crd = &crd{} }},
		"every resource":            {aggregated: true, edit: func(s *scene) { s.resource = "*" }},
	} {
		group := cmp.Or(tc.group, "example.com")
		s := &scene{resource: "things", evidence: evidence{
			group: tenancy.Group{Namespace: "ns", Provided: []string{"Thing.v1." + group}},
			held:  []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{"things"}, Verbs: []string{"list"}}},
		}}
		csv := &v1alpha1.ClusterServiceVersion{}
		if tc.aggregated {
			s.service = &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: "v1." + group, Labels: ownedIn("ns")}}
			tc.edit(s)
			s.others = append(s.others, *s.service)
			csv.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{{Name: s.resource, Group: group, Version: "v1", Kind: "Thing"}}
		} else {
			s.crd = &crd{Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: group, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Thing", Plural: "things"},
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true}},
			}}
			tc.edit(s)
			csv.Spec.CustomResourceDefinitions.Owned = []v1alpha1.CRDDescription{{Name: "things." + group, Version: "v1", Kind: "Thing"}}
		}
		s.crds, s.services = map[string]*crd{"things." + group: s.crd}, map[string][]apiregistrationv1.APIService{group: s.others}
		if got := s.provided(csv); (len(got) == 1) != tc.counts {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
