package failures

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

func (n *tenant) addSource(name, image string, edits ...func(*catalogSource)) {
	source := &catalogSource{ObjectMeta: n.Meta(name), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: image}}
	for _, edit := range edits {
		edit(source)
	}
	n.Create(source)
}

// neighbour is another tenant that knows the same images.
func (n *tenant) neighbour() *tenant {
	other := *n
	other.Namespace = rig.NewNamespace(n.TB, n.Client, "own")
	other.CatalogNamespace = other.Name
	other.Group("own", other.Name)
	return &other
}

func TestTenantsAreKeptApart(t *testing.T) {
	f := newFetching(t, func(h *host.Host) { h.Options.NamespaceDisk, h.Options.NamespaceMemory = 4<<20, 1<<20 })
	f.run(t, "secrets", func(n *tenant) {
		bundle := n.pushBundle("team/bundle")
		private, public := n.pushCatalog("team/catalog", bundle), n.pushCatalog("public/catalog", bundle)
		n.Create(imagetest.PullSecret(n.Name, "pull", n.registry.Host, imagetest.Password))
		n.subscribe(private)
		n.heals()

		// Both images are in the cache now, under the digests that the neighbour names.
		other := n.neighbour()
		other.addSource("private", private, func(source *catalogSource) {
			source.Spec.Secrets = []string{"pull", n.Name + "/pull", "../../" + n.Name + "/secrets/pull"}
		})
		other.awaitSource("private", string(finding.ImagePullFailed), "401")
		other.subscribe(public)
		other.awaitNamed(v1alpha1.SubscriptionBundleUnpackFailed, "401")

		rig.Edit(n.Namespace, "own", func(source *catalogSource) { source.Spec.Secrets = nil })
		n.awaitSource("own", string(finding.ImagePullFailed), "401")
	})
	// Either image fits once in a namespace, and not twice.
	for resource, ballast := range map[string][]byte{
		"disk": bytes.Repeat([]byte(" "), 3<<20),
		"memory": fmt.Appendf(nil, `{"schema": "olm.deprecations", "package": "memory", "entries": [{"reference": {"schema": "olm.package"}, "message": %q}]}`,
			strings.Repeat("x", 600<<10)),
	} {
		f.run(t, resource, func(n *tenant) {
			files := imagetest.Listing(resource, "nodes.invalid/bundle:v1")
			files["ballast.json"] = ballast
			image := n.registry.Outside(imagetest.PushCatalog(n.TB, n.registry.Inside+"/public/catalog:v1", files))
			n.addSource("first", image)
			n.awaitSource("first", davit.ReasonLoaded)
			n.addSource("second", image)
			n.awaitSource("second", string(finding.BudgetExceeded), n.Name, "--namespace-"+resource)
			other := n.neighbour()
			other.addSource("first", image)
			other.awaitSource("first", davit.ReasonLoaded)
			n.Delete(&catalogSource{ObjectMeta: n.Meta("first")})
			n.awaitSource("second", davit.ReasonLoaded)
		})
	}
	f.run(t, "mistyped", func(n *tenant) {
		n.addSource("own", n.pushCatalog("public/catalog", "nodes.invalid/bundle:v1"), func(source *catalogSource) {
			source.Annotations = map[string]string{davit.AnnotationFetch: "pod"}
		})
		n.awaitSource("own", string(finding.SourceSpecInvalid), davit.AnnotationFetch)
		rig.Want(n.Namespace, "requests to the registry", n.registry.Requests.Load(), 0)
	})
}

func TestScopedGroupsCanBeRequired(t *testing.T) {
	t.Parallel()
	w := host.OwnWorld(t, func(h *host.Host) {
		h.Options.RequireScopedGroups, h.Options.UnscopedNamespaces = true, []string{"trusted"}
	})
	shop, free, byHand := fixture.Operator{Package: "shop", Version: "1.0.0"}, fixture.Operator{Package: "free", Version: "1.0.0"}, fixture.Operator{Package: "hand", Version: "1.0.0"}
	n := w.Tenant(t, shop, free)
	n.Subscribe(shop.Package)
	n.AwaitBlocked(shop.Package, finding.ScopedGroupRequired, "spec.serviceAccountName")
	n.WantCSVs()
	rig.Want(n, "the group's annotations", len(rig.Get[operatorGroup](n, "own").Annotations), 0)
	n.ByHand(byHand)
	n.AwaitPhase(byHand.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonUnsupportedOperatorGroup)

	trusted := *n
	trusted.Name = "trusted"
	n.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: trusted.Name}})
	trusted.Group("own", trusted.Name)
	trusted.Subscribe(free.Package)
	trusted.AwaitLatest(free.Package, free.Name())

	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta("installer")})
	n.Create(&rbacv1.RoleBinding{
		ObjectMeta: n.Meta("installer"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "installer"}},
	})
	rig.Edit(n, "own", func(group *operatorGroup) { group.Spec.ServiceAccountName = "installer" })
	n.AwaitLatest(shop.Package, shop.Name())
	n.AwaitSucceeded(byHand.Name())
}
