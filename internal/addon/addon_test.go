package addon

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	davit "github.com/davit/davit/api/v1alpha1"
)

func object(apiVersion, kind, name, metadata, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, %s}, %s}\n", apiVersion, kind, name, metadata, rest)
}

func core(kind, name string) string { return object("v1", kind, name, "", "") }

func read(text string) (*Content, error) { return Read("set", File{"a.yaml", []byte(text)}) }

func rendered(t *testing.T, text, first string) *Set {
	t.Helper()
	content, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	set, err := Render(content, Target{Addon: "x", Namespace: "n", FirstAddress: netip.MustParseAddr(first), Namespaced: func(kind schema.GroupVersionKind) (bool, bool) {
		return kind.Kind != "Namespace" && kind.Kind != CRDKind.Kind && !strings.HasPrefix(kind.Kind, "Cluster"), true
	}})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestFormat1(t *testing.T) {
	const sample = `{"format":1,"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}]}`
	encoder, _ := zstd.NewWriter(nil)
	stored, err := Unpack(encoder.EncodeAll([]byte(sample), nil))
	if err != nil {
		t.Fatal(err)
	}
	if got := SecretName("x", stored.Digest); stored.Digest != "sha256:5da4ef20eeda25b5dc775756bb07f3b98ac10b6c25a0e28963c12def82e46775" || got != "davit-addon-e594cc7586dbbd4be27480b3615c03da" {
		t.Errorf("the digest is %s, and the Secret %s", stored.Digest, got)
	}
	for name, text := range map[string]string{
		"CRLF and a BOM":    "\ufeff# note\r\n---\r\n---\r\nkind: ConfigMap\r\napiVersion: v1\r\nmetadata:\r\n  name: a\r\n",
		"a List":            `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]}`,
		"a live object":     object("v1", "ConfigMap", "a", "uid: u, resourceVersion: '1', creationTimestamp: null, labels: {davit.dev/addon: other}", "status: {}"),
		"another key twice": object("v1", "ConfigMap", "b, name: a", "", "apiVersion: v1"),
		"said twice":        core("ConfigMap", "a") + core("ConfigMap", "a"),
	} {
		if got, err := read(text); err != nil || got.Digest != stored.Digest {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if _, err := Unpack(encoder.EncodeAll([]byte(`{"format":2}`), nil)); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format gives %v", err)
	}
}

func TestBadManifests(t *testing.T) {
	var many strings.Builder
	for i := range MaxObjects + 1 {
		many.WriteString(core("ConfigMap", fmt.Sprint("c", i)))
	}
	noise := make([]byte, MaxPacked+1024)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	marked := func(kind, annotation string) string {
		return object("v1", kind, "a", "annotations: {"+annotation+"}", "")
	}
	for want, text := range map[string]string{
		"set: has no manifests":                     "# nothing",
		"a.yaml: invalid YAML":                      "a: [",
		"document 2 is no Kubernetes object":        core("ConfigMap", "a") + "---\ntext",
		"document 1 needs an apiVersion and a kind": "a: b",
		"a.yaml: document 3 needs":                  "---\n---\n# none\n---\na: b",
		"item 2 of document 2 needs":                "---\n---\nkind: List\nitems: [{apiVersion: v1, kind: Secret, metadata: {name: a}}, {a: b}]",
		`line 5: the document has its kind in line 2 already; is a "---" missing`: strings.Repeat("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n", 2),
		"has its metadata in line 1":                  "metadata: {name: a}\nmetadata: {name: b}",
		"needs text as its metadata.name":             core("ConfigMap", "7"),
		"metadata.name that no object can have":       core("ConfigMap", "../b"),
		"metadata.namespace that no namespace":        object("v1", "ConfigMap", "a", "namespace: a/b", ""),
		"not GROUP/VERSION":                           object("../v1", "ConfigMap", "a", "", ""),
		"on in metadata.labels that is no text":       object("v1", "ConfigMap", "a", "labels: {'on': true}", ""),
		"which a.yaml has already":                    core("ConfigMap", "a") + object("v1", "ConfigMap", "a", "", "data: {a: b}"),
		`"create", which is none of apply, create-on`: marked("ConfigMap", "davit.dev/write: create"),
		"which is none of always, never":              marked("ConfigMap", "davit.dev/prune: if-asked"),
		"which only a Job can":                        marked("ConfigMap", "davit.dev/gate: 'true'"),
		"Namespace a asks to be recreated":            marked("Namespace", "davit.dev/write: recreate"),
		"none of Reconcile, EnsureExists":             object("v1", "ConfigMap", "a", "labels: {addonmanager.kubernetes.io/mode: reconcile}", ""),
		"$(DAVIT_SERVICE_IP_0), which is not":         marked("ConfigMap", "a: $(DAVIT_SERVICE_IP_0)"),
		"$(DAVIT_SERVICE_IP), which is not":           marked("ConfigMap", "a: $(DAVIT_SERVICE_IP)"),
		"is for kustomize":                            "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}",
		"limit of 1000 objects":                       many.String(),
		"when compressed":                             object("v1", "ConfigMap", "a", "", "data: {a: x"+base64.StdEncoding.EncodeToString(noise)+"}"),
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestReadDir(t *testing.T) {
	file := func(name string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(core("ConfigMap", name))} }
	content, err := ReadDir(fstest.MapFS{
		"b.YML": file("b"), "a/z.json": file("a"), "README.md": file("no"), ".git/x.yaml": file("no"),
		".linked/c.yaml": file("c"), "c": {Mode: os.ModeSymlink, Data: []byte(".linked")},
	}, "dir")
	if want, _ := read(core("ConfigMap", "a") + core("ConfigMap", "b") + core("ConfigMap", "c")); err != nil || content.Digest != want.Digest {
		t.Errorf("got %+v, %v", content, err)
	}
	loop := t.TempDir()
	if err := os.Symlink(".", filepath.Join(loop, "again")); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadDir(os.DirFS(loop), "dir"); err == nil || !strings.Contains(err.Error(), "dir/again/again") {
		t.Errorf("a loop gives %v", err)
	}
}

func TestAddresses(t *testing.T) {
	text := object("v1", "ConfigMap", "a", "", `data: {a: "$(DAVIT_SERVICE_IP_1) $(DAVIT_SERVICE_IP_300):53 $(OTHER)"}`)
	for first, want := range map[string]string{"172.18.0.1": "172.18.0.1 172.18.1.44:53 $(OTHER)", "fd00::1": "fd00::1 fd00::12c:53 $(OTHER)"} {
		if got := rendered(t, text, first).Objects[0].text("data", "a"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRange(t *testing.T) {
	ranges := []netip.Prefix{
		netip.MustParsePrefix("172.18.0.0/26"), netip.MustParsePrefix("10.0.0.0/26"), netip.MustParsePrefix("10.0.0.0/24"),
		netip.MustParsePrefix("fd00::/120"), netip.MustParsePrefix("fd01::/64"),
	}
	for _, c := range []struct {
		first, fixed string
		size         int64
		fits         bool
	}{
		{"172.18.0.1", "10.3.0.62", 62, true},
		{"172.18.0.1", "10.3.0.63", 62, false},
		{"172.18.0.1", "fd03::9", 62, false},
		{"10.0.0.1", "10.3.0.200", 254, true},
		{"fd00::1", "fd03::ff", 255, true},
		{"fd01::1", "fd03::ff", maxAddress - 1, true},
		{"192.168.0.1", "10.3.0.200", maxAddress - 1, true},
	} {
		r := RangeFrom(netip.MustParseAddr(c.first), ranges)
		if _, fits := r.Position(netip.MustParseAddr(c.fixed)); r.Size() != c.size || fits != c.fits {
			t.Errorf("%+v: the size is %d, and fits is %t", c, r.Size(), fits)
		}
	}
}

func TestOrder(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io/v1"
	set := rendered(t, object("example.com/v1", "Widget", "widget", "", "")+object("apps/v1", "Deployment", "database", "", "")+core("Service", "any")+
		object("v1", "Service", "fixed", "", "spec: {clusterIP: 10.0.0.9}")+
		object("batch/v1", "Job", "gate", "annotations: {davit.dev/gate: 'true'}", "spec: {template: {spec: {serviceAccountName: account, volumes: [{secret: {secretName: mounted}}]}}}")+
		object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hook", "", "")+object("apps/v1", "Deployment", "app", "", "")+
		core("ConfigMap", "late")+core("Secret", "mounted")+core("ServiceAccount", "account")+object(rbac, "ClusterRole", "role", "", "")+
		object(rbac, "RoleBinding", "binding", "", "roleRef: {kind: ClusterRole, name: role}, subjects: [{kind: ServiceAccount, name: account}]")+core("Namespace", "ns"), "10.0.0.1")
	names := func(objects []*Object) (out []string) {
		for _, o := range objects {
			out = append(out, o.GetName())
		}
		return out
	}
	var got string
	for _, stage := range set.Stages {
		got += fmt.Sprintln(names(stage.Healthy), names(stage.Objects))
	}
	const want = `[] [ns]
[ns] [fixed mounted account role]
[] [any binding]
[] [database]
[] [widget]
[database] [gate]
[gate] [late]
[] [app]
[] [hook]
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestHealth(t *testing.T) {
	for text, want := range map[string]davit.ObjectState{
		"{apiVersion: batch/v1, kind: Job, status: {startTime: now}}":                                                          davit.ObjectProgressing,
		"{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Complete, status: 'True'}]}}":                          davit.ObjectReady,
		"{apiVersion: apiregistration.k8s.io/v1, kind: APIService}":                                                            davit.ObjectProgressing,
		"{apiVersion: apiregistration.k8s.io/v1, kind: APIService, status: {conditions: [{type: Available, status: 'True'}]}}": davit.ObjectReady,
		"{apiVersion: example.com/v1, kind: Widget, status: {conditions: [{type: Stalled, status: 'True'}]}}":                  davit.ObjectFailed,
		"{apiVersion: example.com/v1, kind: Widget, status: {conditions: fine}}":                                               davit.ObjectProgressing,
		"{apiVersion: example.com/v1, kind: Widget}":                                                                           davit.ObjectReady,
	} {
		live := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), live); err != nil {
			t.Fatal(err)
		}
		if got, why := Health(live); got != want || (why == "") != (want == davit.ObjectReady) {
			t.Errorf("%s: got %s (%s), want %s", text, got, why, want)
		}
	}
}

func TestKept(t *testing.T) {
	for _, c := range []struct {
		name       string
		rule, live davit.PruneRule
		policy     davit.PrunePolicy
		kept       bool
	}{
		{"a", "", "", davit.PruneSafe, false},
		{"a", "", "", davit.PruneNone, true},
		{"a", "", "nevr", davit.PruneAll, true},
		{"a", davit.PruneIfAsked, "", davit.PruneSafe, true},
		{"a", davit.PruneIfAsked, "", davit.PruneAll, false},
		{"a", davit.PruneIfAsked, davit.PruneAlways, davit.PruneSafe, false},
		{"a", davit.PruneNever, "", davit.PruneAll, true},
		{"olm", davit.PruneAlways, "", davit.PruneAll, true},
	} {
		live := map[string]string{davit.AnnotationPrune: string(c.live)}
		if why := Kept(davit.AddonObject{APIVersion: "v1", Kind: "Namespace", Name: c.name, Prune: c.rule}, live, c.policy, "olm"); (why != "") != c.kept {
			t.Errorf("%+v: got %q", c, why)
		}
	}
}

func TestHistoryKeepsWhatRuns(t *testing.T) {
	s := &davit.AddonStatus{AppliedRevision: 2, CompletedRevision: 1}
	for i := range 40 {
		Request(s, davit.AddonSpec{}, fmt.Sprint(i/2), metav1.Time{})
	}
	if s.RequestedRevision != 20 || len(s.History) != keptRevisions || Revision(s, 1) == nil || Revision(s, 2) == nil || Revision(s, 12) != nil {
		t.Errorf("the status is %+v", s)
	}
}

func TestReplacement(t *testing.T) {
	secret := func(metadata, rest string) *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(object("v1", "Secret", "a", "namespace: 'n', "+metadata, rest)), u); err != nil {
			t.Fatal(err)
		}
		return u
	}
	o := rendered(t, object("v1", "Secret", "a", "", "data: {ours: new}"), "10.0.0.1").Objects[0]
	live := secret("resourceVersion: '1', labels: {theirs: x}, annotations: {kubectl.kubernetes.io/last-applied-configuration: old}", "type: Opaque, data: {ours: old, theirs: old}")
	const data = `.data.ours "(hidden)" "(hidden, changed)"; .data.theirs "(hidden)" ; `
	for want, result := range map[string]*unstructured.Unstructured{
		data:                       secret("resourceVersion: '2', labels: {theirs: x, davit.dev/addon: x}", "type: Opaque, data: {ours: new}"),
		data + `.type "Opaque" ; `: nil,
	} {
		var got string
		for _, f := range o.Replacement(live, result, nil) {
			got += fmt.Sprintf("%s %s %s; ", f.Path, f.From, f.To)
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNeeded(t *testing.T) {
	peers := Peers{}
	for name, needs := range map[string]string{"a": "b", "b": "c base", "c": "a", "outside": "a", "base": ""} {
		peers[name] = &davit.Addon{Spec: davit.AddonSpec{DependsOn: strings.Fields(needs)}}
	}
	for name, want := range map[string]string{"a": "is needed by outside", "b": "", "c": "", "outside": "", "base": "is needed by b"} {
		var got string
		if needed := peers.Needed(name); needed != nil {
			got = needed.Message
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
