package lint_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/lint"
)

const (
	csv          = "manifests/csv.yaml"
	crd          = "manifests/crd.yaml"
	role         = "manifests/role.yaml"
	extra        = "manifests/extra.yaml"
	annotations  = "metadata/annotations.yaml"
	dependencies = "metadata/dependencies.yaml"
)

// shop returns a bundle that no suite has anything to say of.
func shop(t testing.TB) fstest.MapFS {
	files := fstest.MapFS{}
	for _, name := range []string{csv, crd, role, annotations, dependencies} {
		data, err := fs.ReadFile(os.DirFS("testdata/shop"), name)
		if err != nil {
			t.Fatal(err)
		}
		files[name] = &fstest.MapFile{Data: data}
	}
	return files
}

// A fault replaces old in a file, or with no old the whole file. It has to
// give the problem want, as LEVEL CODE LINE TEXT, in that file.
type fault struct{ file, old, new, want string }

func (f fault) in(t testing.TB, files fstest.MapFS) fstest.MapFS {
	data := []byte(f.new)
	if f.old != "" {
		if bytes.Count(files[f.file].Data, []byte(f.old)) != 1 {
			t.Fatalf("%s does not have %q once", f.file, f.old)
		}
		data = bytes.Replace(files[f.file].Data, []byte(f.old), data, 1)
	}
	files[f.file] = &fstest.MapFile{Data: data}
	return files
}

func (f fault) check(t *testing.T, report lint.Report) {
	t.Helper()
	got := lines(report)
	if f.want == "" {
		if len(got) > 0 {
			t.Errorf("%q is fine, but gives %q", f.new, got)
		}
		return
	}
	want := strings.SplitN(f.want, " ", 4)
	prefix := fmt.Sprintf("%s %s %s:%s ", want[0], want[1], f.file, want[2])
	if !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, prefix) && strings.Contains(line, want[3]) }) {
		t.Errorf("%q gives %q, want %s...%s", f.new, got, prefix, want[3])
	}
	if want[0] == "warning" && report.Errors > 0 {
		t.Errorf("%q is no error, but gives %q", f.new, got)
	}
}

