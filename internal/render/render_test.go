package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/tenancy"
)

func rendered(t *testing.T, namespace string, o fixture.Operator, manifests ...string) *Operator {
	t.Helper()
	var docs []json.RawMessage
	for _, text := range append(manifests, string(fixture.YAML(t, o.CSV())), string(fixture.YAML(t, o.CRD()))) {
		doc, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		docs = append(docs, doc)
	}
	b, err := bundle.FromDocuments("test", docs)
	if err != nil {
		t.Fatal(err)
	}
	return Bundle(Input{Bundle: b, Group: tenancy.Group{Namespace: namespace, Name: "g", Targets: []string{namespace}}})
}

var shop = fixture.Operator{Package: "shop", Version: "1.0.0"}

func TestManifestsArePlacedAndOwned(t *testing.T) {
	op := rendered(t, "ns", shop,
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: shop}, imagePullSecrets: [{name: pull}]}",
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: operand, namespace: other}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: exported, namespace: other, uid: '1', resourceVersion: '2', labels: {olm.owner: victim}}}",
		"{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: ClusterRoleBinding, metadata: {name: b, namespace: other}, subjects: [{kind: ServiceAccount, name: shop}]}",
		"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}}",
	)
	got := map[string]string{}
	for _, o := range op.Objects {
		if o.GetLabels()[LabelPermissionsHash] == "" {
			got[o.GetName()] = fmt.Sprintf("%s in %q, owned %t, label %q%s%s", o.GetObjectKind().GroupVersionKind().Version,
				o.GetNamespace(), o.Owned, o.GetLabels()[LabelOwner], o.GetUID(), o.GetResourceVersion())
		}
		switch typed := o.Resource.(type) {
		case *rbacv1.ClusterRoleBinding:
			got["subject"] = typed.Subjects[0].Namespace
		case *corev1.ServiceAccount:
			got["pull secrets"] += fmt.Sprint(len(typed.ImagePullSecrets) > 0 == (typed.Name == "shop"))
		}
	}
	want := map[string]string{
		"shop":         `v1 in "ns", owned true, label ""`,
		"operand":      `v1 in "ns", owned false, label ""`,
		"exported":     `v1 in "ns", owned true, label ""`,
		"b":            `v1 in "", owned false, label ""`,
		"high":         `v1 in "", owned false, label "shop.v1.0.0"`,
		"subject":      "ns",
		"pull secrets": "truetrue",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(op.Findings) > 0 {
		t.Error(diff, op.Findings)
	}
}

func TestRoleNamesFitAndDifferByNamespace(t *testing.T) {
	o := fixture.Operator{Package: strings.Repeat("long", 12), Version: "1.0.0", EditCSV: func(csv *v1alpha1.ClusterServiceVersion) {
		s := &csv.Spec.InstallStrategy.StrategySpec
		s.Permissions[0].ServiceAccountName = DefaultAccount
		s.ClusterPermissions = slices.Concat(s.Permissions, s.Permissions)
	}}
	names := map[string]bool{}
	for _, namespace := range []string{"a", "b"} {
		op := rendered(t, namespace, o)
		if len(op.Objects) != 4 {
			t.Errorf("%d objects, want two roles, two bindings and no account", len(op.Objects))
		}
		for _, object := range op.Objects {
			names[object.GetName()] = true
			if problems := validation.IsValidLabelValue(object.GetName()); len(problems) > 0 {
				t.Error(object.GetName(), problems)
			}
		}
	}
	if len(names) != 4 {
		t.Errorf("names: %v", names)
	}
}

func TestAlongsideAnnotationIsOLMs(t *testing.T) {
	key, value := AlongsideAnnotation(types.NamespacedName{Namespace: "operators", Name: "shop.v1.0.0"})
	if key != "operatorframework.io/installed-alongside-d9d134b623a915e6" || value != "operators/shop.v1.0.0" {
		t.Error(key, value)
	}
}

