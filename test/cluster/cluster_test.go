//go:build cluster

// Package cluster tests davit with real images and real pods. It runs the
// manager on this machine against $KUBECONFIG, and pushes to $REGISTRY, which
// both this machine and the nodes must reach by that name.
package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

func TestOperatorFromImagesRunsAndUpgrades(t *testing.T) {
	log.SetLogger(logr.Discard())
	kubeconfig, registry := os.Getenv("KUBECONFIG"), os.Getenv("REGISTRY")
	if kubeconfig == "" || registry == "" {
		t.Fatal("set KUBECONFIG and REGISTRY")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	c, err := rig.NewClient(cfg)
	must(t, err)
	must(t, cluster.Bootstrap(t.Context(), c, rig.Global))
	startManager(t, kubeconfig, registry)

	pkg := "widget-" + rand.String(5)
	repository := registry + "/" + pkg
	image := imagetest.Push(t, repository+"-operator:latest", operatorImage(t, c))
	versions := []fixture.Operator{
		operator(pkg, "1.0.0", "", image),
		operator(pkg, "1.1.0", "1.0.0", image),
		operator(pkg, "1.2.0", "1.1.0", repository+"-operator:absent"),
	}
	n := rig.NewNamespace(t, c, pkg)
	global := &rig.Namespace{TB: t, Client: c, Name: rig.Global}
	source := &v1alpha1.CatalogSource{
		ObjectMeta: global.Meta(pkg),
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: pushCatalog(t, repository, versions[:1])},
	}
	global.Create(source)
	t.Cleanup(func() { remove(t, c, n.Name, source, versions[0].CRD()) })

	n.Group("own", n.Name)
	start := time.Now()
	n.Subscribe(pkg)
	n.AwaitSucceeded(versions[0].Name())
	t.Logf("%s succeeded %s after its Subscription was created", versions[0].Name(), time.Since(start).Round(time.Millisecond))
	n.AwaitLatest(pkg, versions[0].Name())
	wantRealPod(n, versions[0])

	publish := func(versions []fixture.Operator) {
		rig.Edit(global, pkg, func(s *v1alpha1.CatalogSource) { s.Spec.Image = pushCatalog(t, repository, versions) })
	}
	publish(versions[:2])
	n.AwaitLatest(pkg, versions[1].Name())
	n.WantCSVs(versions[1].Name())
	wantRealPod(n, versions[1])

	publish(versions)
	n.AwaitBlocked(pkg, finding.PodImageUnavailable, versions[2].Image)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startManager(t *testing.T, kubeconfig, registry string) {
	program, err := sandboxtest.Program("davit-manager")
	must(t, err)
	// A registry beside kind is on loopback.
	manager := exec.Command(program, "--kubeconfig", kubeconfig, "--insecure-registry", registry, "--allow-loopback", "--cache-dir", t.TempDir())
	var output bytes.Buffer
	manager.Stdout, manager.Stderr = &output, &output
	must(t, manager.Start())
	t.Cleanup(func() {
		_ = manager.Process.Signal(syscall.SIGTERM) // If it has ended, Wait says how.
		if err := manager.Wait(); err != nil || t.Failed() {
			t.Errorf("the manager ended with %v after:\n%s", err, &output)
		}
	})
}

// remove waits for the namespace, since its CSVs need the manager in order to go.
func remove(t *testing.T, c client.Client, name string, others ...client.Object) {
	ctx, namespace := context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, object := range append(others, namespace) {
		must(t, client.IgnoreNotFound(c.Delete(ctx, object)))
	}
	sandboxtest.Eventually(t, "the namespace to go", func() error {
		if err := c.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("it has %v", namespace.Status.Conditions)
	})
}

func operator(pkg, version, replaces, image string) fixture.Operator {
	o := fixture.Operator{Package: pkg, Version: version, Replaces: replaces, Image: image}
	o.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
		container := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0]
		targets := &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['olm.targetNamespaces']"}
		container.Env = []corev1.EnvVar{{Name: "GROUP", Value: o.Group()}, {Name: "WATCH_NAMESPACE", ValueFrom: &corev1.EnvVarSource{FieldRef: targets}}}
		container.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(8080)}}}
	}
	return o
}

// operatorImage builds ./operator for the cluster's nodes.
func operatorImage(t *testing.T, c client.Client) v1.Image {
	var nodes corev1.NodeList
	must(t, c.List(t.Context(), &nodes))
	if len(nodes.Items) == 0 {
		t.Fatal("the cluster has no node")
	}
	arch, binary := nodes.Items[0].Status.NodeInfo.Architecture, filepath.Join(t.TempDir(), "operator")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./test/cluster/operator")
	build.Dir, build.Env = fixture.Root(t), append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the operator: %v\n%s", err, output)
	}
	program, err := os.ReadFile(binary)
	must(t, err)

	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	must(t, archive.WriteHeader(&tar.Header{Name: "operator", Mode: 0o755, Size: int64(len(program))}))
	_, err = archive.Write(program)
	must(t, err)
	must(t, archive.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil })
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/operator"}, User: "65532"},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	return image
}

// pushCatalog pushes an image for each bundle, and a catalog image that lists them.
func pushCatalog(t *testing.T, repository string, versions []fixture.Operator) string {
	pkg := versions[0].Package
	text := fmt.Sprintf("{schema: olm.package, name: %s, defaultChannel: stable}\n", pkg)
	entries, replaces := "", ""
	for _, o := range versions {
		bundle := imagetest.PushBundle(t, repository+"-bundle:v"+o.Version, o.Files(t))
		text += fmt.Sprintf("---\n{schema: olm.bundle, package: %s, name: %s, image: %q, properties: [{type: olm.package, value: {packageName: %s, version: %s}}]}\n",
			pkg, o.Name(), bundle, pkg, o.Version)
		entries += fmt.Sprintf("{name: %s, replaces: %q},", o.Name(), replaces)
		replaces = o.Name()
	}
	text += fmt.Sprintf("---\n{schema: olm.channel, package: %s, name: stable, entries: [%s]}\n", pkg, entries)
	return imagetest.PushCatalog(t, fmt.Sprintf("%s-catalog:%d", repository, len(versions)), map[string][]byte{"catalog.yaml": []byte("---\n" + text)})
}

func wantRealPod(n *rig.Namespace, o fixture.Operator) {
	n.Helper()
	var pods corev1.PodList
	n.List(&pods)
	for _, pod := range pods.Items {
		env, statuses := pod.Spec.Containers[0].Env, pod.Status.ContainerStatuses
		if env[len(env)-1].Value == o.Name() && len(statuses) == 1 && statuses[0].Ready {
			n.Logf("pod %s runs %s in the container %s", pod.Name, o.Name(), statuses[0].ContainerID)
			return
		}
	}
	n.Errorf("no ready pod runs %s", o.Name())
}
