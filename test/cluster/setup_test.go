//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// home is not the global namespace, so that Pod Security can be enforced in it from the start.
const home = "davit-system"

func TestSetupAndTeardown(t *testing.T) {
	program, err := sandboxtest.Program("davit")
	must(t, err)
	shipped(t,
		func(values string) {
			command(t, program, "setup", "-n", home, "--values", values)
			command(t, program, "search")
		},
		func() { command(t, program, "teardown") })
}

func TestHelmInstallAndUninstall(t *testing.T) {
	helm := fixture.Helm(t)
	shipped(t,
		func(values string) {
			command(t, helm, "upgrade", "--install", "davit", "deploy/chart", "-n", home, "--create-namespace", "--values", values, "--wait")
		},
		func() { command(t, helm, "uninstall", "davit", "-n", home, "--ignore-not-found", "--wait") })
}

// shipped takes a manager in the cluster through its life.
func shipped(t *testing.T, install func(values string), remove func()) {
	_, c := connect(t)
	private := newPrivateRegistry(t)
	values := filepath.Join(t.TempDir(), "values.yaml")
	must(t, os.WriteFile(values, fmt.Appendf(nil, `
image: %s
replicas: 2
defaults: {groups: false, catalog: false}
args: [--registries-conf=/etc/davit/files/registries.conf]
files:
  registries.conf: |
    [[registry]]
    location = %q
    insecure = true
`, managerImage(t, c), private.host), 0o644))
	manager := &rig.Namespace{TB: t, Client: c, Name: home}
	t.Cleanup(remove)
	install(values)
	s := newScene(t, "shipped")
	t.Cleanup(func() {
		if t.Failed() {
			command(t, "kubectl", "-n", home, "logs", "--prefix", "--tail=60", "-l", chart.ManagerPods)
		}
		install(values) // The scene's CSVs need a manager in order to go.
	})
	wantMetrics(manager)

	versions := []fixture.Operator{operator(s.pkg, "1.0.0", "", s.image), gated(operator(s.pkg, "1.1.0", "1.0.0", s.image)), operator(s.pkg, "1.2.0", "1.1.0", s.image)}
	first, all := pushCatalog(t, private.host+"/"+s.pkg, versions[:1]), pushCatalog(t, private.host+"/"+s.pkg, versions)
	private.locked.Store(true)
	s.CatalogNamespace = s.Name
	s.Create(&v1alpha1.CatalogSource{ObjectMeta: s.Meta(s.pkg), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: first}})
	rig.Await(s.Namespace, s.pkg, func(source *v1alpha1.CatalogSource) bool {
		return source.Status.GRPCConnectionState != nil && source.Status.GRPCConnectionState.LastObservedState == davit.StateFailure
	})
	s.Create(private.secret(s.Meta("pull")))
	rig.Edit(s.Namespace, s.pkg, func(source *v1alpha1.CatalogSource) { source.Spec.Secrets = []string{"pull"} })
	s.Group("own", s.Name)
	s.Subscribe(s.pkg)
	s.AwaitLatest(s.pkg, versions[0].Name())
	wantRealPod(s.Namespace, versions[0])
	wantListed(s)

	// The gate holds the first hop open until the leader is gone. Its successor plans the second.
	rig.Edit(s.Namespace, s.pkg, func(source *v1alpha1.CatalogSource) { source.Spec.Image = all })
	s.AwaitBlocked(s.pkg, finding.ContainerNotStarted, "gate")
	old := leader(manager)
	manager.Delete(&corev1.Pod{ObjectMeta: manager.Meta(old)})
	rig.AwaitGone[corev1.Pod](manager, old)
	s.Create(&corev1.ConfigMap{ObjectMeta: s.Meta("gate")})
	s.AwaitLatest(s.pkg, versions[2].Name())
	s.WantCSVs(versions[2].Name())
	t.Logf("%s began the upgrade, and %s finished it", old, leader(manager))
	wantListed(s)

	before := rig.Await(s.Namespace, s.pkg, func(d *appsv1.Deployment) bool { return d.Status.Replicas == 1 })
	remove()
	rig.AwaitGone[appsv1.Deployment](manager, chart.Manager)
	rig.AwaitGone[apiregistrationv1.APIService](manager, "v1.packages.operators.coreos.com")
	rig.AwaitGone[apiregistrationv1.APIService](manager, "v1alpha1.catalogs.davit.dev")
	// A namespace is deleted only if discovery works. By then the garbage collector has had its turn, too.
	bystander := &corev1.Namespace{}
	bystander.Name = rig.NewNamespace(t, c, "").Name
	manager.Delete(bystander)
	rig.AwaitGone[corev1.Namespace](manager, bystander.Name)
	rig.Want(s.Namespace, "the operator's generation", rig.Get[appsv1.Deployment](s.Namespace, s.pkg).Generation, before.Generation)
	rig.Want(manager, "the phase of davit's namespace", rig.Get[corev1.Namespace](manager, home).Status.Phase, corev1.NamespaceActive)
	rig.Get[operatorsv1.OperatorGroup](s.Namespace, "own")
	rig.Get[apiextensionsv1.CustomResourceDefinition](s.Namespace, versions[2].CRD().GetName())
	s.AwaitSucceeded(versions[2].Name())
	wantRealPod(s.Namespace, versions[2])
}

