package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/image/imagetest"
)

// scripts has what the scripts need besides davit. It stands in for kubectl,
// which contributors need not have.
type scripts struct {
	t          *testing.T
	client     client.Client
	kubeconfig string
}

func scriptCommands(t *testing.T, kubeconfig string) map[string]func(*testscript.TestScript, bool, []string) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	config.QPS = -1
	log.SetLogger(logr.Discard())
	c, err := client.New(config, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s := scripts{t, c, kubeconfig}
	return map[string]func(*testscript.TestScript, bool, []string){
		"apply": s.apply, "bundle": s.bundle, "eventually": s.eventually,
		"corpus": s.corpus, "remedy": remedy, "follow": s.follow, "noise": noise,
		"sample": s.sample, "validates": validates,
		"exits": exits, "get": s.get, "impersonate": s.impersonate, "namespace": s.namespace, "push": s.push, "registry": emptyRegistry,
	}
}

// exits STATUS PROGRAM ARG... runs a program that has to end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// registry starts an empty image registry on loopback, and sets $REGISTRY.
func emptyRegistry(ts *testscript.TestScript, _ bool, _ []string) {
	server := httptest.NewServer(imagetest.Handler())
	ts.Defer(server.Close)
	ts.Setenv("REGISTRY", server.Listener.Addr().String())
}

// push IMAGE PACKAGE... pushes a catalog with one version of each package.
func (s scripts) push(ts *testscript.TestScript, _ bool, args []string) {
	files := map[string][]byte{}
	for _, pkg := range args[1:] {
		files[pkg+".json"] = fmt.Appendf(nil, `{"schema": "olm.package", "name": %[1]q, "defaultChannel": "stable"}
{"schema": "olm.channel", "package": %[1]q, "name": "stable", "entries": [{"name": "one"}]}
{"schema": "olm.bundle", "package": %[1]q, "name": "one", "image": "registry.invalid/bundle",
 "properties": [{"type": "olm.package", "value": {"packageName": %[1]q, "version": "1.0.0"}}]}`, pkg)
	}
	imagetest.PushCatalog(scriptTB{s.t, ts}, args[0], files)
}

// eventually TEXT PROGRAM ARG... runs a program until it prints TEXT.
func (s scripts) eventually(ts *testscript.TestScript, _ bool, args []string) {
	sandboxtest.Eventually(scriptTB{s.t, ts}, args[0], func() error {
		err := ts.Exec(args[1], args[2:]...)
		if out := ts.ReadFile("stdout"); !strings.Contains(out, args[0]) {
			return errors.Join(fmt.Errorf("it printed %q", out), err)
		}
		return nil
	})
}

// scriptTB fails the script and not the test that runs all scripts.
type scriptTB struct {
	testing.TB
	ts *testscript.TestScript
}

func (s scriptTB) Fatal(args ...any)                 { s.ts.Fatalf("%s", fmt.Sprint(args...)) }
func (s scriptTB) Fatalf(format string, args ...any) { s.ts.Fatalf(format, args...) }

// bundle DIR PACKAGE VERSION [KEY=VALUE...] adds an operator to a directory of bundles.
func (s scripts) bundle(ts *testscript.TestScript, _ bool, args []string) {
	o := fixture.Operator{Package: args[1], Version: args[2], Manifests: map[string]string{}}
	annotations, ownOnly := map[string]string{}, false
	for _, option := range args[3:] {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "replaces":
			o.Replaces = value
		case "channels":
			o.Channels = value
		case "image":
			o.Image = "registry.invalid/operator:" + value
		case "requires":
			pkg, versions, _ := strings.Cut(value, " ")
			o.Requires = map[string]string{pkg: versions}
		case "manifest":
			o.Manifests[value] = ts.ReadFile(value)
		case "ownNamespaceOnly":
			ownOnly = true
		default:
			text, err := strconv.Unquote(`"` + value + `"`)
			ts.Check(err)
			annotations[key] = text
		}
	}
	o.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
		csv.Annotations = annotations
		if ownOnly {
			csv.Spec.InstallModes = []v1alpha1.InstallMode{{Type: v1alpha1.InstallModeTypeOwnNamespace, Supported: true}}
		}
	}
	fixture.WriteTree(scriptTB{s.t, ts}, ts.MkAbs(args[0]), o)
}

