package compose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
)

type csv = v1alpha1.ClusterServiceVersion

func webhook(name, deployment string) func(*csv) {
	return func(c *csv) {
		c.Spec.WebhookDefinitions = append(c.Spec.WebhookDefinitions, v1alpha1.WebhookDescription{Type: v1alpha1.ValidatingAdmissionWebhook, GenerateName: name, DeploymentName: deployment})
	}
}

func related(name, image string) func(*csv) {
	return func(c *csv) {
		c.Spec.RelatedImages = append(c.Spec.RelatedImages, relatedImage{Name: name, Image: image})
	}
}

func only(mode v1alpha1.InstallModeType) func(*csv) {
	return func(c *csv) { c.Spec.InstallModes = []v1alpha1.InstallMode{{Type: mode, Supported: true}} }
}

func specOf(c *csv) *v1alpha1.StrategyDeploymentSpec {
	return &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0]
}

func crdIn(group, plural string) string {
	crd := fixture.Operator{}.CRD()
	crd.Name, crd.Spec.Group, crd.Spec.Names.Plural = plural+"."+group, group, plural
	return string(encode(crd))
}

func TestMergeCatchesConflicts(t *testing.T) {
	const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}"
	for _, c := range []struct {
		name       string
		base, a, b func(*csv)
		moreA      []string
		moreB      []string
		allow      func(*MergeOptions)
		want       string
	}{
		{name: "no image", b: func(c *csv) { specOf(c).Spec.Template.Spec.Containers[0].Image = "" }, want: "component b: the container .* has no image"},
		{name: "no Deployment", b: func(c *csv) { c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs = nil }, want: "component b: has no Deployment"},
		{
			name: "one API group", moreB: []string{crdIn("a.example.com", "gadgets")}, want: "component b: has CRDs in the API group a.example.com, and so has component a",
			allow: func(o *MergeOptions) { o.SharedGroups = []string{"a.example.com"} },
		},
		{name: "the base's API group", moreB: []string{crdIn("base.example.com", "gadgets")}, want: "API group base.example.com, and so has component base"},
		{name: "Deployment", b: func(c *csv) { specOf(c).Name = "a" }, want: "component b: has the Deployment a, and so has component a"},
		{
			name: "Deployment within one", want: "component b: has the Deployment b twice",
			b: func(c *csv) {
				c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs = []v1alpha1.StrategyDeploymentSpec{*specOf(c), *specOf(c)}
			},
		},
		{
			name: "account", b: func(c *csv) { specOf(c).Spec.Template.Spec.ServiceAccountName = "a" }, want: "component b: has the service account a, and so has component a",
			allow: func(o *MergeOptions) { o.SharedAccounts = []string{"a"} },
		},
		{
			name: "the default account with rights", want: "the service account default",
			a: func(c *csv) { c.Spec.InstallStrategy.StrategySpec.Permissions[0].ServiceAccountName = "default" },
			b: func(c *csv) { specOf(c).Spec.Template.Spec.ServiceAccountName = "" },
		},
		{name: "webhook", a: webhook("w.example.com", "a"), b: webhook("w.example.com", "b"), want: "component b: has the webhook w.example.com, and so has component a"},
		{
			name: "related image name", a: related("manager", "example.com/a"), b: related("manager", "example.com/b"),
			want:  "component b: the related image name manager stands for example.com/b here, and for example.com/a in component a",
			allow: func(o *MergeOptions) { o.RelatedImages = []relatedImage{ParseRelatedImage("example.com/b|other")} },
		},
		{name: "CRD in two", moreB: []string{crdIn("a.example.com", "widgets")}, want: "component b: has the CRD widgets.a.example.com, and so has component a"},
		{
			name: "CRD listed twice", want: "component b: lists the CRD widgets.b.example.com v1 twice",
			b: func(c *csv) {
				c.Spec.CustomResourceDefinitions.Owned = slices.Repeat(c.Spec.CustomResourceDefinitions.Owned, 2)
			},
		},
		{name: "owned CRD without manifest", b: func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Name = "ghosts.b.example.com" }, want: "component b: there is no manifest .*ghosts.b.example.com"},
		{name: "owned version without manifest", b: func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = "v9" }, want: `component b: owns version "v9"`},
		{name: "webhook without Deployment", b: webhook("w.example.com", "ghost"), want: `component b: the webhook w.example.com has no Deployment: none is named "ghost"`},
		{
			name: "install mode", base: only(v1alpha1.InstallModeTypeAllNamespaces), b: only(v1alpha1.InstallModeTypeOwnNamespace),
			want: "component b: lacks the install mode AllNamespaces",
			allow: func(o *MergeOptions) {
				o.InstallModes = []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeOwnNamespace}
			},
		},
		{name: "manifest", moreA: []string{configMap + "}"}, moreB: []string{configMap + ", data: {a: b}}"}, want: "component b: has ConfigMap c, and so has component a, with other content"},
		{name: "examples", b: func(c *csv) { c.Annotations = map[string]string{annotationExamples: "[oops"} }, want: "component b: its annotation alm-examples is not"},
		{
			name: "a version that the other lacks", want: "component b: needs a.example.com/v9 Widget",
			b: func(c *csv) {
				c.Spec.CustomResourceDefinitions.Required = []v1alpha1.CRDDescription{{Name: "widgets.a.example.com", Version: "v9", Kind: "Widget"}}
			},
		},
		{
			name: "a range that the other misses", want: "component b: needs a >2.0.0, and component a has the version 1.0.0",
			b: func(c *csv) {
				c.Annotations = map[string]string{annotationProperties: `[{"type": "olm.package.required", "value": {"packageName": "a", "versionRange": ">2.0.0"}}]`}
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := MergeOptions{Release: someRelease}
			base, components := madeUp(t, "base", c.base).Source, []Component{madeUp(t, "a", c.a, c.moreA...), madeUp(t, "b", c.b, c.moreB...)}
			op, findings := Merge(base, components, o)
			if op != nil {
				t.Error("there is a result")
			}
			tells(t, findings, false, c.want)
			if c.allow != nil {
				c.allow(&o)
				succeeds(t)(Merge(base, components, o))
			}
		})
	}
}

