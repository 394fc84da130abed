package failures

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

func first(pkg string) fixture.Operator { return fixture.Operator{Package: pkg, Version: "1.0.0"} }

// shipping returns o with more manifests.
func shipping(o fixture.Operator, manifests ...string) fixture.Operator {
	files := map[string]string{}
	maps.Copy(files, o.Manifests)
	for _, text := range manifests {
		files[fmt.Sprintf("more-%d.yaml", len(files))] = text
	}
	o.Manifests = files
	return o
}

func deploying(o fixture.Operator, edit func(*appsv1.DeploymentSpec)) fixture.Operator {
	return o.Edited(func(c *csv) { edit(&c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec) })
}

// awaitPrevented returns once o is refused, and requires that nothing of it was written.
func awaitPrevented(n *rig.Namespace, mark int, o fixture.Operator, code finding.Code, fragments ...string) {
	n.Helper()
	n.AwaitBlocked(o.Package, code, fragments...)
	shared.Writes.WantPrevented(n, mark, o.Package)
}

// runAtRest installs o, and returns a mark once the manager has done all that follows from that.
func runAtRest(n *rig.Namespace, o fixture.Operator) int {
	n.Helper()
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	rig.Await(n, o.Package+"."+n.Name, func(index *operatorsv1.Operator) bool {
		return index.Status.Components != nil && slices.ContainsFunc(index.Status.Components.Refs, func(r operatorsv1.RichReference) bool {
			return r.Kind == "Deployment"
		})
	})
	rig.Await[rbacv1.RoleBinding](n, o.Name(), nil)
	return shared.Writes.Mark()
}

// wantWarning requires the latest plan to warn with these words.
func wantWarning(n *rig.Namespace, fragments ...string) {
	n.Helper()
	plans := n.Plans()
	message := plans[len(plans)-1].Status.GetCondition("Warnings").Message
	for _, fragment := range fragments {
		if !strings.Contains(message, fragment) {
			n.Errorf("the plan's warnings lack %q: %s", fragment, message)
		}
	}
}

// bulkyCRD has that many bytes of description in each version.
func bulkyCRD(o fixture.Operator, size int, versions ...string) fixture.Operator {
	o.EditCRD = func(c *crd) {
		c.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = strings.Repeat("x", size)
		for _, name := range versions {
			c.Spec.Versions = append(c.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Served: true, Schema: c.Spec.Versions[0].Schema})
		}
	}
	return o
}

func configMapOf(name string, size int) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {text: %s}}", name, strings.Repeat("x", size))
}

func TestKind12_InstallsIfEachObjectFits(t *testing.T) {
	t.Parallel()
	// The CRD is past etcd's limit as it is sent, and within it as it is stored. The bundle is past that of a request.
	o := shipping(bulkyCRD(first("roomy"), 1100<<10, "v2"), configMapOf("a", 1000<<10), configMapOf("b", 1000<<10))
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "the ConfigMap's size", len(rig.Get[corev1.ConfigMap](n, "b").Data["text"]), 1000<<10)
}

func TestLargeObjectGetsOneDryRun(t *testing.T) {
	t.Parallel()
	o := bulkyCRD(first("tried-once"), 40<<10)
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "dry runs of the CRD", len(shared.Writes.DryRuns("customresourcedefinitions/widgets."+o.Group())), 1)
}

func TestKind12_TooLarge(t *testing.T) {
	t.Parallel()
	annotated := first("oversize-notes").Edited(func(c *csv) { c.Annotations = map[string]string{"alm-examples": strings.Repeat("x", 300<<10)} })
	for _, c := range []struct {
		fixture.Operator
		want []string
	}{
		{bulkyCRD(first("oversize-etcd"), 1600<<10), []string{"CustomResourceDefinition widgets.oversize-etcd", " 1638", "etcd"}},
		{bulkyCRD(first("oversize-request"), 1100<<10, "v2", "v3"), []string{"CustomResourceDefinition widgets.oversize-request", " 3380", "3145728"}},
		{shipping(first("oversize-data"), configMapOf("big", 1025<<10)), []string{"/big", "1049600 bytes of data"}},
		{annotated, []string{"ClusterServiceVersion ", "bytes of annotations", "262144"}},
	} {
		t.Run(c.Package, func(t *testing.T) {
			t.Parallel()
			n := shared.Tenant(t, c.Operator)
			n.Subscribe(c.Package)
			awaitPrevented(n, 0, c.Operator, finding.ObjectTooLarge, c.want...)
			fix := fixture.Operator{Package: c.Package, Version: "1.0.1", Replaces: "1.0.0"}
			shared.Publish(n, fix)
			n.AwaitLatest(c.Package, fix.Name())
		})
	}
}

