package kubeapi_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/kubeapi"
)

// TestTablesAgreeWithTheLibrary fails when a newer Kubernetes adds or removes an API.
func TestTablesAgreeWithTheLibrary(t *testing.T) {
	checked := 0
	for gvk, typ := range scheme.Scheme.AllKnownTypes() {
		listed := scheme.Scheme.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		if !listed || strings.Contains(gvk.Version, "alpha") || strings.HasPrefix(gvk.Kind, "API") {
			continue
		}
		checked++
		want := kubeapi.Release(0)
		if lifecycle, ok := reflect.New(typ).Interface().(interface{ APILifecycleRemoved() (int, int) }); ok {
			if _, minor := lifecycle.APILifecycleRemoved(); kubeapi.Release(minor) <= kubeapi.Newest {
				want = kubeapi.Release(minor)
			}
		}
		if got, _ := kubeapi.Removed(gvk); got.Release != want {
			t.Errorf("%v: removed in %v, want %v", gvk, got.Release, want)
		}
		plural, _ := meta.UnsafeGuessKindToResource(gvk)
		if resources, _ := kubeapi.Resources(gvk.Group); want == 0 && !slices.Contains(resources, plural.Resource) {
			t.Errorf("the group %q lacks %s", gvk.Group, plural.Resource)
		}
	}
	if checked < 100 {
		t.Errorf("the library has only %d kinds", checked)
	}
}

func TestUses(t *testing.T) {
	csv := &v1alpha1.ClusterServiceVersion{}
	csv.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: "batch", Version: "v1", Kind: "CronJob"}, {Group: "batch", Version: "v1beta1", Kind: "CronJob"}}
	csv.Spec.InstallStrategy.StrategySpec.Permissions = []v1alpha1.StrategyDeploymentPermissions{{Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"extensions"}, Resources: []string{"deployments", "ingresses"}},
		{APIGroups: []string{"apps"}, Resources: []string{"*"}},
	}}}
	whole := &bundle.Bundle{CSV: csv, Manifests: []bundle.Manifest{
		{GVK: schema.FromAPIVersionAndKind("policy/v1beta1", "PodDisruptionBudget")},
		{GVK: schema.FromAPIVersionAndKind("rbac.authorization.k8s.io/v1beta1", "Role"), JSON: []byte(`{}`)},
	}}
	const native, ingress = "CronJob 1.25 spec.nativeAPIs[1] true", "Ingress 1.22 spec.install.spec.permissions[0].rules[0].resources[1] false"
	for _, c := range []struct {
		bundle *bundle.Bundle
		upTo   string
		want   []string
	}{
		{&bundle.Bundle{CSV: csv}, "v1.25.3-gke.1", []string{native, ingress}},
		{whole, "1.21", nil},
		{whole, "1.24", []string{"Role 1.22 apiVersion false", ingress}},
		{whole, "1.30.0", []string{native, "PodDisruptionBudget 1.25 apiVersion true", "Role 1.22 apiVersion false", ingress}},
	} {
		release, err := kubeapi.ParseRelease(c.upTo)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, u := range kubeapi.Uses(c.bundle, release) {
			got = append(got, fmt.Sprintf("%s %s %s %t", u.Kind, u.Release, u.Field, u.Blocks()))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("up to %s: got %q, want %q", c.upTo, got, c.want)
		}
	}
	for _, text := range []string{"", "1", "4.16", "latest"} {
		if _, err := kubeapi.ParseRelease(text); err == nil {
			t.Errorf("%q passes for a release", text)
		}
	}
}
