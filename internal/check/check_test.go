package check

import (
	"errors"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

var (
	shop  = fixture.Operator{Package: "shop", Version: "1.0.0"}
	group = tenancy.Group{Namespace: "ns", Targets: []string{"ns"}}
)

func TestRules(t *testing.T) {
	route := schema.GroupVersionKind{Group: "route.openshift.io", Version: "v1", Kind: "Route"}
	native := func(op *render.Operator, gvk schema.GroupVersionKind) {
		op.CSV.Spec.NativeAPIs = []metav1.GroupVersionKind{metav1.GroupVersionKind(gvk)}
	}
	minKube := func(least, have string) func(*Input, *render.Operator) {
		return func(in *Input, op *render.Operator) { op.CSV.Spec.MinKubeVersion, in.Facts.KubeVersion = least, have }
	}
	// shared has the cluster's CRD serve only v2, for another install.
	shared := func(owner string) func(*Input, *render.Operator) {
		return func(in *Input, _ *render.Operator) {
			live := shop.CRD()
			live.Spec.Versions[0].Name = "v2"
			in.Facts.CRDs[live.Name] = &LiveCRD{CRD: live, Owners: []types.NamespacedName{{Namespace: "other", Name: owner}}}
		}
	}
	for name, tc := range map[string]struct {
		edit func(*Input, *render.Operator)
		// want has the codes, with a question mark after that of a warning.
		want []string
	}{
		"fit":                       {edit: func(*Input, *render.Operator) {}},
		"vendor suffix":             {edit: minKube("1.34.2", "v1.34.2-gke.1")},
		"short minKubeVersion":      {edit: minKube("v1.20", "v1.34.2+k3s1")},
		"old cluster":               {minKube("1.35.0", "v1.34.9"), []string{"KubernetesTooOld"}},
		"malformed minKubeVersion":  {minKube("new", "v1.34.9"), []string{"InvalidManifest"}},
		"malformed cluster version": {minKube("1.20.0", "dev"), []string{"CheckSkipped?"}},
		"unserved kind":             {func(_ *Input, op *render.Operator) { native(op, route) }, []string{"KindNotServed"}},
		"kind that the plan brings": {edit: func(_ *Input, op *render.Operator) {
			native(op, schema.GroupVersionKind{Group: shop.Group(), Version: "v1", Kind: "Widget"})
		}},
		"owned version is unserved":  {func(_ *Input, op *render.Operator) { op.CRDs[0].Spec.Versions[0].Served = false }, []string{"KindNotServed"}},
		"name is no label value":     {func(_ *Input, op *render.Operator) { op.CSV.Name += "+build" }, []string{"InvalidManifest"}},
		"other strategy":             {func(_ *Input, op *render.Operator) { op.CSV.Spec.InstallStrategy.StrategyName = "helm" }, []string{"InvalidInstallStrategy"}},
		"shared CRD lacks a version": {shared("shop.v2.0.0"), []string{"SharedCRD"}},
		"shared with the same CSV":   {edit: shared(shop.Name())},
		"discovery fails": {func(in *Input, op *render.Operator) {
			native(op, route)
			in.Facts.Kinds[route] = Served{Err: errors.New("down")}
		}, []string{"CheckSkipped?"}},
		"required CRD is absent": {func(_ *Input, op *render.Operator) {
			op.CSV.Spec.CustomResourceDefinitions.Required = []v1alpha1.CRDDescription{{Name: "gadgets.example.com", Version: "v1"}}
		}, []string{"KindNotServed"}},
		"a CRD that cannot be used is not also called absent": {edit: func(_ *Input, op *render.Operator) {
			op.CRDs, op.UnusableCRDs = nil, []string{op.CRDs[0].Name}
		}},
		"APIService without its Deployment": {func(_ *Input, op *render.Operator) {
			op.CSV.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{{}}
		}, []string{"InvalidWebhookDescription"}},
		"OLM's own CRD": {func(_ *Input, op *render.Operator) {
			op.CRDs = append(op.CRDs, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "subscriptions.operators.coreos.com"}})
		}, []string{"ReservedCRD"}},
		"neighbour has the Deployment": {func(in *Input, _ *render.Operator) {
			other := fixture.Operator{Package: "other", Version: "1.0.0"}.CSV()
			other.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Name = "shop"
			in.Neighbours = append(in.Neighbours, other)
		}, []string{"OwnerConflict"}},
		"objects cannot be listed": {func(in *Input, op *render.Operator) {
			in.Facts.CRDs[op.CRDs[0].Name] = &LiveCRD{CRD: shop.CRD(), Stored: Stored{Err: errors.New("down")}}
		}, []string{"CheckSkipped?"}},
	} {
		op := &render.Operator{CSV: shop.CSV(), CRDs: []*apiextensionsv1.CustomResourceDefinition{shop.CRD()}}
		in := Input{Group: group, Operators: []*render.Operator{op}, Facts: Facts{Kinds: map[schema.GroupVersionKind]Served{}, CRDs: map[string]*LiveCRD{}}}
		tc.edit(&in, op)
		var got []string
		for _, f := range Run(in)[0] {
			got = append(got, string(f.Code)+map[bool]string{true: "?"}[f.Warning])
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, Run(in)[0], tc.want)
		}
	}
}

func withSpec(t *testing.T, text string) *apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	spec := props{Type: "object"}
	if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	crd := shop.CRD()
	schemaOf(&crd.Spec.Versions[0]).Properties["spec"] = spec
	return crd
}

func TestNarrows(t *testing.T) {
	// Each pair is a narrow schema and a wider one.
	for _, pair := range [][2]string{
		{"{properties: {a: {type: string}}}", "{properties: {a: {type: string, description: new}, b: {type: string}}}"},
		{"{required: [a, b]}", "{required: [a]}"},
		{"{properties: {a: {enum: [x]}}}", "{properties: {a: {enum: [x, z]}}}"},
		{"{properties: {a: {enum: [x]}}}", "{properties: {a: {}}}"},
		{"{properties: {a: {items: {properties: {}}}}}", "{properties: {a: {items: {properties: {b: {}}}}}}"},
		{"{additionalProperties: {properties: {}}}", "{additionalProperties: {properties: {b: {}}}}"},
	} {
		narrow, wide := withSpec(t, pair[0]), withSpec(t, pair[1])
		if narrows(narrow, wide) || !narrows(wide, narrow) || narrows(wide, wide) {
			t.Errorf("%s must be narrower than %s", pair[0], pair[1])
		}
	}
	open := withSpec(t, "{x-kubernetes-preserve-unknown-fields: true}")
	if !narrows(open, withSpec(t, "{x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: string}}}")) {
		t.Error("describing a field of an open object narrows it")
	}
}
