package failures

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/internal/source/pod/helper"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

type catalogSource = v1alpha1.CatalogSource

// fetching is a world whose manager trusts the tests' registries. The sandbox's
// pods run no code, so what they would serve comes from this process.
type fetching struct {
	*host.World
	// files has the fstest.MapFS of an image, and servers the address of its Registry API.
	files, servers sync.Map
	// pods has the last pod that was read in each namespace.
	pods sync.Map
}

func newFetching(t *testing.T, edits ...func(*host.Host)) *fetching {
	t.Parallel()
	f := &fetching{}
	f.World = host.OwnWorld(t, append(edits, func(h *host.Host) {
		h.Options.Registries.CAs = []string{imagetest.NewPrivate(t).CA} // They all have the same.
		h.Options.HelperImage, h.Options.DialPod = "helper.invalid/davit:v1", f.dial
	})...)
	return f
}

func (f *fetching) dial(ctx context.Context, namespace, name string, port int32) (net.Conn, error) {
	pod := &corev1.Pod{}
	if err := f.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
		return nil, err
	}
	f.pods.Store(namespace, pod)
	container := pod.Spec.Containers[0]
	if address, serves := f.servers.Load(container.Image); serves && port != helper.Port {
		return net.Dial("tcp", address.(string))
	}
	files, known := f.files.Load(container.Image)
	if !known || port != helper.Port {
		return nil, fmt.Errorf("nothing listens on port %d", port)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() { _ = helper.Offer(listener, files.(fstest.MapFS), container.Command[3:]) }() // It ends with the listener.
	return net.Dial("tcp", listener.Addr().String())
}

// onNodes makes an image that only pods can read, with files below dir.
func (f *fetching) onNodes(image, dir string, files map[string][]byte) string {
	root := fstest.MapFS{}
	for name, data := range files {
		root[dir+name] = &fstest.MapFile{Data: data}
	}
	f.files.Store(image, root)
	return image
}

// tenant is a namespace with a registry and a package of its own. Its catalog is "own".
type tenant struct {
	*rig.Namespace
	registry *imagetest.Private
	operator fixture.Operator
}

func (f *fetching) run(t *testing.T, pkg string, test func(*tenant)) {
	t.Run(pkg, func(t *testing.T) {
		t.Parallel()
		n := rig.NewNamespace(t, f.Client, "own")
		n.CatalogNamespace = n.Name
		n.Group("own", n.Name)
		test(&tenant{Namespace: n, registry: imagetest.NewPrivate(t), operator: fixture.Operator{Package: pkg, Version: "1.0.0"}})
	})
}

// pushCatalog and pushBundle return what to pull.
func (n *tenant) pushCatalog(repository, bundle string) string {
	return n.registry.Outside(imagetest.PushCatalog(n.TB, n.registry.Inside+"/"+repository+":v1", imagetest.Listing(n.operator.Package, bundle)))
}

func (n *tenant) pushBundle(repository string) string {
	return n.registry.Outside(imagetest.PushBundle(n.TB, n.registry.Inside+"/"+repository+":v1", n.operator.Files(n.TB)))
}

// subscribe makes the catalog, and a Subscription to its package.
func (n *tenant) subscribe(image string, edits ...func(*catalogSource)) {
	source := &catalogSource{ObjectMeta: n.Meta("own"), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: image, Secrets: []string{"pull"}}}
	for _, edit := range edits {
		edit(source)
	}
	n.Create(source)
	n.Subscribe(n.operator.Package)
}

func throughPods(source *catalogSource) {
	metav1.SetMetaDataAnnotation(&source.ObjectMeta, davit.AnnotationFetch, davit.FetchPods)
	source.Spec.GrpcPodConfig = &v1alpha1.GrpcPodConfig{}
}

func extracting(source *catalogSource) {
	throughPods(source)
	source.Spec.GrpcPodConfig.ExtractContent = &v1alpha1.ExtractContentConfig{CatalogDir: "/configs"}
}

func hasAll(text string, fragments []string) bool {
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			return false
		}
	}
	return !strings.Contains(text, "PRIVATE")
}

func (n *tenant) awaitSource(name, reason string, fragments ...string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprintf("%s with %q", reason, fragments), func() error {
		loaded := meta.FindStatusCondition(rig.Get[catalogSource](n.Namespace, name).Status.Conditions, davit.ConditionLoaded)
		if loaded == nil || loaded.Reason != reason || !hasAll(loaded.Message, fragments) {
			return fmt.Errorf("its condition is %+v", loaded)
		}
		return nil
	})
}

