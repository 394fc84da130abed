//go:build cluster

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

// The manager may reach no registry here, so whatever it reads came through a pod.
func TestFetchingThroughPods(t *testing.T) {
	_, c := connect(t)
	must(t, cluster.Bootstrap(t.Context(), c, rig.Global))
	var nodes corev1.NodeList
	must(t, c.List(t.Context(), &nodes))
	arch, registry := nodes.Items[0].Status.NodeInfo.Architecture, os.Getenv("REGISTRY")
	helper := imagetest.Push(t, registry+"/davit-helper:latest", programImage(t, arch, "./cmd/davit-manager", nil))
	startManager(t, os.Getenv("KUBECONFIG"), registry, "--helper-image", helper, "--fetch-through-pods", "--blocked-network", "0.0.0.0/0,::/0")

	s := newScene(t, "pods")
	s.CatalogNamespace = s.Name
	enforce := func(level string) {
		rig.Edit(s.Namespace, s.Name, func(ns *corev1.Namespace) { ns.Labels["pod-security.kubernetes.io/enforce"] = level })
	}
	enforce("restricted")
	o, bundle := operator(s.pkg, "1.0.0", "", s.image), s.repository+"-bundle:v1"
	listing := imagetest.Listing(s.pkg, bundle)
	s.Create(&v1alpha1.CatalogSource{ObjectMeta: s.Meta("copied"), Spec: v1alpha1.CatalogSourceSpec{
		SourceType: v1alpha1.SourceTypeGrpc, Image: imagetest.PushCatalog(t, s.repository+"-files:v1", listing),
		GrpcPodConfig: &v1alpha1.GrpcPodConfig{ExtractContent: &v1alpha1.ExtractContentConfig{CatalogDir: "/configs"}},
	}})
	s.Create(&v1alpha1.CatalogSource{ObjectMeta: s.Meta(s.pkg), Spec: v1alpha1.CatalogSourceSpec{
		SourceType: v1alpha1.SourceTypeGrpc, Image: imagetest.Push(t, s.repository+"-server:v1", programImage(t, arch, "./test/cluster/catalogserver", listing, "/data")),
	}})
	for _, name := range []string{"copied", s.pkg} {
		sandboxtest.Eventually(t, name+" to load", func() error {
			loaded := meta.FindStatusCondition(rig.Get[v1alpha1.CatalogSource](s.Namespace, name).Status.Conditions, davit.ConditionLoaded)
			if loaded == nil || loaded.Message != "1 package, 1 bundle" {
				return fmt.Errorf("its condition is %+v", loaded)
			}
			return nil
		})
	}

	named := func(cause string) {
		began := time.Now()
		sub := rig.Await(s.Namespace, s.pkg, func(sub *v1alpha1.Subscription) bool {
			message := sub.Status.GetCondition(v1alpha1.SubscriptionBundleUnpackFailed).Message
			return strings.Contains(message, cause) && strings.Contains(message, bundle)
		})
		t.Logf("after %s: %s", time.Since(began).Round(time.Millisecond), sub.Status.GetCondition(v1alpha1.SubscriptionBundleUnpackFailed).Message)
	}
	taint := corev1.Taint{Key: "davit.dev/test", Effect: corev1.TaintEffectNoSchedule}
	setTaint := func(on bool) {
		for _, node := range nodes.Items {
			must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
				var live corev1.Node
				if err := c.Get(context.Background(), client.ObjectKeyFromObject(&node), &live); err != nil {
					return err
				}
				if live.Spec.Taints = slices.DeleteFunc(live.Spec.Taints, func(other corev1.Taint) bool { return other.Key == taint.Key }); on {
					live.Spec.Taints = append(live.Spec.Taints, taint)
				}
				return c.Update(context.Background(), &live)
			}))
		}
	}
	t.Cleanup(func() { setTaint(false) })
	setTaint(true)
	s.Group("own", s.Name)
	s.Subscribe(s.pkg)
	named("untolerated taint")
	setTaint(false)
	named("not found")
	enforce("baseline") // For the operator's own pod.
	imagetest.PushBundle(t, bundle, o.Files(t))
	s.AwaitLatest(s.pkg, o.Name())
	sandboxtest.Eventually(t, "the fetching pods to go", func() error {
		var pods corev1.PodList
		if s.List(&pods, client.HasLabels{davit.LabelFetchedFor}); len(pods.Items) > 0 {
			return fmt.Errorf("%s is left", pods.Items[0].Name)
		}
		return nil
	})
}

// programImage has a program as its entrypoint, files in /data, and a /tmp that anyone may write.
func programImage(t *testing.T, arch, pkg string, files map[string][]byte, args ...string) v1.Image {
	binary := filepath.Join(t.TempDir(), "program")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, pkg)
	build.Dir, build.Env = fixture.Root(t), append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	program, err := os.ReadFile(binary)
	must(t, err)
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	add := func(name string, content []byte) {
		must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := archive.Write(content)
		must(t, err)
	}
	must(t, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}))
	add("program", program)
	for name, content := range files {
		add("data/"+name, content)
	}
	must(t, archive.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: append([]string{"/program"}, args...)},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(data.Bytes(), types.DockerUncompressedLayer))
	must(t, err)
	return image
}
