package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox"
)

var codeBlock = regexp.MustCompile("(?ms)^```(sh|text)\n(.*?)^```$")

// follow PAGE runs the sh blocks of a page of the manual in one shell. Each
// line of a text block has to be printed by the block before it.
func (s scripts) follow(ts *testscript.TestScript, _ bool, args []string) {
	const mark = "=== next block"
	script := "exec 2>&1\n"
	var promised []string
	for _, block := range codeBlock.FindAllStringSubmatch(ts.ReadFile(filepath.Join(fixture.Root(s.t), "docs", args[0])), -1) {
		if block[1] == "sh" {
			script, promised = script+block[2]+"echo '"+mark+"'\n", append(promised, "")
		} else {
			promised[len(promised)-1] += block[2]
		}
	}
	if strings.Join(promised, "") == "" {
		ts.Fatalf("%s shows no output", args[0])
	}
	ts.Check(ts.Exec("sh", "-ec", script))
	printed := strings.Split(ts.ReadFile("stdout"), mark)
	for i, text := range promised {
		for line := range strings.Lines(text) {
			if !strings.Contains("\n"+printed[i], "\n"+line) {
				ts.Fatalf("block %d does not print %q", i+1, line)
			}
		}
	}
}

// noise NAME SIZE writes a ConfigMap whose data does not compress.
func noise(ts *testscript.TestScript, _ bool, args []string) {
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	manifest, err := json.Marshal(corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: args[0]}, BinaryData: map[string][]byte{"noise": data},
	})
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), manifest, 0o600))
}

// BenchmarkRefusedBundleUpgrade times the whole process, with the starter
// catalog, for a version of pelorus that pins a grafana which is out of reach.
func BenchmarkRefusedBundleUpgrade(b *testing.B) {
	operators := filepath.Join(fixture.Corpus(b, "starter"), "operators")
	installed, next, dir := filepath.Join(operators, "pelorus-operator", "0.0.9"), b.TempDir(), b.TempDir()
	if err := os.CopyFS(next, os.DirFS(installed)); err != nil {
		b.Fatal(err)
	}
	run := func(args ...string) (string, error) {
		cmd := exec.CommandContext(b.Context(), program(b, "davit"), args...)
		cmd.Env = append(os.Environ(), "KUBECONFIG="+filepath.Join(dir, "kubeconfig"))
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	b.Cleanup(func() {
		if err := sandbox.Down(context.WithoutCancel(b.Context()), dir); err != nil {
			b.Error(err)
		}
	})
	for _, args := range [][]string{{"sandbox", "up", "--dir", dir, "--catalog", "starter=" + operators}, {"run", "bundle", installed, "-n", "pelorus"}} {
		if out, err := run(args...); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
	}
	edits, files := strings.NewReplacer("0.0.9", "0.0.10", "v0.0.8", "v0.0.9", `"4.8.0"`, `"5.12.0"`), map[string][]byte{}
	for _, name := range []string{"manifests/pelorus-operator.clusterserviceversion.yaml", "metadata/properties.yaml"} {
		data, err := os.ReadFile(filepath.Join(next, name))
		if err != nil {
			b.Fatal(err)
		}
		files[name] = []byte(edits.Replace(string(data)))
	}
	for b.Loop() {
		// Each run has new content to upload and load.
		files["metadata/properties.yaml"] = append(files["metadata/properties.yaml"], "\n# again"...)
		fixture.WriteFiles(b, next, files)
		if out, err := run("run", "bundle-upgrade", next, "-n", "pelorus"); err == nil || !strings.Contains(out, "no upgrade edge") {
			b.Fatalf("%v: %s", err, out)
		}
	}
}