func TestConfigMerges(t *testing.T) {
	const zone = "{nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {}}]}"
	const apart = "podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host}]}"
	for name, tc := range map[string]struct{ pod, config, want string }{
		"env in place, init containers alone": {
			"{initContainers: [{name: i}], containers: [{name: c, env: [{name: A, value: '1'}, {name: B}, {name: A, value: '2'}]}]}",
			"{env: [{name: C}, {name: A, value: '3'}]}",
			"{initContainers: [{name: i}], containers: [{name: c, env: [{name: A, value: '3'}, {name: B}, {name: C}]}]}",
		},
		"one volume mounted twice": {
			"{volumes: [{name: v, emptyDir: {}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: /old}]}]}",
			"{volumes: [{name: v, secret: {}}], volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b}]}",
			"{volumes: [{name: v, secret: {}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b}]}]}",
		},
		"appended unless identical": {
			"{tolerations: [{key: a}], containers: [{name: c, envFrom: [{prefix: a}]}]}",
			"{tolerations: [{key: a}, {key: b}], envFrom: [{prefix: a}, {prefix: b}]}",
			"{tolerations: [{key: a}, {key: b}], containers: [{name: c, envFrom: [{prefix: a}, {prefix: b}]}]}",
		},
		"replaced whole": {
			"{nodeSelector: {a: b}, containers: [{name: c, resources: {limits: {cpu: 1}}}]}",
			"{nodeSelector: {c: d}, resources: {requests: {cpu: 2}}}",
			"{nodeSelector: {c: d}, containers: [{name: c, resources: {requests: {cpu: 2}}}]}",
		},
		"a part of the affinity added":   {"{affinity: " + zone + "}}", "{affinity: {" + apart + "}}", "{affinity: " + zone + ", " + apart + "}}"},
		"a part of the affinity cleared": {"{affinity: " + zone + ", " + apart + "}}", "{affinity: {podAntiAffinity: {}}}", "{affinity: " + zone + "}}"},
		"the whole affinity cleared":     {"{affinity: " + zone + ", " + apart + "}}", "{affinity: {}}", "{}"},
	} {
		var pod, want corev1.PodSpec
		var config v1alpha1.SubscriptionConfig
		if err := errors.Join(yaml.UnmarshalStrict([]byte(tc.pod), &pod), yaml.UnmarshalStrict([]byte(tc.config), &config), yaml.UnmarshalStrict([]byte(tc.want), &want)); err != nil {
			t.Fatal(name, err)
		}
		configurePod(&pod, &config)
		if diff := cmp.Diff(want, pod); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestConfigAnnotationsYieldToTheOperators(t *testing.T) {
	csv := rendered(t, "ns", shop).CSV
	d := Deployments(csv, Setting{Config: &v1alpha1.SubscriptionConfig{Annotations: map[string]string{"olm.targetNamespaces": "", "team": "a"}}})[0]
	if pod := d.Spec.Template.Annotations; pod["olm.targetNamespaces"] != "ns" || pod["team"] != "a" {
		t.Error(pod)
	}
}

func TestOldCRDsAreConvertedOrRefused(t *testing.T) {
	old := func(plural, schema string) string {
		return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, metadata: {name: %s.old.io},
  spec: {group: old.io, version: v1, names: {kind: K%[1]s, plural: %[1]s}, validation: {openAPIV3Schema: %s}}}`, plural, schema)
	}
	op := rendered(t, "ns", shop, old("as", "{}"), old("bs", "{}"), old("cs", "{properties: {spec: {not: {type: string}}}}"))
	var got []string
	for _, crd := range op.CRDs {
		got = append(got, crd.APIVersion+" "+crd.Name)
	}
	for _, f := range op.Findings {
		got = append(got, fmt.Sprint(f.Code, " ", f.Warning, f.Message[strings.LastIndex(f.Message, ":"):]))
	}
	want := []string{
		"apiextensions.k8s.io/v1 as.old.io", "apiextensions.k8s.io/v1 bs.old.io", "apiextensions.k8s.io/v1 widgets.shop.example.com",
		"CRDNotConvertible false: spec.validation.openAPIV3Schema.properties[spec].not.type must be empty to be structural",
		"CRDConverted true: as.old.io, bs.old.io",
	}
	if diff := cmp.Diff(want, got) + cmp.Diff([]string{"cs.old.io"}, op.UnusableCRDs); diff != "" {
		t.Error(diff)
	}
}