var faults = []fault{
	{csv, "displayName: Shop", "displayName: [Shop", "error BundleManifestInvalid 13 invalid YAML"},
	{csv, "version: 1.1.0", "version: one", "error BundleManifestInvalid 14 not a semantic version"},
	{csv, "containerPort: 443", "containerPort: https", "error BundleManifestInvalid 39 unexpected string"},
	{csv, "cpu: 10m", "cpu: much", "error BundleManifestInvalid 81 quantities"},
	{csv, "  version: 1.1.0\n", "", "error CSVFieldInvalid 12 spec.version is not set"},
	{csv, "apiVersion: operators.coreos.com/v1alpha1\n", "", "error RefusedByOLM 1 has no apiVersion"},
	{csv, "operators.coreos.com/v1alpha1", "v1alpha1", "warning CSVFieldInvalid 1 not v1alpha1"},
	{csv, "name: shop.v1.1.0", "name: shop.v1.1.0+1", "error CSVFieldInvalid 4 metadata.name"},
	{csv, "replaces: shop.v1.0.0", "replaces: shop.v1.1.0", "error CSVFieldInvalid 15 replaces itself"},
	{csv, "replaces: shop.v1.0.0", "skips: [shop.v1.1.0]", "error CSVFieldInvalid 15 skips itself"},
	{csv, "replaces: shop.v1.0.0", `release: "2"`, "error RefusedByOLM 4 shop-v1.1.0-2"},
	{csv, "displayName: Shop", "displayName: ''", "error CSVFieldInvalid 13 displayName"},
	{csv, "displayName: Shop", "displayName: Shop\n  displayName: Store", "warning KeyRepeated 13 again on line 14"},
	{csv, "strategy: deployment", "strategy: helm", "error InvalidInstallStrategy 51 helm"},
	{csv, "tier: front", "tier: front row", "error CSVFieldInvalid 6 not a valid label"},
	{csv, "olm.skipRange", "olm.skiprange", "error CSVFieldInvalid 11 spelt olm.skipRange"},
	{csv, "olm.skipRange", "olm.skipsRange", "warning FieldUnknown 11 did you mean olm.skipRange?"},
	{csv, `"<1.1.0"`, `"<v1.1.0"`, "warning CatalogSkipRangeInvalid 11 no effect"},
	{csv, `olm.skipRange: "<1.1.0"`, "olm.properties: '{'", "error BundleMetadataInvalid 11 olm.properties"},
	{csv, `olm.skipRange: "<1.1.0"`, "note: " + strings.Repeat("x", 300<<10), "error CSVFieldInvalid 7 size"},
	{csv, "minKubeVersion: 1.20.0", "minKubeVersion: v1.20", "error RefusedByOLM 16 v1.20"},
	{csv, "minKubeVersion: 1.20.0", "minKubeVersion: new", "error CSVFieldInvalid 16 not a version"},
	{csv, "minKubeVersion", "MinKubeVersion", "warning FieldUnknown 16 is spelt minKubeVersion"},
	{csv, "minKubeVersion", "maxKubeVersion", "warning FieldUnknown 16 only name the oldest"},
	{csv, "replaces:", "replcaes:", "warning FieldUnknown 15 did you mean replaces?"},
	{csv, "replaces: shop.v1.0.0", "skipRange: <1.0.0", "warning FieldUnknown 15 no effect under spec"},
	{csv, "volumeMounts:", "volumeMount:", "warning FieldUnknown 82 did you mean volumeMounts?"},
	{csv, "AllNamespaces, supported: true", "AllNamespaces, supported: false", "error InvalidInstallModes 24 no install mode is supported"},
	{csv, "type: OwnNamespace", "type: AllNamespaces", "error InvalidInstallModes 26 twice"},
	{csv, "type: OwnNamespace", "type: OwnNamespaces", "warning InvalidInstallModes 26 did you mean OwnNamespace?"},
	{csv, "apiVersion: operators", "ApiVersion: operators", "warning FieldUnknown 1 is spelt apiVersion"},
	{csv, "image: example.com/shop:", "image: oci://example.com/shop:", "error DeploymentInvalid 79 not an image"},
	{crd, "metadata:\n", "metadata:\n  namespace: shop\n", "error RefusedByOLM 4 a namespace on the CRD"},
	{csv, "operand:v1", "operand:", "error CSVFieldInvalid 28 not an image"},
	{csv, `"Basket"}]`, `"Basket"},]`, "error ExampleInvalid 8 not a JSON list"},
	{csv, `"Basket"}]`, `"Cart"}]`, "error ExampleInvalid 8 does not own"},
	{csv, `{"apiVersion": "shop.example.com/v1", "kind": "Basket"}`, "", "warning PracticeNotFollowed 8 no example of Basket"},
	{csv, "- name: baskets.shop", "- name: basket.shop", "error BundleIncomplete 31 did you mean baskets.shop.example.com?"},
	{csv, "      version: v1\n", "      version: v2\n", "error BundleIncomplete 32 has only v1"},
	{csv, "kind: Basket", "kind: Cart", "error CSVFieldInvalid 33 is Basket"},
	{csv, "    owned:", "    required: [{name: tills}]\n    owned:", "error CSVFieldInvalid 30 PLURAL.GROUP"},

	{csv, "- name: shop-operator", "- name: Shop", "error DeploymentInvalid 68 name"},
	{csv, "matchLabels: {app: shop}", "matchLabels: {app: store}", "error DeploymentInvalid 70 does not match"},
	{csv, "matchLabels: {app: shop}", "matchLabels: {}", "error DeploymentInvalid 70 no valid selector"},
	{csv, "- name: operator", "- name: the_operator", "error DeploymentInvalid 78 the_operator"},
	{csv, "image: example.com/shop:v1.1.0", "image: ${IMAGE}", "error DeploymentInvalid 79 not an image"},
	{csv, "{name: scratch, emptyDir", "{name: work, emptyDir", "error DeploymentInvalid 83 scratch"},
	{csv, `"shop-account"`, "shop-acount", "warning DeploymentInvalid 76 did you mean shop-account?"},
	{csv, `"shop-account"`, "Shop Account", "error DeploymentInvalid 76 is not lower-case"},
	{csv, "- name: operator", "- name: operator\n                imagePullPolicy: always", "error DeploymentInvalid 79 imagePullPolicy"},
	{csv, "- name: operator", "- name: operator\n                ports: [{containerPort: 99999}]", "error DeploymentInvalid 79 99999"},
	{csv, "- name: operator", "- name: operator\n                ports: [{containerPort: 80, name: metrics-over-https}]", "error DeploymentInvalid 79 15 characters"},
	{csv, "- name: operator", "- name: operator\n                ports: [{containerPort: 80, protocol: tcp}]", "error DeploymentInvalid 79 protocol"},
	{csv, "- name: operator", "- name: operator\n                imagePullPolicy: Never\n                ports: [{containerPort: 80}, {containerPort: 53, name: dns, protocol: UDP}]", ""},
	{csv, "- serviceAccountName: shop-account", "- serviceAccountName: ''", "error CSVFieldInvalid 54 serviceAccountName"},

	{csv, "deploymentName: shop-operator", "deploymentName: shop-operater", "error InvalidWebhookDescription 38 did you mean shop-operator?"},
	{csv, "generateName: convert.", "generateName: check.", "error InvalidWebhookDescription 44 two webhooks"},
	{csv, "check.shop.example.com", "check", "error InvalidWebhookDescription 36 three parts"},
	{csv, "ValidatingAdmissionWebhook", "Validating", "error InvalidWebhookDescription 37 none of"},
	{csv, "sideEffects: None\n", "sideEffects: Some\n", "error InvalidWebhookDescription 40 NoneOnDryRun"},
	{csv, "    sideEffects: None\n", "", "error InvalidWebhookDescription 36 needs sideEffects"},
	{csv, "Versions: [v1]\n", "Versions: [v2]\n", "error InvalidWebhookDescription 41 neither"},
	{csv, "containerPort: 443", "timeoutSeconds: 60", "error InvalidWebhookDescription 39 from 1 to 30"},
	{csv, "containerPort: 443", "targetPort: 9443", "error InvalidWebhookDescription 44 both 9443 and 443"},
	{csv, "{apiGroups: [shop.example.com]", "{apiGroups: ['*']", "error InvalidWebhookDescription 43 own removal"},
	{csv, "CRDs: [baskets.", "CRDs: [carts.", "error InvalidWebhookDescription 49 does not own"},
	{csv, "supported: false", "supported: true", "error InvalidWebhookDescription 44 but AllNamespaces"},
	{csv, "  install:", "  apiservicedefinitions: {owned: [{group: g.io, version: v1, kind: K, deploymentName: gone}]}\n  install:", "error InvalidWebhookDescription 50 APIService v1.g.io"},

	{csv, "- daemonsets", "- daemonstes", "warning RuleIneffective 59 there is no resource daemonstes in apps: did you mean daemonsets?"},
	{csv, "- daemonsets", "- secrets", "warning RuleIneffective 59 it is in the core group"},
	{csv, "- daemonsets", "- routes", `warning RuleIneffective 59 no resource "routes"`},
	{csv, "- daemonsets", "- jobs", ""},       // Another rule grants it where it is.
	{csv, "- daemonsets", "- deployment", ""}, // And this one in the right spelling.
	{csv, "pods/log", "pods/logs", "warning RuleIneffective 62 did you mean log?"},
	{csv, "pods/log", "pods/finalizer", "warning RuleIneffective 62 did you mean finalizers?"},
	{csv, "pods/log", "pods/anything", ""},
	{csv, "- apiGroups: [apps]", "- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get]}\n        - apiGroups: [apps]", ""},
	{csv, "[apps]", "[app]", `warning RuleIneffective 56 did you mean "apps"?`},
	{csv, "[apps]", "[apps/v1]", `warning RuleIneffective 56 did you mean "apps"?`},
	{csv, `["", batch]`, "[core, batch]", `warning RuleIneffective 61 did you mean ""?`},
	{csv, "[apps]", "[apps.openshift.io]", ""},
	{csv, "baskets/status", "basket/status", "warning RuleIneffective 65 did you mean baskets?"},
	{csv, "[get, watch]", "[get, wacth]", "warning RuleIneffective 60 did you mean watch?"},
	{csv, "[get, watch]", "[read]", `warning RuleIneffective 60 no verb "read"`},
	{csv, "[update, weigh]", "[updat]", "warning RuleIneffective 66 did you mean update?"},
	{csv, "[get, watch]", "[]", "error RuleInvalid 56 no verbs"},
	{csv, "apiGroups: [apps]", "resourceNames: [x]", "error RuleInvalid 56 no apiGroups"},
	{csv, "[apps]", "[extensions]", "warning APIRemoved 59 Kubernetes 1.16"},
	{csv, "[apps]", "[extensions, apps]", ""},
	{role, "kind: ClusterRole", "kind: Role", "error RuleInvalid 6 only for cluster-wide"},
	{role, "verbs: [get]", "verbs: get", "error InvalidManifest 7 rules[0].verbs"},
	{role, "apiVersion: rbac.authorization.k8s.io/v1\n", "", "warning InvalidManifest 1 no apiVersion"},
	{role, "k8s.io/v1", "k8s.io/v1beta1", "warning APIRemoved 1 Kubernetes 1.22"},

	{extra, "", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: x}", "error KindNotInstallable 2 Deployment x"},
	{extra, "", "apiVersion: iam.example.com/v1\nkind: Role\nmetadata: {name: x}", "warning ManifestIgnored 1 not installed"},
	{extra, "", "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: shop-account", "error RefusedByOLM 4 shop-account"},
	{extra, "", "{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n{apiVersion: v1, kind: Secret, metadata: {name: a}}", "warning BundleAmbiguous 3 the same content"},
	{extra, "", "{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n{apiVersion: v1, kind: Secret, metadata: {name: b}}", "warning RefusedByOLM 3 only the first"},
	{extra, "", "\nkind: ClusterServiceVersion\nmetadata: {name: other}", "error BundleAmbiguous 2 the second"},
	{extra, "", "# needs\ndependencies: []", "error DependencyMisplaced 2 not read in manifests/"},
	{crd, "served: true", "served: 3", "error InvalidManifest 14 spec.versions[0].served"},
	{crd, "name: baskets.shop", "name: carts.shop", "error CRDNotOwned 4 carts"},

	{annotations, "registry+v1", "plain", "error BundleMetadataInvalid 2 registry+v1"},
	{annotations, "package.v1: shop", "package.v1: My Shop", "error BundleMetadataInvalid 5 My Shop"},
	{annotations, "channels.v1: stable", "channels.v1: ''", "error BundleMetadataInvalid 6 not set"},
	{annotations, "channels.v1: stable", `channels.v1: "stable,be\u200bta"`, "error BundleMetadataInvalid 6 drops the channel"},
	{dependencies, "kind: Till", "name: Till", "error BundleMetadataInvalid 4 needs a group, a version and a kind"},
	{dependencies, `">=1.0.0"`, ">=1.0.0", "error BundleMetadataInvalid 3 invalid YAML"},
	{dependencies, "dependencies:", "requires:", `error BundleMetadataInvalid 1 lacks the key "dependencies"`},
	{dependencies, "dependencies:", "properties:", "warning DependencyMisplaced 2 is no dependency"},
	{"metadata/properties.yaml", "", "\ndependencies: [{type: olm.label, value: {label: x}}]", "warning DependencyMisplaced 2 belong in metadata/dependencies.yaml"},
	{"metadata/ci.yaml", "", "updateGraph: semver-mode", "warning BundlePartIgnored 1 no effect"},
}