func (n *tenant) awaitNamed(condition v1alpha1.SubscriptionConditionType, fragments ...string) {
	n.Helper()
	rig.Await(n.Namespace, n.operator.Package, func(sub *subscription) bool {
		return rig.Is(sub, condition) && hasAll(sub.Status.GetCondition(condition).Message, fragments)
	})
	n.WantCSVs()
}

// catalogRefused waits until both the source and its Subscription name the cause.
func (n *tenant) catalogRefused(code finding.Code, fragments ...string) {
	n.Helper()
	n.awaitSource("own", string(code), fragments...)
	n.awaitNamed(v1alpha1.SubscriptionCatalogSourcesUnhealthy, fragments...)
}

// heals waits for the install, and for the last of its pods to go.
func (n *tenant) heals() {
	n.Helper()
	sub := n.AwaitLatest(n.operator.Package, n.operator.Name())
	rig.Want(n.Namespace, "BundleUnpackFailed", rig.Is(sub, v1alpha1.SubscriptionBundleUnpackFailed), false)
	sandboxtest.Eventually(n.TB, "the fetching pods to go", func() error {
		var pods corev1.PodList
		if n.List(&pods, client.HasLabels{davit.LabelFetchedFor}); len(pods.Items) > 0 {
			return fmt.Errorf("%s is left", pods.Items[0].Name)
		}
		return nil
	})
}

func (n *tenant) enforce(level string) {
	rig.Edit(n.Namespace, n.Name, func(ns *corev1.Namespace) { ns.Labels["pod-security.kubernetes.io/enforce"] = level })
}

func TestKind10_CatalogNeverReady(t *testing.T) {
	f := newFetching(t)
	f.run(t, "slow", func(n *tenant) {
		slow, release := context.WithCancel(n.Context())
		defer release()
		n.registry.Before.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.URL.Path, "/catalog/blobs/") {
				<-slow.Done()
			}
			return false
		}))
		n.subscribe(n.pushCatalog("public/catalog", n.pushBundle("public/bundle")))
		n.awaitSource("own", davit.ReasonLoading)
		release()
		n.heals()
	})
	f.run(t, "private", func(n *tenant) {
		n.Create(imagetest.PullSecret(n.Name, "pull", n.registry.Host, "PRIVATE-expired"))
		image := n.pushCatalog("team/catalog", n.pushBundle("team/bundle"))
		n.subscribe(image)
		n.catalogRefused(finding.ImagePullFailed, image, "401 Unauthorized", "Secret "+n.Name+"/pull")
		n.Must(n.Client.Update(n.Context(), imagetest.PullSecret(n.Name, "pull", n.registry.Host, imagetest.Password)))
		n.heals()
	})
	f.run(t, "pod-security", func(n *tenant) {
		n.enforce("restricted")
		bundle := f.onNodes("nodes.invalid/pod-security-bundle:v1", "", n.operator.Files(n.TB))
		n.subscribe(f.onNodes("nodes.invalid/pod-security:v1", "configs/", imagetest.Listing(n.operator.Package, bundle)), extracting, func(source *catalogSource) {
			source.Spec.GrpcPodConfig.SecurityContextConfig = v1alpha1.Legacy
		})
		n.catalogRefused(finding.FetchPodFailed, "violates PodSecurity")
		config := v1alpha1.GrpcPodConfig{
			ExtractContent: &v1alpha1.ExtractContentConfig{CatalogDir: "/configs"}, NodeSelector: map[string]string{corev1.LabelHostname: "sandbox"},
			Tolerations: []corev1.Toleration{{Key: "infra", Operator: corev1.TolerationOpExists}}, PriorityClassName: new("system-cluster-critical"),
		}
		rig.Edit(n.Namespace, "own", func(source *catalogSource) { source.Spec.GrpcPodConfig = &config })
		n.awaitSource("own", davit.ReasonLoaded)
		seen, _ := f.pods.Load(n.Name)
		spec := seen.(*corev1.Pod).Spec
		rig.Want(n.Namespace, "the pod's settings",
			[]any{spec.NodeSelector, spec.Tolerations[0], spec.PriorityClassName, spec.ImagePullSecrets[0].Name, spec.Containers[0].ImagePullPolicy, len(spec.Volumes)},
			[]any{config.NodeSelector, config.Tolerations[0], *config.PriorityClassName, "pull", corev1.PullAlways, 1})
		n.enforce("baseline") // For the operator's own pod.
		n.heals()
	})
	f.run(t, "served", func(n *tenant) {
		image := "nodes.invalid/served:v1"
		f.servers.Store(image, grpctest.Inline(n.TB, n.operator).Serve(n.TB))
		n.subscribe(image, throughPods, func(source *catalogSource) { source.Spec.GrpcPodConfig.MemoryTarget = new(resource.MustParse("80Mi")) })
		n.heals()
		seen, _ := f.pods.Load(n.Name)
		c := seen.(*corev1.Pod).Spec.Containers[0]
		rig.Want(n.Namespace, "the pod's memory", []string{c.Resources.Requests.Memory().String(), c.Env[0].Name, c.Env[0].Value}, []string{"80Mi", "GOMEMLIMIT", "83886080"})
	})
	f.run(t, "layout", func(n *tenant) {
		program, err := mutate.Config(imagetest.Image(n.TB, nil, imagetest.Layer(n.TB, map[string][]byte{"server": nil})), v1.Config{Entrypoint: []string{"/server"}})
		n.Must(err)
		for _, tag := range []string{"crash", "v1"} {
			imagetest.Push(n.TB, n.registry.Inside+"/public/catalog:"+tag, program)
		}
		n.subscribe(n.registry.Host + "/public/catalog:crash")
		n.catalogRefused(finding.CatalogLayoutUnknown, "exit code 1")
		image := n.registry.Host + "/public/catalog:v1"
		f.servers.Store(image, grpctest.Inline(n.TB, n.operator).Serve(n.TB))
		rig.Edit(n.Namespace, "own", func(source *catalogSource) { source.Spec.Image = image })
		n.heals()
	})
	f.run(t, "unpullable", func(n *tenant) {
		n.subscribe("nodes.invalid/catalog:missing", extracting)
		n.catalogRefused(finding.FetchPodFailed, "nodes.invalid/catalog:missing: not found", "spec.secrets")
	})
}