func TestMergeNeedsEachComponent(t *testing.T) {
	base := &Source{Origin: "base", Settings: Settings{Components: []string{"a", "b"}}}
	_, findings := Merge(base, []Component{madeUp(t, "a", nil), madeUp(t, "a", nil), {Source: &Source{Name: "c", Origin: "c.yaml"}}}, MergeOptions{Release: someRelease})
	tells(t, findings, false, "needs the component b, which is missing")
	tells(t, findings, false, "component c: is missing: c.yaml holds no objects")
	tells(t, findings, false, "two components have the name a")
}

func TestMergeRules(t *testing.T) {
	base := madeUp(t, "base", func(c *csv) {
		only(v1alpha1.InstallModeTypeAllNamespaces)(c)
		c.Annotations = map[string]string{annotationExamples: `{"kind": "Widget", "apiVersion": "base.example.com/v1"}`, "support": "us"}
		c.Spec.Keywords = []string{"all"}
	})
	z := madeUp(t, "z", func(c *csv) {
		webhook("z.example.com", "z")(c)
		related("again", "example.com/shared")(c)
		c.Annotations = map[string]string{
			annotationExamples: "[ {\"kind\": \"Z\"} ]", "support": "them", "olm.skipRange": "<1.0.0",
			annotationProperties: `[{"type": "olm.maxOpenShiftVersion", "value": "4.20"}]`,
		}
		c.Labels = map[string]string{"tier": "z"}
		c.Spec.Replaces, c.Spec.MinKubeVersion, c.Spec.Keywords = "z.v0.9.0", "1.30.0", []string{"all", "z"}
		c.Spec.CustomResourceDefinitions.Owned[0].SpecDescriptors = []v1alpha1.SpecDescriptor{{Path: "size"}}
		c.Spec.CustomResourceDefinitions.Required = []v1alpha1.CRDDescription{
			{Name: "widgets.a.example.com", Version: "v1", Kind: "Widget"}, {Name: "outs.side.example.com", Version: "v1", Kind: "Out"},
		}
	})
	z.metadata.Declared = []catalog.Property{
		catalog.NewProperty(catalog.PropertyPackageRequired, catalog.PackageRange{PackageName: "a", VersionRange: ">=1.0.0"}),
		catalog.NewProperty(catalog.PropertyPackageRequired, catalog.PackageRange{PackageName: "outside", VersionRange: ">=3.0.0"}),
	}
	a := madeUp(t, "a", func(c *csv) {
		c.Spec.MinKubeVersion = "1.9.0"
		c.Annotations = map[string]string{annotationProperties: `[{"type": "olm.maxOpenShiftVersion", "value": "4.9"}]`}
	})
	helm := Component{Source: stream(t, sample(t, "helm.yaml")), Role: "network"}
	helm.Name = "helm"
	o := MergeOptions{Release: someRelease, VisibleCRDs: []string{"widgets.base.example.com"}, Env: []corev1.EnvVar{{Name: "K", Value: "v"}}}
	o.Namespace, o.Replaces = "home", "1.9.0"
	o.RelatedImages = []relatedImage{ParseRelatedImage("example.com/shared"), ParseRelatedImage("example.com/x/tool:v1@sha256:" + strings.Repeat("a", 64))}
	op, findings := succeeds(t)(Merge(base.Source, []Component{z, a, helm}, o))

	spec := op.CSV.Spec
	equal(t, "identity", []string{op.CSV.Name, op.CSV.Namespace, spec.Replaces, spec.MinKubeVersion}, []string{"all.v2.0.0", "home", "all.v1.9.0", "1.30.0"})
	equal(t, "Deployments", deploymentNames(op), []string{"base", "z", "a", "beacon"})
	equal(t, "permissions", len(op.strategy().Permissions), 3)
	equal(t, "webhooks", webhookNames(op), []string{"z.example.com"})
	equal(t, "keywords", spec.Keywords, []string{"all", "z"})
	equal(t, "modes", op.modes(), []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces})
	equal(t, "descriptors", spec.CustomResourceDefinitions.Owned[1].SpecDescriptors, []v1alpha1.SpecDescriptor{{Path: "size"}})
	equal(t, "required", spec.CustomResourceDefinitions.Required, []v1alpha1.CRDDescription{{Name: "outs.side.example.com", Version: "v1", Kind: "Out"}})
	equal(t, "variables", containers(op.deployment("base"))[0].Env, o.Env)
	equal(t, "annotations", op.CSV.Annotations, map[string]string{
		annotationExamples:   `[{"kind":"Widget","apiVersion":"base.example.com/v1"},{"kind":"Z"}]`,
		annotationInitial:    `{"kind":"Widget","apiVersion":"base.example.com/v1"}`,
		annotationInternal:   `["widgets.z.example.com","widgets.a.example.com"]`,
		annotationNamespace:  "home",
		annotationProperties: `[{"type":"olm.maxOpenShiftVersion","value":"4.9"}]`,
		"support":            "us",
	})
	equal(t, "labels", op.CSV.Labels, map[string]string{"operatorframework.io/arch.amd64": "supported", "operatorframework.io/os.linux": "supported"})
	var imageNames []string
	for _, e := range spec.RelatedImages {
		imageNames = append(imageNames, e.Name)
	}
	equal(t, "related images", imageNames, []string{"a", "base", "beacon", "shared", "tool:v1", "z"})

	beacon := op.deployment("beacon")
	labels := map[string]string{appPrefix + "managed-by": "olm", appPrefix + "part-of": "all", appPrefix + "version": "2.0.0", appPrefix + "component": "network"}
	equal(t, "labels of the Deployment", beacon.Label, labels)
	labels[appPrefix+"name"], labels[appPrefix+"component"] = "beacon", "controller"
	equal(t, "labels of its pods", beacon.Spec.Template.Labels, labels)
	equal(t, "its selector", len(beacon.Spec.Selector.MatchLabels), 2)

	files, err := bundle.ReadFiles(filesOf(op), ".")
	must(t, err)
	written, err := files.Metadata()
	must(t, err)
	equal(t, "dependencies", written.Declared, z.metadata.Declared[1:])

	tells(t, findings, true, "component z: .* fields .*replaces, version; annotations olm.skipRange, support; labels tier")
	tells(t, findings, true, "component z: its need of a.example.com/v1 Widget is left out")
	tells(t, findings, true, "component z: its need of the package a is left out")
	tells(t, findings, true, "its name again is left out")
	tells(t, findings, true, "pods of the Deployment beacon keep app.kubernetes.io/component=controller")

	for range 10 {
		again, same := succeeds(t)(Merge(base.Source, []Component{z, a, helm}, o))
		equal(t, "another run", again.Files(), op.Files())
		equal(t, "its findings", same, findings)
	}
}