// crdFaults are also put to the API server's own validation.
var crdFaults = []fault{
	{crd, "plural: baskets", "plural: carts", "error CRDInvalid 4 has to be carts.shop.example.com"},
	{crd, "group: shop.example.com", "group: shop", "error CRDInvalid 6 a dot"},
	{crd, "group: shop.example.com", "group: shop.k8s.io", "error CRDInvalid 6 api-approved"},
	{crd, "scope: Namespaced", "scope: namespaced", "error CRDInvalid 7 scope"},
	{crd, "scope: Namespaced", "scope: Cluster\n  preserveUnknownFields: true", "error CRDInvalid 8 preserveUnknownFields"},
	{crd, "[bk]", "[BK]", "error CRDInvalid 11 BK"},
	{crd, "shortNames: [bk]", "listKind: Basket", "error CRDInvalid 11 listKind"},
	{crd, "storage: true", "storage: false", "error CRDInvalid 12 0 versions"},
	{crd, "type: integer, jsonPath", "type: int, jsonPath", "error CRDInvalid 17 column"},
	{crd, "openAPIV3Schema", "openAPISchema", "error CRDInvalid 13 no schema"},
	{crd, "size: {type: integer}", "size: {minimum: 1}", "error CRDInvalid 25 not structural"},
	{crd, "size: {type: integer}", "size: {x-kubernetes-int-or-string: true}", ""},
}

