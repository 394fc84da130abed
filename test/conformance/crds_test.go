package conformance

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

type crdSchema = apiextensionsv1.JSONSchemaProps

func widgetFields(c *crd) map[string]crdSchema {
	return c.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

// withField gives the spec of o's Widgets a field.
func withField(o fixture.Operator, name string, schema crdSchema) fixture.Operator {
	o.EditCRD = func(c *crd) { widgetFields(c)[name] = schema }
	return o
}

// withCRDVersions has o serve those versions, of which it owns and stores the first.
func withCRDVersions(o fixture.Operator, names ...string) fixture.Operator {
	o.EditCSV = func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = names[0] }
	o.EditCRD = func(c *crd) {
		version := c.Spec.Versions[0]
		c.Spec.Versions = nil
		for i, name := range names {
			version.Name, version.Storage = name, i == 0
			c.Spec.Versions = append(c.Spec.Versions, version)
		}
	}
	return o
}

func installedAlongside(n *rig.Namespace, o fixture.Operator) []string {
	n.Helper()
	annotations := rig.Get[crd](n, o.CRD().Name).Annotations
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "operatorframework.io/installed-alongside-") })
	return slices.Sorted(maps.Values(annotations))
}

func createSizedWidget(n *rig.Namespace, o fixture.Operator, size string) *unstructured.Unstructured {
	n.Helper()
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o.Group() + "/v1", "kind": "Widget", "spec": map[string]any{"size": size}}}
	widget.SetNamespace(n.Name)
	widget.SetName("sample")
	sandboxtest.Eventually(n.TB, "a Widget to be created", func() error { return admin.Create(n.Context(), widget) })
	return widget
}

func Test82_83_84_85_CRDIsInstalledAndAnnotated(t *testing.T) {
	t.Parallel()
	n, other := tenant(t), tenant(t)
	count := crdSchema{Type: "number", Minimum: new(0.5), Maximum: new(4294967296.0)}
	o := withField(operator(n, "bounded"), "count", count)
	install(n, o)
	rig.Want(n, "the field", widgetFields(rig.Get[crd](n, o.CRD().Name))["count"], count)
	rig.Want(n, "the annotations", installedAlongside(n, o), []string{n.Name + "/" + o.Name()})

	install(other, o)
	rig.Want(n, "the annotations", installedAlongside(n, o), slices.Sorted(slices.Values([]string{n.Name + "/" + o.Name(), other.Name + "/" + o.Name()})))
}

func Test86_87_SchemaChanges(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "schema", "1.0.0", "2.0.0", "3.0.0")
	v[1] = withField(v[1], "size", crdSchema{Type: "string", MaxLength: new(int64(10))})
	v[2] = withField(v[2], "size", crdSchema{Type: "string", MaxLength: new(int64(2))})
	limit := func() int64 { return *widgetFields(rig.Get[crd](n, v[0].CRD().Name))["size"].MaxLength }
	install(n, v[0])
	createSizedWidget(n, v[0], "large")
	upgradeThrough(n, v[:2]...)
	rig.Want(n, "the limit", limit(), 10)

	// There is no plan to fail: the Subscription tells, and nothing is written.
	n.Publish(v...)
	sub := n.AwaitBlocked(v[0].Package, finding.StoredObjectsInvalid, "Widget "+n.Name+"/sample", "spec.size")
	rig.Want(n, "InstallPlanFailed", rig.Is(sub, v1alpha1.SubscriptionInstallPlanFailed), true)
	rig.Want(n, "the limit", limit(), 10)
	n.WantCSVs(v[1].Name())
}

func Test88_89_91_92_VersionsComeAndGo(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "moving", "1.0.0", "2.0.0", "3.0.0")
	v[1], v[2] = withCRDVersions(v[1], "v2", "v1"), withCRDVersions(v[2], "v2")
	name := v[0].CRD().Name
	served := func() (names []string) {
		for _, version := range rig.Get[crd](n, name).Spec.Versions {
			names = append(names, version.Name)
		}
		return names
	}
	install(n, v[0])
	upgradeThrough(n, v[:2]...)
	rig.Want(n, "the versions", served(), []string{"v2", "v1"})
	rig.Await(n, name, func(c *crd) bool { return slices.Equal(c.Status.StoredVersions, []string{"v1", "v2"}) })

	n.Publish(v...)
	n.AwaitBlocked(v[0].Package, finding.StoredVersionRemoved, "risk of data loss")
	rig.Want(n, "the versions", served(), []string{"v2", "v1"})
	trimmed := rig.Get[crd](n, name)
	trimmed.Status.StoredVersions = []string{"v2"}
	n.Must(admin.Status().Update(t.Context(), trimmed))
	n.AwaitLatest(v[0].Package, v[2].Name())
	rig.Want(n, "the versions", served(), []string{"v2"})
}

func Test90_CRDThatIsOnlyRequiredIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	provider, v := operator(n, "provider"), versions(n, "user", "1.0.0", "2.0.0")
	for i := range v {
		v[i].EditCSV = func(c *csv) {
			c.Spec.CustomResourceDefinitions.Required = provider.CSV().Spec.CustomResourceDefinitions.Owned
		}
	}
	install(n, provider)
	before := rig.Get[crd](n, provider.CRD().Name)
	install(n, provider, v[0])
	upgradeThrough(n, provider, v[0], withField(v[1], "more", crdSchema{Type: "string"}))
	rig.Want(n, "the generation", rig.Get[crd](n, before.Name).Generation, before.Generation)
	rig.Want(n, "the annotations", installedAlongside(n, provider), []string{n.Name + "/" + provider.Name()})
}
