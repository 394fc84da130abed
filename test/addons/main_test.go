// Package addons tests add-ons through the command line and the API, on one
// cluster whose Services are in 172.18.0.0/16.
package addons

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

var shared *host.World

type (
	configMap  = corev1.ConfigMap
	deployment = appsv1.Deployment
)

func TestMain(m *testing.M) {
	host.ParseFlags()
	var err error
	if shared, err = host.NewWorldIn("172.18.0.0/16"); err == nil {
		m.Run()
		err = shared.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// user has a namespace of their own. Their add-on has the same name, and NAME in what they type stands for it.
type user struct{ *rig.Namespace }

func newUser(tb testing.TB) user {
	u := user{shared.Namespace(tb)}
	sandboxtest.Eventually(tb, "the manager's API", func() error {
		_, err := u.try("", "search")
		return err
	})
	return u
}

// in looks into another namespace.
func (u user) in(namespace string) *rig.Namespace {
	other := *u.Namespace
	other.Name = namespace
	return &other
}

func (u user) own(text string) string { return strings.ReplaceAll(text, "NAME", u.Name) }

// try runs davit, and returns its stdout and stderr together.
func (u user) try(stdin, args string) (string, error) {
	program, err := sandboxtest.Program("davit")
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(u.Context(), program, append(strings.Fields(u.own(args)), "--kubeconfig", shared.Kubeconfig, "--timeout", "1m")...)
	var out bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(u.own(stdin)), &out, &out
	err = cmd.Run()
	return out.String(), err
}

// run requires an exit status, and each text in the output.
func (u user) run(status int, stdin, args string, want ...string) string {
	u.Helper()
	out, err := u.try(stdin, args)
	got := 0
	if exit, is := errors.AsType[*exec.ExitError](err); is {
		got = exit.ExitCode()
	} else {
		u.Must(err)
	}
	if got != status {
		u.Fatalf("davit %s: exit status %d, want %d:\n%s", args, got, status, out)
	}
	u.wantIn("the output of davit "+args, out, want...)
	u.Logf("$ davit %s\n%s", args, out)
	return out
}

func (u user) wantIn(what, text string, want ...string) {
	u.Helper()
	for _, part := range want {
		if !strings.Contains(text, u.own(part)) {
			u.Errorf("%s lacks %q:\n%s", what, u.own(part), text)
		}
	}
}

// apply pipes manifests to the user's own add-on.
func (u user) apply(status int, manifests []string, want ...string) string {
	u.Helper()
	return u.run(status, strings.Join(manifests, "\n---\n"), "addon apply NAME - -n NAME", want...)
}

// await returns an Addon once it is in a state, with each text in the message of Ready.
func (u user) await(name string, state davit.AddonState, want ...string) *davit.Addon {
	u.Helper()
	x := &davit.Addon{}
	sandboxtest.Eventually(u.TB, fmt.Sprint("Addon ", u.own(name), " to be ", state, want), func() error {
		x = &davit.Addon{}
		if err := u.Client.Get(u.Context(), client.ObjectKey{Name: u.own(name)}, x); err != nil {
			return err
		}
		got, ready := addon.State(x)
		if got != state || slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(ready.Message, u.own(part)) }) {
			return fmt.Errorf("it is %s: %s\n%+v", got, ready.Message, x.Status)
		}
		return nil
	})
	return x
}

// submit stores manifests and creates an Addon for them with no preview, as a GitOps tool would.
func (u user) submit(name, manifests string, edits ...func(*davit.AddonSpec)) {
	u.Helper()
	name = u.own(name)
	content, err := addon.Read("manifests", addon.File{Data: []byte(u.own(manifests))})
	u.Must(err)
	u.Must(client.IgnoreAlreadyExists(u.Client.Create(u.Context(), content.Secret(rig.Global, name))))
	x := &davit.Addon{ObjectMeta: metav1.ObjectMeta{Name: name}}
	edit := func(x *davit.Addon) {
		x.Spec.Digest, x.Spec.Namespace = content.Digest, u.Name
		for _, edit := range edits {
			edit(&x.Spec)
		}
	}
	edit(x)
	if err := u.Client.Create(u.Context(), x); apierrors.IsAlreadyExists(err) {
		rig.Edit(u.Namespace, name, edit)
	} else {
		u.Must(err)
	}
}

func wantAbsent[T any, P rig.Object[T]](n *rig.Namespace, name string) {
	n.Helper()
	if err := n.Client.Get(n.Context(), client.ObjectKey{Namespace: n.Name, Name: name}, P(new(T))); !apierrors.IsNotFound(err) {
		n.Errorf("%T %s is there, or cannot be read: %v", new(T), name, err)
	}
}

func (u user) wantState(x *davit.Addon, object string, state davit.ObjectState) {
	u.Helper()
	all := slices.Concat(x.Status.Refused, x.Status.Objects)
	if i := slices.IndexFunc(all, func(o davit.AddonObject) bool { return addon.Listed(o).String() == u.own(object) }); i < 0 || all[i].State != state {
		u.Errorf("%s is not %s: %+v", object, state, all)
	}
}

// settings is a ConfigMap. more goes into its metadata.
func settings(name, data string, more ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, %s}, data: {%s}}", name, strings.Join(more, ", "), data)
}

func mode(m davit.WriteMode) string { return fmt.Sprintf("annotations: {davit.dev/write: %s}", m) }

// server is a Deployment. The sandbox does not start the tags missing and crash.
func server(name, tag string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "registry.invalid/%[1]s:%[2]s"}]}}}}`, name, tag)
}

// widgets is a CRD, whose objects have a spec.size with that schema.
func widgets(size string) string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.NAME.example.com},
  spec: {group: NAME.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {` + size + `}}}}}}}]}}`
}

func widget(namespace string, size int) string {
	return fmt.Sprintf("{apiVersion: NAME.example.com/v1, kind: Widget, metadata: {name: one, namespace: %s}, spec: {size: %d}}", namespace, size)
}