var suiteFaults = []fault{
	{csv, "{name: Example}", "{}", "error ListingInvalid 17 provider"},
	{csv, "shop@example.com", "shop", "error ListingInvalid 19 email"},
	{csv, "https://example.com/shop", "example.com", "error ListingInvalid 21 URL"},
	{csv, "image/png", "image/bmp", "error ListingInvalid 22 mediatypes"},
	{csv, "  minKubeVersion: 1.20.0\n", "", "warning ListingInvalid 12 minKubeVersion"},
	{csv, "Basic Install", "basic install", "error ListingInvalid 9 did you mean Basic Install?"},
	{csv, "Storage", "Storgae", "error ListingInvalid 10 did you mean Storage?"},
	{csv, ", memory: 32Mi", "", "warning PracticeNotFollowed 80 CPU and memory"},
	{csv, "requests:", "limits:", ""},
	{csv, "      description: What a customer buys.\n", "", "warning PracticeNotFollowed 31 no description"},
	{csv, "name: shop.v1.1.0", "name: shop-1.1", "warning PracticeNotFollowed 4 NAME.vVERSION"},
	{csv, "- apiGroups: [apps]", "- {apiGroups: [apiextensions.k8s.io], resources: ['*'], verbs: [create]}\n        - apiGroups: [apps]", "warning PracticeNotFollowed 56 may write CRDs"},
	{annotations, "stable", "stable,alpha", "warning PracticeNotFollowed 6 unlike alpha"},
}

