package compose

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/manifest"
)

func TestKustomizeOutput(t *testing.T) {
	op, findings := succeeds(t)(Generate(stream(t, sample(t, "kustomize.yaml")), someRelease))
	equal(t, "name", op.CSV.Name, "all.v2.0.0")
	equal(t, "permissions", rulesOf(op.strategy().Permissions), []string{"fleet-controller-manager:leases"})
	equal(t, "cluster permissions", rulesOf(op.strategy().ClusterPermissions), []string{"fleet-controller-manager:ships"})
	equal(t, "manifests", names(op.Manifests), []string{"ClusterRole fleet-metrics-reader", "CustomResourceDefinition ships.fleet.example.com", "Service fleet-metrics"})
	var webhooks []string
	for _, w := range op.CSV.Spec.WebhookDefinitions {
		webhooks = append(webhooks, fmt.Sprint(w.Type, " ", w.GenerateName, " ", w.DeploymentName, " ", w.ContainerPort, " ", w.TargetPort, " ", *w.WebhookPath))
	}
	equal(t, "webhooks", webhooks, []string{
		"MutatingAdmissionWebhook mship.example.com fleet-controller-manager 443 9443 /mutate",
		"ValidatingAdmissionWebhook vship.example.com fleet-controller-manager 443 9443 /validate",
		"ConversionWebhook convert.ships.fleet.example.com fleet-controller-manager 443 9443 /convert",
	})
	equal(t, "owned", op.CSV.Spec.CustomResourceDefinitions.Owned, []v1alpha1.CRDDescription{
		{Name: "ships.fleet.example.com", Version: "v1", Kind: "Ship", DisplayName: "Ship", Description: "A Ship sails."},
		{Name: "ships.fleet.example.com", Version: "v2", Kind: "Ship", DisplayName: "Ship", Description: "Ship"},
	})
	equal(t, "related images", op.CSV.Spec.RelatedImages, []relatedImage{
		{Name: "deck-hand", Image: "registry.invalid/deck-hand:v1"},
		{Name: "fleet-controller-manager", Image: "registry.invalid/fleet:v1"},
		{Name: "fleet-controller-manager-proxy", Image: "registry.invalid/proxy:v1"},
	})
	equal(t, "examples", op.CSV.Annotations[annotationExamples], `[{"apiVersion":"fleet.example.com/v1","kind":"Ship","metadata":{"name":"fleet-sample"}}]`)
	if text := string(op.Stream(Parts{true, true, true, true})); strings.Contains(text, "cert-manager") || strings.Contains(text, "webhook-server-cert") {
		t.Errorf("the result still waits for cert-manager:\n%s", text)
	}
	for _, gone := range []string{"Namespace fleet-system", "Certificate fleet-serving-cert", "Issuer fleet-selfsigned", "Service fleet-webhook-service", "Ship fleet-sample"} {
		tells(t, findings, true, gone)
	}
}

func TestHelmOutput(t *testing.T) {
	op, findings := succeeds(t)(Generate(stream(t, sample(t, "helm.yaml")), Release{Version: someRelease.Version}))
	equal(t, "name", op.CSV.Name, "beacon.v2.0.0")
	equal(t, "cluster permissions", rulesOf(op.strategy().ClusterPermissions), []string{"beacon:nodes"})
	equal(t, "manifests", names(op.Manifests), []string{"ConfigMap beacon", "NetworkPolicy beacon"})
	equal(t, "pull secrets", op.deployments()[0].Spec.Template.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "beacon-pull"}})
	tells(t, findings, true, "Pod beacon-test-connection is left out: it is a Helm test")
	tells(t, op.Unprinted(Parts{CSV: true, NetworkPolicies: true}), true, "not printed: ConfigMap beacon\\.")
}