func TestKind13_NoGroupOrSeveral(t *testing.T) {
	t.Parallel()
	o := first("ungrouped").Edited(func(c *csv) { c.Spec.InstallModes[1].Supported = false })
	n := shared.Namespace(t, o)
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.NoOperatorGroup, "targetNamespaces: ["+n.Name+"]")

	all := n.Group("all")
	n.Group("own", n.Name)
	awaitPrevented(n, 0, o, finding.TooManyOperatorGroups, "all, own")
	n.Delete(all)
	n.AwaitLatest(o.Package, o.Name())
}

func TestKind14_UpgradeDropsTheInstallMode(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("outgrown", "1.0.0", "2.0.0")
	v[1] = v[1].Edited(func(c *csv) { c.Spec.InstallModes[0].Supported = false })
	n := shared.Tenant(t, v[0])
	mark := runAtRest(n, v[0])
	shared.Publish(n, v[1])
	awaitPrevented(n, mark, v[1], finding.UnsupportedInstallMode, "OwnNamespace", "it supports AllNamespaces")
	rig.Want(n, "Ready", rig.Is(rig.Get[subscription](n, "outgrown"), davit.ConditionReady), true)
	n.WantCSVs(v[0].Name())

	rig.Edit(n, "own", func(g *operatorGroup) { g.Spec.TargetNamespaces = nil })
	n.AwaitLatest("outgrown", v[1].Name())
	// Or it would be copied into the namespace of each later test.
	n.Delete(rig.Get[csv](n, v[1].Name()))
}

func TestKind14_OverlappingGroups(t *testing.T) {
	t.Parallel()
	o := first("overlapped").Edited(func(c *csv) {
		c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeMultiNamespace, Supported: true})
	})
	holder, n := shared.Tenant(t, o), shared.Namespace(t)
	runAtRest(holder, o)
	n.Group("wide", n.Name, holder.Name)
	n.Subscribe(o.Package)
	n.AwaitBlocked(o.Package, finding.APIProvidedElsewhere, "Widget.v1."+o.Group(), "OperatorGroup "+holder.Name+"/own")
	shared.Writes.WantPrevented(n, 0)
	holder.AwaitSucceeded(o.Name())

	rig.Edit(n, "wide", func(g *operatorGroup) { g.Spec.TargetNamespaces = []string{n.Name} })
	n.AwaitLatest(o.Package, o.Name())
}

// looseCRD defines a namespaced kind whose spec.size must be a string.
func looseCRD(group, kind string) *crd {
	c := first("any").CRD()
	plural := strings.ToLower(kind) + "s"
	c.Name, c.Spec.Group, c.Spec.Names = plural+"."+group, group, apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural}
	return c
}