func TestEachRuleTellsFileAndLine(t *testing.T) {
	all := lint.Options{Suites: selected(t, "name!=multiarch")}
	fault{new: "the bundle"}.check(t, lint.Bundle(shop(t), all))
	for _, f := range slices.Concat(faults, crdFaults) {
		f.check(t, lint.Bundle(f.in(t, shop(t)), lint.Options{}))

		// As an editor on Windows saves it.
		files := f.in(t, shop(t))
		for _, file := range files {
			file.Data = append([]byte("\ufeff"), bytes.ReplaceAll(file.Data, []byte("\n"), []byte("\r\n"))...)
		}
		f.check(t, lint.Bundle(files, lint.Options{}))
	}
	for _, f := range suiteFaults {
		f.check(t, lint.Bundle(f.in(t, shop(t)), all))
		fault{new: f.new}.check(t, lint.Bundle(f.in(t, shop(t)), lint.Options{}))
	}
}

func TestCRDRulesAgreeWithTheAPIServer(t *testing.T) {
	for _, f := range crdFaults {
		var v1 apiextensionsv1.CustomResourceDefinition
		var internal apiextensions.CustomResourceDefinition
		if err := yaml.Unmarshal(f.in(t, shop(t))[crd].Data, &v1); err != nil {
			t.Fatal(err)
		}
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(&v1)
		if err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&v1, &internal, nil); err != nil {
			t.Fatal(err)
		}
		if refused := validation.ValidateCustomResourceDefinition(t.Context(), &internal); (len(refused) > 0) != (f.want != "") {
			t.Errorf("%q: the API server says %v, and the rule %q", f.new, refused, f.want)
		}
	}
}