func TestPodsTakeOnlyARefusalOfTheTokenFromTheirAccount(t *testing.T) {
	for value, want := range map[string]*bool{"true": nil, "false": new(false)} {
		input := sample(t, "helm.yaml", "imagePullSecrets:", "automountServiceAccountToken: "+value+"\nimagePullSecrets:")
		op, _ := succeeds(t)(Generate(stream(t, input), someRelease))
		equal(t, value, op.deployments()[0].Spec.Template.Spec.AutomountServiceAccountToken, want)
	}
}

func TestTheFormOfTheInputDoesNotMatter(t *testing.T) {
	for _, name := range []string{"kustomize.yaml", "helm.yaml"} {
		clean := sample(t, name)
		docs, err := manifest.Documents([]byte(clean))
		must(t, err)
		var texts []string
		for _, doc := range docs {
			texts = append(texts, string(doc))
		}
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		must(t, err)
		forms := map[string]string{
			"again":           clean,
			"CRLF and BOM":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
			"UTF-16":          utf16,
			"JSON":            strings.Join(texts, "\n"),
			"List":            `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(texts, ",") + "]}",
			"empty documents": "---\n# nothing\n---\n" + clean + "\n---\n---\nnull\n",
			"twice":           clean + "\n---\n" + clean,
		}
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 10 {
			random.Shuffle(len(texts), func(a, b int) { texts[a], texts[b] = texts[b], texts[a] })
			forms[fmt.Sprint("order ", i)] = strings.Join(texts, "\n---\n")
		}
		want, _ := succeeds(t)(Generate(stream(t, clean), someRelease))
		for form, text := range forms {
			got, _ := succeeds(t)(Generate(stream(t, text), someRelease))
			equal(t, name+", "+form, got.Files(), want.Files())
		}
	}
}

func TestGenerateRefuses(t *testing.T) {
	for _, c := range []struct{ name, input, want string }{
		{"a workload that bundles cannot hold", sample(t, "helm.yaml") + "---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}}", "DaemonSet agent, a kind that bundles may not contain.*--omit DaemonSet/agent"},
		{"another namespace", sample(t, "helm.yaml") + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: kube-system}}", "ConfigMap far is in the namespace kube-system"},
		{"one object twice", sample(t, "helm.yaml") + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: beacon}}", "ConfigMap beacon is also in in.yaml"},
		{"no image", sample(t, "helm.yaml", `image: "registry.invalid/beacon:0.3.0"`, ""), "container beacon of the Deployment beacon has no image"},
		{"no reference", sample(t, "helm.yaml", "beacon:0.3.0", "beacon:$TAG"), "is not an image reference"},
		{"no Deployment", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "has no Deployment"},
		{"a wrong type", sample(t, "helm.yaml", "serviceAccountName: beacon", "serviceAccountName: [a]"), "Deployment beacon is malformed.*serviceAccountName"},
		{"a selector that misses", sample(t, "helm.yaml", "        app.kubernetes.io/component: controller\n", ""), "does not match the labels of its pods"},
		{"a webhook without its Service", sample(t, "kustomize.yaml", "  name: fleet-webhook-service\n  namespace: fleet-system\nspec", "  name: other\n  namespace: fleet-system\nspec"), "mship.example.com .* has no Deployment: its Service fleet-webhook-service is not among"},
		{"a Service that selects nothing", sample(t, "kustomize.yaml", "9443\n  selector:\n    control-plane: fleet", "9443\n  selector:\n    control-plane: other"), "selects are none"},
		{"a port that is not there", sample(t, "kustomize.yaml", "port: 443", "port: 444"), "has no port 443"},
		{"a webhook for every group", sample(t, "kustomize.yaml", "    - fleet.example.com\n", "    - '*'\n"), `vship.example.com intercepts the group \*`},
		{"an APIService without kinds", sample(t, "kustomize.yaml") + "---\n" + apiService, "does not say which kinds it serves"},
	} {
		t.Run(c.name, func(t *testing.T) {
			op, findings := Generate(stream(t, c.input), someRelease)
			if op != nil {
				t.Error("there is a result")
			}
			tells(t, findings, false, c.want)
		})
	}
}

const apiService = `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.charts.example.com},
  spec: {group: charts.example.com, version: v1, service: {name: fleet-webhook-service, namespace: fleet-system}}}`

func TestGenerateWarns(t *testing.T) {
	for _, c := range []struct{ input, want string }{
		{sample(t, "helm.yaml", "securityContext", "securityContxt"), `Deployment beacon: that kind has no field "spec.template.spec.securityContxt"`},
		{sample(t, "helm.yaml", "  annotations:\nimage", "  annotations: {iam.example.com/role: a}\nimage"), "ServiceAccount beacon loses its annotations.*iam.example.com/role"},
		{sample(t, "helm.yaml", "imagePullSecrets:", "secrets: [{name: token}]\nimagePullSecrets:"), "ServiceAccount beacon loses its secrets.*token"},
		{sample(t, "helm.yaml"), "ServiceAccount beacon loses its labels"},
		{sample(t, "helm.yaml", "serviceAccountName: beacon", "serviceAccountName: other"), "runs as the account other, which no manifest creates"},
		{sample(t, "kustomize.yaml", "  name: vship.example.com", "  name: vship.example.com\n  namespaceSelector: {matchLabels: {a: b}}"), "vship.example.com .* loses its namespaceSelector"},
		{sample(t, "kustomize.yaml", "vship", "mship"), "renamed to validating.mship.example.com"},
		{sample(t, "helm.yaml") + "---\n" + strings.Repeat("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n", 2), `in.yaml: only the later value is kept: .* "---" missing`},
		{sample(t, "helm.yaml") + "---\n{kind: ClusterServiceVersion, metadata: {name: a}, spec: {displayNme: A}}", `a CSV has no field "spec.displayNme"`},
	} {
		_, findings := succeeds(t)(Generate(stream(t, c.input), someRelease))
		tells(t, findings, true, c.want)
	}
}

func TestAPIServiceTakesItsKindsFromTheBase(t *testing.T) {
	base := `{kind: ClusterServiceVersion, metadata: {name: a}, spec: {apiservicedefinitions: {owned: [{name: charts, group: charts.example.com, version: v1, kind: Chart}]}}}`
	op, _ := succeeds(t)(Generate(stream(t, sample(t, "kustomize.yaml"), apiService, base), someRelease))
	equal(t, "owned", op.CSV.Spec.APIServiceDefinitions.Owned, []v1alpha1.APIServiceDescription{
		{Name: "charts", Group: "charts.example.com", Version: "v1", Kind: "Chart", DeploymentName: "fleet-controller-manager", ContainerPort: 9443},
	})
}

func TestACertificateAtAnotherPathBecomesThatOfTheInstall(t *testing.T) {
	op, _ := succeeds(t)(Generate(stream(t, sample(t, "kustomize.yaml", "/tmp/k8s-webhook-server/serving-certs", "/certs")), someRelease))
	pod := op.deployments()[0].Spec.Template.Spec
	equal(t, "secret", pod.Volumes[0].Secret.SecretName, "fleet-controller-manager-service-cert")
	equal(t, "mount", pod.Containers[0].VolumeMounts[0].MountPath, "/certs")
}

func TestRBACGivesNobodyMoreOrLess(t *testing.T) {
	role := func(kind, name, meta string) string {
		return fmt.Sprintf(`{kind: %s, metadata: {name: %s%s}, rules: [{apiGroups: [""], resources: [%[2]s], verbs: [get]}]}`, kind, name, meta)
	}
	bind := func(kind, roleKind, name, subjects string) string {
		return fmt.Sprintf(`{kind: %s, metadata: {name: %s}, roleRef: {kind: %s, name: %[2]s}, subjects: [%[4]s]}`, kind, name, roleKind, subjects)
	}
	const own = "{kind: ServiceAccount, name: fleet-controller-manager, namespace: fleet-system}"
	op, _ := succeeds(t)(Generate(stream(t, sample(t, "kustomize.yaml"),
		role("ClusterRole", "narrowed", ""), bind("RoleBinding", "ClusterRole", "narrowed", own),
		role("ClusterRole", "shared", ""), bind("ClusterRoleBinding", "ClusterRole", "shared", own+", {kind: Group, name: devs}"),
		role("ClusterRole", "viewer", `, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}`), bind("ClusterRoleBinding", "ClusterRole", "viewer", own),
		role("ClusterRole", "namesake", ""), bind("ClusterRoleBinding", "ClusterRole", "namesake", strings.Replace(own, "fleet-system", "other", 1)),
		bind("ClusterRoleBinding", "ClusterRole", "view", own),
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: operand, namespace: fleet-system}}",
		role("Role", "operand", ""), bind("RoleBinding", "Role", "operand", "{kind: ServiceAccount, name: operand, namespace: fleet-system}"),
	), someRelease))
	const account = "fleet-controller-manager:"
	equal(t, "permissions", rulesOf(op.strategy().Permissions), []string{account + "leases", account + "narrowed"})
	equal(t, "cluster permissions", rulesOf(op.strategy().ClusterPermissions), []string{account + "ships", account + "shared", account + "viewer"})
	shipped := map[string]string{}
	for _, m := range op.Manifests {
		var b struct{ Subjects json.RawMessage }
		must(t, json.Unmarshal(m.JSON, &b))
		if !strings.Contains(m.Name, "fleet") {
			shipped[m.GVK.Kind+" "+m.Name] = string(b.Subjects)
		}
	}
	equal(t, "manifests", shipped, map[string]string{
		"ClusterRole shared": "", "ClusterRoleBinding shared": `[{"kind":"Group","name":"devs"}]`,
		"ClusterRole viewer":   "",
		"ClusterRole namesake": "", "ClusterRoleBinding namesake": `[{"kind":"ServiceAccount","name":"fleet-controller-manager","namespace":"other"}]`,
		"ClusterRoleBinding view": `[{"kind":"ServiceAccount","name":"fleet-controller-manager"}]`,
		"ServiceAccount operand":  "", "Role operand": "", "RoleBinding operand": `[{"kind":"ServiceAccount","name":"operand"}]`,
	})
}

func filesOf(op *Operator) fs.FS {
	fsys := fstest.MapFS{}
	for name, data := range op.Files() {
		fsys[name] = &fstest.MapFile{Data: data}
	}
	return fsys
}

func TestGeneratingFromTheResultChangesNothing(t *testing.T) {
	for _, name := range []string{"kustomize.yaml", "helm.yaml"} {
		want, _ := succeeds(t)(Generate(stream(t, sample(t, name)), someRelease))
		asBundle := &Source{}
		must(t, asBundle.AddDir(filesOf(want), "bundle"))
		for _, source := range []*Source{asBundle, stream(t, string(want.Stream(Parts{true, true, true, true})))} {
			got, findings := succeeds(t)(Generate(source, Release{}))
			equal(t, name, got.Files(), want.Files())
			equal(t, "findings", findings, nil)
		}
	}
}

func TestAnyNameMakesAFileOfItsOwn(t *testing.T) {
	docs := []string{sample(t, "helm.yaml")}
	for _, name := range []string{`..\..\up`, "a:b", `a\b`, "A:B", ".hidden", strings.Repeat("long", 100)} {
		docs = append(docs, fmt.Sprintf("{kind: ClusterRole, metadata: {name: %q}}", name))
	}
	op, _ := succeeds(t)(Generate(stream(t, docs...), someRelease))
	read, err := bundle.Read(filesOf(op))
	must(t, err)
	equal(t, "manifests", names(read.Manifests), names(op.Manifests))

	_, findings := Generate(stream(t, docs[0], "{kind: ClusterRole, metadata: {name: ../../up}}"), someRelease)
	tells(t, findings, false, "may not contain '/'")
}

func TestFlagsReplaceTheImagesOfTheBase(t *testing.T) {
	base := `{kind: ClusterServiceVersion, metadata: {name: a}, spec: {relatedImages: [{name: main, image: "registry.invalid/fleet:v1"}, {name: hand, image: "registry.invalid/deck-hand:v1"}]}}`
	source := stream(t, sample(t, "kustomize.yaml"), base)
	source.Settings.Images = map[string]string{"hand-image": "RELATED_IMAGE_DECK_HAND"}
	source.Values = map[string]string{FlagOperatorImage: "new.invalid/fleet:v2", "hand-image": "new.invalid/hand:v2"}
	op, _ := succeeds(t)(Generate(source, someRelease))
	equal(t, "related images", op.CSV.Spec.RelatedImages, []relatedImage{
		{Name: "fleet-controller-manager-proxy", Image: "registry.invalid/proxy:v1"}, {Name: "hand", Image: "new.invalid/hand:v2"}, {Name: "main", Image: "new.invalid/fleet:v2"},
	})
}

func TestSettings(t *testing.T) {
	s, err := ParseSettings("f", []byte("\ufeffformat: 1\r\nchannels: [4.10]\r\ndependencies:\r\n- {type: olm.label, value: {label: a}}\r\n"))
	must(t, err)
	equal(t, "channels", s.Channels, []string{"4.10"})
	equal(t, "dependencies", len(s.declared), 1)
	for text, want := range map[string]string{
		"package: a":                          "needs `format: 1`",
		"format: 2":                           "needs `format: 1`",
		"":                                    "has 0 documents",
		"{format: 1, image: {}}":              "did you mean images",
		"{format: 1, name: a.v1}":             "lacks {version}",
		"{format: 1, manifests: [../up]}":     "leaves the file's directory",
		"{format: 1, base: /etc/csv}":         "leaves the file's directory",
		"{format: 1, images: {--a-image: A}}": "is not the name of a flag",
		"{format: 1, images: {a-image: A B}}": "is not the name of a variable",
		"{format: 1, images: {aa: A}, values: {bb: A}}":   "maps both aa and bb",
		"{format: 1, images: {aa: A}, aliases: {aa: bb}}": "has the flag aa twice",
	} {
		if _, err := ParseSettings("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func BenchmarkGenerate(b *testing.B) {
	for b.Loop() {
		source := &Source{Values: map[string]string{FlagOperatorImage: "registry.invalid/importer:v1"}}
		must(b, source.AddDir(os.DirFS("testdata/importer"), "importer"))
		op, _ := succeeds(b)(Generate(source, someRelease))
		op.Files()
	}
}

func TestManifestsReplaceTheGrantsOfTheBaseListByList(t *testing.T) {
	base := `{kind: ClusterServiceVersion, metadata: {name: a}, spec: {install: {spec: {
	  permissions: [{serviceAccountName: beacon, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}],
	  clusterPermissions: [{serviceAccountName: beacon, rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}, {apiGroups: [""], resources: [secrets], verbs: [get]}]}]}}}}`
	op, findings := succeeds(t)(Generate(stream(t, sample(t, "helm.yaml"), strings.ReplaceAll(base, "\t", "")), someRelease))
	equal(t, "permissions", rulesOf(op.strategy().Permissions), []string{"beacon:pods"})
	equal(t, "cluster permissions", rulesOf(op.strategy().ClusterPermissions), []string{"beacon:nodes"})
	tells(t, findings, true, "replace the clusterPermissions of the account beacon, and lack the rule .*secrets")
	equal(t, "rules named", strings.Count(fmt.Sprint(findings), "lack the rule"), 1)
}

func TestNamesFollowTheBase(t *testing.T) {
	for base, want := range map[string]string{
		"{name: etcdoperator.v0.9.4}, spec: {version: 0.9.4}":   "etcdoperator.v2.0.0",
		"{name: etcd-op.0.9.4-rc1}, spec: {version: 0.9.4+RC1}": "etcd-op.2.0.0",
		"{name: etcd.v10.0.0}":                                  "etcd.v2.0.0",
	} {
		source := stream(t, sample(t, "helm.yaml"), "{kind: ClusterServiceVersion, metadata: "+base+"}")
		source.Settings.Package = "etcd"
		op, _ := succeeds(t)(Generate(source, Release{Version: someRelease.Version}))
		equal(t, base, op.CSV.Name, want)
	}
}

func TestManifestsSupersedeTheRelatedImagesOfTheBase(t *testing.T) {
	const operand = "registry.invalid/operand:1"
	for old, want := range map[string][]string{
		"old.invalid/beacon:0.2.0": {"registry.invalid/beacon:0.3.0"},
		operand:                    {"registry.invalid/beacon:0.3.0", operand},
	} {
		base := fmt.Sprintf(`{kind: ClusterServiceVersion, metadata: {name: a}, spec: {relatedImages: [{name: beacon, image: %q}]}}`, old)
		op, _ := succeeds(t)(Generate(stream(t, sample(t, "helm.yaml"), base), someRelease))
		equal(t, old, op.Images(), want)
	}
}

func TestAnOperandFlagReachesWhateverHadItsImage(t *testing.T) {
	source := stream(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {
  initContainers: [{name: init, image: old/own}],
  containers: [{name: c, image: old/op, args: [--own=old/own, --shared=old/shared, --self=old/op],
    env: [{name: OWN, value: old/own}, {name: A, value: old/shared}, {name: B, value: old/shared}, {name: SELF, value: old/op}]}]}}}}`)
	source.Settings.Images = map[string]string{"own": "OWN", "aa": "A", "bb": "B", "self": "SELF"}
	source.Values = map[string]string{"own": "new/own", "aa": "new/a", "self": "new/self"}
	op, _ := succeeds(t)(Generate(source, someRelease))
	both := containers(op.deployments()[0])
	equal(t, "images", []string{both[0].Image, both[1].Image}, []string{"old/op", "new/own"})
	equal(t, "arguments", both[0].Args, []string{"--own=new/own", "--shared=old/shared", "--self=old/op"})
	equal(t, "variables", both[0].Env, []corev1.EnvVar{
		{Name: "OWN", Value: "new/own"}, {Name: "A", Value: "new/a"}, {Name: "B", Value: "old/shared"}, {Name: "SELF", Value: "new/self"},
	})
}

func TestAPackageNeedsANameThatCatalogsAccept(t *testing.T) {
	_, findings := Generate(stream(t, sample(t, "helm.yaml")), Release{Package: "shop.io", Version: someRelease.Version})
	tells(t, findings, false, `"shop.io" is not a usable name for a package`)
}

func TestScorecardTestsGoWithTheirAnnotations(t *testing.T) {
	made, _ := succeeds(t)(Generate(stream(t, sample(t, "helm.yaml")), someRelease))
	made.Metadata.Annotations = map[string]string{testConfigAnnotation: ScorecardDir + "/"}
	for _, tests := range []map[string][]byte{nil, {ScorecardDir + "/kuttl/a.yaml": []byte("a")}} {
		made.scorecard = tests
		source := &Source{}
		must(t, source.AddDir(filesOf(made), "bundle"))
		op, findings := succeeds(t)(Generate(source, Release{}))
		if tests != nil {
			equal(t, "files", op.Files(), made.Files())
			continue
		}
		tells(t, findings, true, "its tests in tests/scorecard/ are left out")
		equal(t, "annotations", op.Metadata.Others(), nil)
	}
}