func TestWithoutABaseTheModesAreThoseOfAll(t *testing.T) {
	op, _ := succeeds(t)(Merge(&Source{}, []Component{madeUp(t, "a", nil), madeUp(t, "b", only(v1alpha1.InstallModeTypeOwnNamespace))}, MergeOptions{Release: someRelease}))
	equal(t, "modes", op.modes(), []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeOwnNamespace})
}

func TestComponentsWithTheSameLabelsAreNamed(t *testing.T) {
	a := madeUp(t, "a", nil)
	b := madeUp(t, "b", func(c *csv) {
		specOf(c).Spec.Selector, specOf(c).Spec.Template.Labels = specOf(a.base).Spec.Selector, specOf(a.base).Spec.Template.Labels
	})
	_, findings := succeeds(t)(Merge(&Source{}, []Component{a, b}, MergeOptions{Release: someRelease}))
	tells(t, findings, true, "selector of the Deployment a also matches the pods of b")
}

func TestOverrides(t *testing.T) {
	merge := func(text string) (*Operator, string) {
		overrides, err := ParseOverrides("o.yaml", []byte(text))
		if err != nil {
			return nil, err.Error()
		}
		base := madeUp(t, "base", func(c *csv) {
			c.Annotations, c.Spec.Description, c.Spec.Keywords = map[string]string{"kept": "1", "changed": "1"}, "text", []string{"a", "b"}
		})
		op, findings := Merge(base.Source, []Component{madeUp(t, "a", nil)}, MergeOptions{Release: someRelease, Overrides: overrides})
		said, _ := json.Marshal(findings)
		return op, string(said)
	}
	op, said := merge(`{metadata: {annotations: {changed: "2", kept: ""}}, spec: {description: "", keywords: [c], installModes: [], maturity: beta}}`)
	if op == nil {
		t.Fatal(said)
	}
	equal(t, "values", []string{op.CSV.Annotations["kept"], op.CSV.Annotations["changed"], op.CSV.Spec.Description, op.CSV.Spec.Maturity}, []string{"1", "2", "text", "beta"})
	equal(t, "a list", op.CSV.Spec.Keywords, []string{"c"})
	for text, want := range map[string]string{
		"spec: {keyword: [a]}": "a CSV has no field",
		"spec: {keywords: a}":  "is not a partial CSV",
		"[a]":                  "is not one partial CSV",
		"spec: {webhookdefinitions: [{generateName: w, deploymentName: ghost}]}": "the webhook w has no Deployment",
	} {
		if op, said := merge(text); op != nil || !strings.Contains(said, want) {
			t.Errorf("%s gives %s, want %q", text, said, want)
		}
	}
}

func TestComponentsAreHeldToTheModesOfTheOverrides(t *testing.T) {
	overrides, err := ParseOverrides("o.yaml", []byte("spec: {installModes: [{type: AllNamespaces, supported: true}]}"))
	must(t, err)
	components := []Component{madeUp(t, "a", only(v1alpha1.InstallModeTypeOwnNamespace))}
	_, findings := Merge(&Source{}, components, MergeOptions{Release: someRelease, Overrides: overrides})
	tells(t, findings, false, "component a: lacks the install mode AllNamespaces")
}

func TestAnOmissionHasToMatchInOneComponent(t *testing.T) {
	a, b := madeUp(t, "a", nil), madeUp(t, "b", nil, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}")
	a.Settings.Omit = []string{"ConfigMap/c", "configmaps"}
	b.Settings.Omit = a.Settings.Omit
	_, findings := succeeds(t)(Merge(&Source{}, []Component{a, b}, MergeOptions{Release: someRelease}))
	tells(t, findings, true, "--omit configmaps: matches no manifest")
	equal(t, "warnings", strings.Count(fmt.Sprint(findings), "matches no manifest"), 1)
}