// TestWhatPassesAlsoLoads damages lines at random. Preflight cannot be linked
// into the command line, so this also holds the two to the same verdicts.
func TestWhatPassesAlsoLoads(t *testing.T) {
	random, passed := rand.New(rand.NewPCG(6, 1)), 0
	values := regexp.MustCompile(`[\w./-]+`)
	words := []string{"", "null", "[]", "{}", "0", "-1", "true", "'*'", "[null]", "x", "&a [*a]", "operators.coreos.com", strings.Repeat("a", 70)}
	for range 600 {
		files := shop(t)
		file := files[[]string{csv, csv, csv, crd, role, annotations, dependencies}[random.IntN(7)]]
		spots := values.FindAllIndex(file.Data, -1)
		spot := spots[random.IntN(len(spots))]
		file.Data = slices.Concat(file.Data[:spot[0]], []byte(words[random.IntN(len(words))]), file.Data[spot[1]:])
		if lint.Bundle(files, lint.Options{Suites: selected(t, "name=good-practices")}).Errors > 0 {
			continue
		}
		passed++
		b, err := bundle.Read(files)
		if err != nil {
			t.Fatalf("it passes, and does not load: %v\n%s", err, file.Data)
		}
		refusals := append(check.Webhooks(b.CSV), check.Name(b.CSV), check.Supported(b.CSV), check.MinKubeVersion(b.CSV, "v99.0.0"))
		for _, f := range refusals {
			if f != nil {
				t.Fatalf("it passes, and preflight says %v\n%s", f, file.Data)
			}
		}
	}
	if passed < 40 {
		t.Errorf("only %d passed", passed)
	}
}

func TestRemovedAPIsAreErrorsFromTheirRelease(t *testing.T) {
	budget := fault{file: extra, new: "kind: PodDisruptionBudget\napiVersion: policy/v1beta1\nmetadata: {name: x}"}
	oldRole := fault{file: role, old: "k8s.io/v1", new: "k8s.io/v1beta1"}
	newer := fault{file: csv, old: "1.20.0", new: "1.25.0"}
	for _, c := range []struct {
		faults  []fault
		options lint.Options
		want    string
	}{
		{[]fault{budget}, lint.Options{}, "warning APIRemoved 2 1.25"},
		{[]fault{budget}, lint.Options{Release: 24}, "warning APIRemoved 2 1.25"},
		{[]fault{budget}, lint.Options{Release: 25}, "error APIRemoved 2 1.25"},
		{[]fault{budget, newer}, lint.Options{}, "error APIRemoved 2 1.25"},
		{[]fault{oldRole}, lint.Options{Release: 25}, "warning APIRemoved 1 1.22"},
		{[]fault{oldRole}, lint.Options{Release: 25, Suites: selected(t, "name=alpha-deprecated-apis")}, "error APIRemoved 1 1.22"},
	} {
		files := shop(t)
		for _, f := range c.faults {
			f.in(t, files)
		}
		c.faults[0].want = c.want
		c.faults[0].check(t, lint.Bundle(files, c.options))
	}
}

