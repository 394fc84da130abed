package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func TestClusterProxy(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	o := fixture.Operator{Package: "proxied", Version: "1.0.0"}
	n := ownWorld(t, nil).Tenant(t, o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	awaitVariables := func(want ...string) {
		t.Helper()
		sandboxtest.Eventually(t, fmt.Sprint("the variables ", want), func() error {
			var got []string
			for _, v := range rig.Get[appsv1.Deployment](n, o.Package).Spec.Template.Spec.Containers[0].Env {
				if strings.HasSuffix(v.Name, "_PROXY") {
					got = append(got, v.Name+"="+v.Value)
				}
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("they are %v", got)
			}
			return nil
		})
	}

	// The API appears while the manager runs.
	api := o.CRD()
	api.Name, api.Spec.Group, api.Spec.Scope = "proxies.config.openshift.io", "config.openshift.io", apiextensionsv1.ClusterScoped
	api.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{Kind: "Proxy", Plural: "proxies"}
	api.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	n.Create(api)
	proxy := &unstructured.Unstructured{}
	n.Must(proxy.UnmarshalJSON([]byte(`{"apiVersion": "config.openshift.io/v1", "kind": "Proxy", "metadata": {"name": "cluster"},
		"spec": {"httpsProxy": "http://unchecked.invalid"}, "status": {"httpProxy": "http://a.invalid", "httpsProxy": "", "noProxy": ".svc"}}`)))
	sandboxtest.Eventually(t, "the Proxy to be created", func() error { return n.Client.Create(t.Context(), proxy) })
	awaitVariables("HTTP_PROXY=http://a.invalid", "NO_PROXY=.svc")

	n.Must(n.Client.Patch(t.Context(), proxy, client.RawPatch(types.MergePatchType, []byte(`{"status": {"httpsProxy": "http://b.invalid"}}`))))
	all := []string{"HTTP_PROXY=http://a.invalid", "HTTPS_PROXY=http://b.invalid", "NO_PROXY=.svc"}
	awaitVariables(all...)

	rig.Edit(n, o.Package, func(sub *subscription) {
		sub.Spec.Config = &v1alpha1.SubscriptionConfig{Env: []corev1.EnvVar{{Name: "NO_PROXY", Value: "*"}}}
	})
	awaitVariables("NO_PROXY=*")
	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.Config = nil })
	awaitVariables(all...)

	n.Delete(proxy)
	awaitVariables()
	n.AwaitSucceeded(o.Name())
}