// gated gives an operator a pod that waits for the ConfigMap "gate".
func gated(o fixture.Operator) fixture.Operator {
	edit := o.EditCSV
	o.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
		edit(csv)
		gate := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "gate"}}
		csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: gate}}
	}
	return o
}

// command runs a program in the checkout, and returns what it printed. It works in a cleanup too.
func command(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = fixture.Root(t), &stdout, &stderr
	err := cmd.Run()
	t.Logf("%s %s\n%s%s", filepath.Base(program), strings.Join(args, " "), &stderr, &stdout)
	must(t, err)
	return stdout.String()
}

func managerImage(t *testing.T, c client.Client) string {
	var nodes corev1.NodeList
	must(t, c.List(t.Context(), &nodes))
	if len(nodes.Items) == 0 {
		t.Fatal("the cluster has no node")
	}
	return strings.TrimSpace(command(t, "make", "--silent", "--no-print-directory", "image", "INSECURE=1",
		"IMAGE="+os.Getenv("REGISTRY")+"/davit-manager", "PLATFORMS=linux/"+nodes.Items[0].Status.NodeInfo.Architecture))
}

// leader returns the name of its pod.
func leader(manager *rig.Namespace) string {
	lease := rig.Await(manager, chart.Manager, func(lease *coordinationv1.Lease) bool { return ptr.Deref(lease.Spec.HolderIdentity, "") != "" })
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return pod
}

func wantListed(s *scene) {
	sandboxtest.Eventually(s.t, "kubectl to list the package", func() error {
		out, err := exec.CommandContext(s.Context(), "kubectl", "get", "packagemanifests", "-n", s.Name).CombinedOutput()
		if err != nil || !strings.Contains(string(out), "\n"+s.pkg+" ") {
			return errors.Join(err, errors.New(string(out)))
		}
		return nil
	})
}

// wantMetrics scrapes each replica as the ServiceMonitor would, through a forwarded port.
func wantMetrics(manager *rig.Namespace) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(rig.Get[corev1.Secret](manager, chart.CertificateSecret).Data["ca.crt"])
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: chart.Service + "." + home + ".svc"}}}
	var pods corev1.PodList
	manager.List(&pods, client.MatchingLabels{"app.kubernetes.io/name": "davit"})
	leader(manager)
	var all string
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			continue
		}
		response, err := web.Get("https://" + forward(manager, pod.Name, 8443) + "/metrics")
		manager.Must(err)
		body, err := io.ReadAll(response.Body)
		manager.Must(errors.Join(err, response.Body.Close()))
		all += string(body)
	}
	rig.Want(manager, "replicas with metrics", strings.Count(all, "\ndavit_api_unreachable 0"), 2)
	rig.Want(manager, "leaders", strings.Count(all, `leader_election_master_status{name="davit-manager"} 1`), 1)
}

// forward returns a local address that leads to a pod until the test ends.
func forward(n *rig.Namespace, pod string, port int) string {
	cmd := exec.CommandContext(n.Context(), "kubectl", "-n", n.Name, "port-forward", "--address=127.0.0.1", pod, fmt.Sprint(":", port))
	out, err := cmd.StdoutPipe()
	n.Must(errors.Join(err, cmd.Start()))
	n.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context has killed it.
	var local string
	_, err = fmt.Fscanf(out, "Forwarding from %s", &local)
	n.Must(err)
	return local
}
