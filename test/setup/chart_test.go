// Package setup tests davit setup, davit teardown and the Helm chart, as far as
// that needs no real pods. No test leaves the public catalog on.
package setup

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
)

func TestMain(m *testing.M) {
	host.ParseFlags()
	m.Run()
}

const (
	least = "image: example.test/davit:1\ndefaults: {groups: false, catalog: false}\n"
	// most sets every value, some to text that would be more than text if it were pasted in.
	most = `
image: example.test:5000/davit@sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullPolicy: Always
imagePullSecrets: [pull, "123"]
replicas: 3
globalNamespace: openshift-marketplace
defaults: {groups: true, operatorsNamespace: "42", catalog: true, catalogImage: "example.test/catalog:a#b"}
marketplace: true
apiPort: 9443
monitoring: {enabled: true, labels: {release: "true"}, docsURL: "https://example.test/a&b"}
args: ["--log-level=debug", "--x=a: b\n- {{ c }} # d"]
env: [{name: HTTPS_PROXY, value: "http://proxy.test:3128"}, {name: S, valueFrom: {secretKeyRef: {name: s, key: k}}}]
files: {ca.crt: "one\r\n---\n\u00e9 \U0001F600 <\u2028>\n", empty: ""}
secrets: [auth]
volumes: [{name: mirrors, configMap: {name: mirrors, defaultMode: 292}}]
volumeMounts: [{name: mirrors, mountPath: /mirrors}]
resources: {requests: {cpu: null}, limits: {memory: 1Gi}}
nodeSelector: {kubernetes.io/os: null, role: infra}
tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 3000000}]
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: a, operator: Exists}]}}]}}
priorityClassName: system-cluster-critical
podAnnotations: {"a/b": "no"}
`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "values.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// result is how a program ended.
type result struct {
	stdout, stderr string
	status         int
}

// execute gives the program no cluster but the one that args name.
func execute(t *testing.T, program string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = fixture.Root(t), &stdout, &stderr
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func davit(t *testing.T, args ...string) result {
	t.Helper()
	program, err := sandboxtest.Program("davit")
	must(t, err)
	return execute(t, program, args...)
}

func (r result) want(t *testing.T, status int, fragments ...string) result {
	t.Helper()
	if r.status != status || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(r.stderr, f) }) {
		t.Fatalf("want status %d and %q, got %d and:\n%s", status, fragments, r.status, r.stderr)
	}
	return r
}

// objects are by kind and name.
func (r result) objects(t *testing.T) map[string]*unstructured.Unstructured {
	t.Helper()
	docs, err := manifest.Documents([]byte(r.want(t, 0).stdout))
	must(t, err)
	out := map[string]*unstructured.Unstructured{}
	for _, doc := range docs {
		object := &unstructured.Unstructured{}
		must(t, json.Unmarshal(doc, object))
		out[object.GetKind()+" "+object.GetName()] = object
	}
	return out
}

func TestHelmAndSetupGiveTheSameObjects(t *testing.T) {
	t.Parallel()
	helm := fixture.Helm(t)
	for text, count := range map[string]int{least: 5, most: 9} {
		values := file(t, text)
		ours := davit(t, "setup", "--export", "-n", "123", "--values", values).objects(t)
		theirs := execute(t, helm, "template", "davit", "deploy/chart", "-n", "123", "--set", "createNamespace=true", "--values", values).objects(t)
		if diff := cmp.Diff(theirs, ours); diff != "" || len(ours) != count {
			t.Errorf("%d objects (-helm +setup):\n%s", len(ours), diff)
		}
		execute(t, helm, "lint", "--strict", "deploy/chart", "--values", values).want(t, 0)
	}
}

func TestBothRefuseBadValues(t *testing.T) {
	t.Parallel()
	helm := fixture.Helm(t)
	for text, cause := range map[string]string{
		"replica: 2":                 "replica",
		"replicas: 0":                "replicas",
		"replicas: two":              "replicas",
		"Replicas: 2":                "Replicas",
		"globalNamespace: 'a: b'":    "globalNamespace",
		"defaults: {catalogs: true}": "catalogs",
		"apiPort: 8443":              "apiPort",
		"image: ''":                  "image",
		"imagePullPolicy: Seldom":    "imagePullPolicy",
	} {
		values := file(t, text)
		davit(t, "setup", "--export", "--values", values).want(t, 2, cause)
		execute(t, helm, "template", "deploy/chart", "--values", values).want(t, 1, cause)
	}
}