// corpus ARCHIVE FROM TO [OLD=NEW...] copies a directory of the corpus, with text
// replaced. Without the corpus, the script is skipped.
func (s scripts) corpus(ts *testscript.TestScript, _ bool, args []string) {
	from := os.DirFS(filepath.Join(fixture.Corpus(ts.Value(subtest{}).(testing.TB), args[0]), args[1]))
	var pairs []string
	for _, pair := range args[3:] {
		pairs = append(pairs, strings.SplitN(pair, "=", 2)...)
	}
	files := map[string][]byte{}
	ts.Check(fs.WalkDir(from, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(from, path)
		files[path] = []byte(strings.NewReplacer(pairs...).Replace(string(data)))
		return err
	}))
	fixture.WriteFiles(scriptTB{s.t, ts}, ts.MkAbs(args[2]), files)
}

// subtest is the key of a script's own testing.TB.
type subtest struct{}

// remedy runs the commands that the last output gives.
func remedy(ts *testscript.TestScript, _ bool, _ []string) {
	commands := regexp.MustCompile("`davit ([^`]+)`").FindAllStringSubmatch(ts.ReadFile("stdout"), -1)
	if len(commands) == 0 {
		ts.Fatalf("the output gives no command")
	}
	for _, command := range commands {
		ts.Logf("%s", command[0])
		ts.Check(ts.Exec("davit", strings.Fields(command[1])...))
	}
}

// apply FILE creates or updates the objects in a file.
func (s scripts) apply(ts *testscript.TestScript, _ bool, args []string) {
	documents, err := manifest.Documents([]byte(ts.ReadFile(args[0])))
	ts.Check(err)
	for _, document := range documents {
		var u unstructured.Unstructured
		ts.Check(u.UnmarshalJSON(document))
		ts.Check(s.client.Apply(s.t.Context(), client.ApplyConfigurationFromUnstructured(&u), client.FieldOwner("test"), client.ForceOwnership))
	}
}

// namespace NAME creates a namespace.
func (s scripts) namespace(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(s.client.Create(s.t.Context(), object("Namespace", args[0])))
}

// get [APIVERSION/]KIND [NAMESPACE/][NAME] prints an object, or all in a namespace. Negated, it wants none.
func (s scripts) get(ts *testscript.TestScript, negated bool, args []string) {
	want := object(args[0], args[1])
	var all unstructured.UnstructuredList
	all.SetGroupVersionKind(want.GroupVersionKind())
	ts.Check(s.client.List(s.t.Context(), &all, client.InNamespace(want.GetNamespace())))
	found := false
	for _, u := range all.Items {
		if want.GetName() == "" || want.GetName() == u.GetName() {
			found = true
			u.SetManagedFields(nil)
			text, err := yaml.Marshal(u.Object)
			ts.Check(err)
			fmt.Fprintf(ts.Stdout(), "---\n%s", text)
		}
	}
	if found == negated {
		ts.Fatalf("%s %s: found is %t", args[0], args[1], found)
	}
}

func object(kind, key string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetKind(kind)
	switch slash := strings.LastIndex(kind, "/"); {
	case slash >= 0:
		u.SetAPIVersion(kind[:slash])
		u.SetKind(kind[slash+1:])
	case kind == "Namespace", kind == "ConfigMap":
		u.SetAPIVersion("v1")
	case kind == "OperatorGroup":
		u.SetAPIVersion("operators.coreos.com/v1")
	default:
		u.SetAPIVersion("operators.coreos.com/v1alpha1")
	}
	if namespace, name, ok := strings.Cut(key, "/"); ok {
		u.SetNamespace(namespace)
		key = name
	}
	u.SetName(key)
	return u
}

// impersonate FILE USER NAMESPACE writes a kubeconfig for a user with only the rights that the script grants.
func (s scripts) impersonate(ts *testscript.TestScript, _ bool, args []string) {
	config, err := clientcmd.LoadFromFile(s.kubeconfig)
	ts.Check(err)
	current := config.Contexts[config.CurrentContext]
	config.AuthInfos[current.AuthInfo].Impersonate, current.Namespace = args[1], args[2]
	ts.Check(clientcmd.WriteToFile(*config, ts.MkAbs(args[0])))
}
