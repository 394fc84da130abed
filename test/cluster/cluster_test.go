//go:build cluster

// Package cluster tests davit with real images and real pods. It uses the
// cluster of $KUBECONFIG, and pushes to $REGISTRY, which both this machine and
// the nodes must reach by that name.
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
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

func TestOperatorFromImagesRunsAndUpgrades(t *testing.T) {
	s := start(t, "widget")
	versions := []fixture.Operator{
		operator(s.pkg, "1.0.0", "", s.image),
		operator(s.pkg, "1.1.0", "1.0.0", s.image),
		operator(s.pkg, "1.2.0", "1.1.0", s.repository+"-operator:absent"),
	}
	s.publish(versions[0])
	s.Group("own", s.Name)
	began := time.Now()
	s.Subscribe(s.pkg)
	s.AwaitSucceeded(versions[0].Name())
	t.Logf("%s succeeded %s after its Subscription was created", versions[0].Name(), time.Since(began).Round(time.Millisecond))
	s.AwaitLatest(s.pkg, versions[0].Name())
	wantRealPod(s.Namespace, versions[0])

	s.publish(versions[:2]...)
	s.AwaitLatest(s.pkg, versions[1].Name())
	s.WantCSVs(versions[1].Name())
	wantRealPod(s.Namespace, versions[1])

	s.publish(versions...)
	s.AwaitBlocked(s.pkg, finding.PodImageUnavailable, versions[2].Image)
}

// scene is what one test has: a manager, a namespace, a package's name and the operator's image.
type scene struct {
	*rig.Namespace
	t                      *testing.T
	config                 *rest.Config
	pkg, repository, image string
}

func connect(t *testing.T) (*rest.Config, client.Client) {
	log.SetLogger(logr.Discard())
	if os.Getenv("KUBECONFIG") == "" || os.Getenv("REGISTRY") == "" {
		t.Fatal("set KUBECONFIG and REGISTRY")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	must(t, err)
	config.QPS = -1
	c, err := rig.NewClient(config)
	must(t, err)
	return config, c
}

// start runs the manager on this machine.
func start(t *testing.T, name string) *scene {
	_, c := connect(t)
	must(t, cluster.Bootstrap(t.Context(), c, rig.Global))
	startManager(t, os.Getenv("KUBECONFIG"), os.Getenv("REGISTRY"))
	return newScene(t, name)
}

func newScene(t *testing.T, name string) *scene {
	config, c := connect(t)
	s := &scene{t: t, config: config, pkg: name + "-" + rand.String(5)}
	s.repository = os.Getenv("REGISTRY") + "/" + s.pkg
	s.image = imagetest.Push(t, s.repository+"-operator:latest", operatorImage(t, c))
	s.Namespace = rig.NewNamespace(t, c, s.pkg)
	t.Cleanup(s.remove)
	return s
}

func (s *scene) source() *v1alpha1.CatalogSource {
	return &v1alpha1.CatalogSource{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Global, Name: s.pkg}}
}

// publish makes these the versions in the scene's catalog.
func (s *scene) publish(versions ...fixture.Operator) {
	image, source := pushCatalog(s.t, s.repository, versions), s.source()
	_, err := controllerutil.CreateOrPatch(s.Context(), s.Client, source, func() error {
		source.Spec.SourceType, source.Spec.Image = v1alpha1.SourceTypeGrpc, image
		return nil
	})
	s.Must(err)
}

// remove waits for the namespace, since its CSVs need the manager in order to go.
func (s *scene) remove() {
	ctx, namespace := context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Name}}
	s.Must(s.Client.Delete(ctx, namespace))
	sandboxtest.Eventually(s.t, "the namespace to go", func() error {
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("it has %v", namespace.Status.Conditions)
	})
	for _, object := range []client.Object{s.source(), fixture.Operator{Package: s.pkg}.CRD()} {
		s.Must(client.IgnoreNotFound(s.Client.Delete(ctx, object)))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startManager(t *testing.T, kubeconfig, registry string, flags ...string) {
	program, err := sandboxtest.Program("davit-manager")
	must(t, err)
	// A registry beside kind is on loopback.
	manager := exec.Command(program, "--kubeconfig", kubeconfig, "--insecure-registry", registry, "--allow-loopback", "--cache-dir", t.TempDir())
	manager.Args = append(manager.Args, flags...)
	var output bytes.Buffer
	manager.Stdout, manager.Stderr = &output, &output
	must(t, manager.Start())
	t.Cleanup(func() {
		_ = manager.Process.Signal(syscall.SIGTERM) // If it has ended, Wait says how.
		if err := manager.Wait(); err != nil {
			t.Errorf("the manager ended with %v", err)
		}
		if t.Failed() {
			t.Logf("the manager's log:\n%s", &output)
		}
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