func TestCommunitySuite(t *testing.T) {
	for _, c := range []struct {
		max, label string
		errors     int
	}{
		{`"4.8"`, `"v4.6-v4.8"`, 0}, {"4.8", `"=v4.7"`, 0}, {`"4.9"`, `"v4.6-v4.8"`, 1}, {`"4.8"`, "v4.6", 1}, {`"4.10"`, "v4.6-v4.10", 2},
	} {
		files := fault{file: role, old: "k8s.io/v1", new: "k8s.io/v1beta1"}.in(t, shop(t))
		fault{file: csv, old: `olm.skipRange: "<1.1.0"`, new: `olm.properties: '[{"type": "olm.maxOpenShiftVersion", "value": ` + c.max + `}]'`}.in(t, files)
		report := lint.Bundle(files, lint.Options{Suites: selected(t, "name=community"), Dockerfile: []byte("FROM scratch\nLABEL com.redhat.openshift.versions=" + c.label + "\n")})
		if report.Errors != c.errors {
			t.Errorf("%+v: got %q", c, lines(report))
		}
	}
}

func TestJSONAndStrayFiles(t *testing.T) {
	files := fault{file: csv, old: "- daemonsets", new: "- daemonstes"}.in(t, shop(t))
	for _, name := range slices.Collect(maps.Keys(files)) {
		data, err := yaml.YAMLToJSON(files[name].Data)
		if err != nil {
			t.Fatal(err)
		}
		files[name].Data = bytes.ReplaceAll(data, []byte(`"daemonstes"`), []byte("\n\n\t\"daemonstes\""))
	}
	for _, name := range []string{"manifests/empty.yaml", "manifests/.DS_Store", "manifests/README.md", "metadata/empty.yaml"} {
		files[name] = &fstest.MapFile{}
	}
	report := lint.Bundle(files, lint.Options{})
	fault{file: csv, want: "warning RuleIneffective 3 daemonstes"}.check(t, report)
	if len(report.Problems) != 1 {
		t.Errorf("got %q", lines(report))
	}
}

func TestMissingParts(t *testing.T) {
	for want, gone := range map[string][]string{
		"error BundleIncomplete . there is no directory manifests":                  {csv, crd, role},
		"error BundleIncomplete manifests there is no ClusterServiceVersion":        {csv},
		"error BundleMetadataInvalid metadata no file has the bundle's annotations": {annotations},
	} {
		files := shop(t)
		maps.DeleteFunc(files, func(name string, _ *fstest.MapFile) bool { return slices.Contains(gone, name) })
		if got := lines(lint.Bundle(files, lint.Options{})); !slices.Equal(got, []string{want}) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// large has n misspelt resources, and a ConfigMap that does not compress.
func large(t testing.TB, n int) fstest.MapFS {
	noise := make([]byte, 1200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	files := fault{file: csv, old: "- daemonsets\n", new: "- daemonstes\n" + strings.Repeat("          - daemonstes\n", n-1)}.in(t, shop(t))
	return fault{file: extra, new: "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, data: {x: " + base64.StdEncoding.EncodeToString(noise) + "}}"}.in(t, files)
}

func TestLargeBundle(t *testing.T) {
	report := lint.Bundle(large(t, 5000), lint.Options{})
	if report.Warnings != 5000 || report.Errors != 1 || len(report.Problems) != lint.MaxProblems+1 {
		t.Fatalf("got %d errors and %d warnings, and %d listed", report.Errors, report.Warnings, len(report.Problems))
	}
	if got := lines(report)[0]; !strings.HasPrefix(got, "error RefusedByOLM manifests compressed") {
		t.Errorf("got %q", got)
	}
}

func BenchmarkManyProblems(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		files := large(b, n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				lint.Bundle(files, lint.Options{})
			}
		})
	}
}

func TestDependenciesBesideMetadata(t *testing.T) {
	files := shop(t)
	files["dependencies.yaml"] = files[dependencies]
	fault{}.check(t, lint.Bundle(files, lint.Options{}))
	delete(files, dependencies)
	const want = "warning DependencyMisplaced dependencies.yaml dependencies are not read outside metadata/"
	if got := lines(lint.Bundle(files, lint.Options{})); len(got) != 1 || !strings.HasPrefix(got[0], want) {
		t.Errorf("got %q, want %s...", got, want)
	}
}