func TestFlagsAndFiles(t *testing.T) {
	t.Parallel()
	export := func(args ...string) result {
		return davit(t, append([]string{"setup", "--export", "--public-catalog=false", "--default-groups=false"}, args...)...)
	}
	byFlags := export("--image=example.test/davit:1", "--replicas=2", "--env=A=old", "--env=A=b=c", "--file=ca.crt="+file(t, "PEM"),
		"--mount-secret=auth", "--image-pull-secret=pull", "--manager-arg=--log-level=debug", "--global-namespace=all", "--monitoring")
	byFile := export("--values", file(t, "\ufeff# Saved on Windows.\r\n---\r\n"+strings.Join([]string{
		"image: example.test/davit:1", "replicas: 2", "env: [{name: A, value: b=c}]", "files: {ca.crt: PEM}", "secrets: [auth]",
		"imagePullSecrets: [pull]", "args: [--log-level=debug]", "globalNamespace: all", "monitoring: {enabled: true}",
	}, "\r\n")), "--values", file(t, ""))
	if diff := cmp.Diff(byFile.objects(t), byFlags.objects(t)); diff != "" {
		t.Errorf("(-file +flags):\n%s", diff)
	}
	version := strings.Fields(davit(t, "--version").stdout)[2]
	if out := export("--image=example.test:5000/davit").stdout; !strings.Contains(out, "image: example.test:5000/davit:"+version+"\n") {
		t.Errorf("an image without a tag did not get %s:\n%s", version, out)
	}
	export("--env=A").want(t, 2, "NAME=VALUE")
	export("--file=absent").want(t, 2, "absent")
	export("--file", file(t, "\xff")).want(t, 2, "UTF-8")
	export("--file", file(t, strings.Repeat("a", 1<<20+1))).want(t, 2, "larger than 1 MiB")
	export("--file", file(t, "a"), "--file", file(t, "b")).want(t, 2, "twice")
	export("--values", file(t, "- a")).want(t, 2, "values.yaml", "not a map")
}

func TestAPruneKeepsWhatOperatorsNeed(t *testing.T) {
	t.Parallel()
	for name, object := range davit(t, "setup", "--export", "--values", file(t, most)).objects(t) {
		notes := object.GetAnnotations()
		kept := notes["helm.sh/resource-policy"] == "keep" && notes["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false" &&
			notes["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
		if needed := slices.Contains([]string{"Namespace", "CustomResourceDefinition", "OperatorGroup", "CatalogSource"}, object.GetKind()); kept != needed {
			t.Errorf("%s has the annotations %v", name, notes)
		}
	}
}

func TestAlertsNameMetricsAndFindingsThatExist(t *testing.T) {
	t.Parallel()
	read := func(page string) string {
		text, err := os.ReadFile(filepath.Join(fixture.Root(t), "docs", page))
		must(t, err)
		return strings.ToLower(strings.ReplaceAll(string(text), "\r", ""))
	}
	rules, err := json.Marshal(davit(t, "setup", "--export", "--values", file(t, most)).objects(t)["PrometheusRule davit"])
	must(t, err)
	for _, c := range []struct{ pattern, page, before, after string }{
		{`findings\.md#(\w+)`, "findings.md", "\n### ", "\n"},
		{`\((\w+_\w+)`, "monitoring.md", "`", "`"},
	} {
		matches := regexp.MustCompile(c.pattern).FindAllStringSubmatch(string(rules), -1)
		if len(matches) < 5 {
			t.Errorf("%s matches only %q", c.pattern, matches)
		}
		for _, match := range matches {
			if !strings.Contains(read(c.page), c.before+match[1]+c.after) {
				t.Errorf("%s lacks %s", c.page, match[1])
			}
		}
	}
}