func TestKind15_EveryGapAtOnce(t *testing.T) {
	t.Parallel()
	const monitor = "{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: metrics}}"
	o := shipping(first("gapped"), monitor, "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}}",
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {"no key": x}}`).Edited(func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" })
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package)
	awaitPrevented(n, 0, o, finding.KubernetesTooOld, "4 problems", "9.0.0", "Job migrate", "PodMonitor", "/odd, which fails a dry run: data[no key]")

	fix := shipping(fixture.Operator{Package: o.Package, Version: "1.0.1", Replaces: "1.0.0"}, monitor)
	shared.Publish(n, fix)
	awaitPrevented(n, 0, o, finding.KindNotServed, "PodMonitor")
	n.Create(looseCRD("monitoring.coreos.com", "PodMonitor"))
	n.AwaitLatest(o.Package, fix.Name())
}

func TestKind15_KindThatThePlanBrings(t *testing.T) {
	t.Parallel()
	rule := func(size string) string {
		return "{apiVersion: monitoring.coreos.com/v1, kind: PrometheusRule, metadata: {name: alerts}, spec: {size: " + size + "}}"
	}
	v := fixture.Chain("selfserved", "1.0.0", "1.0.1")
	definition := string(fixture.YAML(t, looseCRD("monitoring.coreos.com", "PrometheusRule")))
	n := shared.Tenant(t, shipping(v[0], definition, rule("5")))
	n.Subscribe("selfserved")
	awaitPrevented(n, 0, v[0], finding.DryRunRefused, "PrometheusRule "+n.Name+"/alerts", "spec.size")
	shared.Publish(n, shipping(v[1], definition, rule("five")))
	n.AwaitLatest("selfserved", v[1].Name())
}

func TestPreflightFindsAFaultyConfig(t *testing.T) {
	t.Parallel()
	o := first("misconfigured").WithWebhooks(v1alpha1.ValidatingAdmissionWebhook)
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package, func(spec *v1alpha1.SubscriptionSpec) {
		spec.Config = &v1alpha1.SubscriptionConfig{VolumeMounts: []corev1.VolumeMount{{Name: "nowhere", MountPath: "/data"}}}
	})
	awaitPrevented(n, 0, o, finding.DryRunRefused, "Deployment "+n.Name+"/"+o.Package, "volumeMounts", "nowhere")
	// What passed is not asked again while the plan is refused anyway.
	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.Config.VolumeMounts[0].Name = "elsewhere" })
	n.AwaitBlocked(o.Package, finding.DryRunRefused, "elsewhere")
	rig.Want(n, "dry runs of the Service", len(shared.Writes.DryRuns(n.Name+"/services")), 1)

	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.Config = nil })
	n.AwaitLatest(o.Package, o.Name())
	rig.Want(n, "the warnings", n.Plans()[0].Status.GetCondition("Warnings").Message, "")
}

func TestPreflightRunsAgainAfterApproval(t *testing.T) {
	t.Parallel()
	for resource, want := range map[string]string{"serviceaccounts": "which fails", "pods": "whose pods fail"} {
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			o := first("policed-" + resource)
			n := shared.Tenant(t, o)
			n.Subscribe(o.Package, rig.Manual)
			offer := n.AwaitOffer(o.Package, o.Name())
			allow := n.Require("request.name == 'default'", "", resource)
			n.Approve(offer)
			awaitPrevented(n, 0, o, finding.DryRunRefused, want, rig.Refusal)
			allow()
			n.AwaitLatest(o.Package, o.Name())
		})
	}
}

func TestPreviewWithoutANamespace(t *testing.T) {
	t.Parallel()
	o := shipping(first("homeless"), "{apiVersion: v1, kind: Service, metadata: {name: portless}}")
	n := shared.Namespace(t, o)
	text := preview(&rig.Namespace{TB: t, Client: n.Client, Name: "not-yet"}, o.Package)
	if !strings.Contains(text, "Service not-yet/portless, which fails a dry run: spec.ports") || strings.Contains(text, "CheckSkipped") {
		t.Error(text)
	}
}

// preview returns the findings that davit plan would show.
func preview(n *rig.Namespace, pkg string) string {
	n.Helper()
	p := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": catalogs.GroupVersion.String(), "kind": "Preview", "metadata": map[string]any{"namespace": n.Name, "name": pkg},
		"spec": map[string]any{"package": pkg, "catalog": "tree", "catalogNamespace": rig.Global},
	}}
	n.Create(p)
	findings, _, _ := unstructured.NestedSlice(p.Object, "status", "findings")
	return fmt.Sprint(findings)
}

func TestAbsentImageIsAWarning(t *testing.T) {
	t.Parallel()
	registry := imagetest.Registry(t)
	imagetest.Push(t, registry+"/operator:there", imagetest.Image(t, nil))
	o := deploying(fixture.Operator{Package: "unpushed", Version: "1.0.0", Image: registry + "/operator:there"}, func(d *appsv1.DeploymentSpec) {
		d.Template.Spec.InitContainers = []corev1.Container{{Name: "init", Image: registry + "/operator:gone"}}
	})
	w := host.OwnWorld(t, func(h *host.Host) { h.Options.CheckImages = true })
	n := w.Tenant(t, o)
	n.Subscribe(o.Package, rig.Manual)
	offer := n.AwaitOffer(o.Package, o.Name())
	sandboxtest.Eventually(t, "the preview to warn", func() error {
		if text := preview(n, o.Package); !strings.Contains(text, "ImageAbsent") || strings.Contains(text, ":there") {
			return errors.New(text)
		}
		return nil
	})
	n.Approve(offer)
	n.AwaitLatest(o.Package, o.Name())
	wantWarning(n, "operator:gone, which its registry says it does not have")
}