func TestKind11_BundleCannotBeFetched(t *testing.T) {
	f := newFetching(t)
	const failed = v1alpha1.SubscriptionBundleUnpackFailed
	f.run(t, "unmirrored", func(n *tenant) {
		bundle := n.registry.Host + "/public/bundle:v1"
		n.subscribe(n.pushCatalog("public/catalog", bundle))
		n.awaitNamed(failed, bundle, "404 Not Found")
		n.pushBundle("public/bundle")
		n.heals()
	})
	f.run(t, "secret", func(n *tenant) {
		bundle := n.pushBundle("team/bundle")
		n.subscribe(n.pushCatalog("public/catalog", bundle))
		n.awaitNamed(failed, bundle, "401 Unauthorized", "Secret "+n.Name+"/pull does not exist")
		n.Create(imagetest.PullSecret(n.Name, "pull", n.registry.Host, imagetest.Password))
		n.heals()
	})
	f.run(t, "limited", func(n *tenant) {
		bundle := n.pushBundle("public/bundle")
		n.registry.Limit("/bundle/", "1")
		n.subscribe(n.pushCatalog("public/catalog", bundle))
		n.awaitNamed(failed, bundle, "429 Too Many Requests")
		n.registry.Limit("", "")
		n.heals()
	})
	f.run(t, "quota", func(n *tenant) {
		bundle := f.onNodes("nodes.invalid/quota-bundle:v1", "", n.operator.Files(n.TB))
		source := &catalogSource{ObjectMeta: n.Meta("own"), Spec: v1alpha1.CatalogSourceSpec{
			SourceType: v1alpha1.SourceTypeGrpc, Image: f.onNodes("nodes.invalid/quota:v1", "configs/", imagetest.Listing(n.operator.Package, bundle)),
		}}
		extracting(source)
		n.Create(source)
		n.awaitSource("own", davit.ReasonLoaded)
		quota := &corev1.ResourceQuota{ObjectMeta: n.Meta("none"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}}}
		n.Create(quota)
		rig.Await(n.Namespace, "none", func(q *corev1.ResourceQuota) bool { return len(q.Status.Hard) > 0 })
		n.Subscribe(n.operator.Package)
		n.awaitNamed(failed, bundle, "exceeded quota: none")
		n.Delete(quota)
		n.heals()
	})
}
