package conformance

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func packagesRequest(n *rig.Namespace, path ...string) *rest.Request {
	return discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient().Get().
		AbsPath("/apis/packages.operators.coreos.com/v1/namespaces", n.Name, "packagemanifests").Suffix(path...)
}

// awaitPackage returns a PackageManifest once it exists and passes ok, which may be nil.
func awaitPackage(n *rig.Namespace, name string, ok func(*packagesv1.PackageManifest) bool) (m *packagesv1.PackageManifest) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the PackageManifest "+name, func() error {
		body, err := packagesRequest(n, name).DoRaw(n.Context())
		if err != nil {
			return err
		}
		m = &packagesv1.PackageManifest{}
		if n.Must(json.Unmarshal(body, m)); ok != nil && !ok(m) {
			return fmt.Errorf("it is %s", body)
		}
		return nil
	})
	return m
}

func Test15_16_17_GetListAndIcon(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	v := versions(n, "shown", "1.0.0", "1.1.0", "2.0.0")
	pkg := v[0].Package
	v[1].EditCSV, v[2].EditCSV = fixture.WithIcon("<svg>stable</svg>"), fixture.WithIcon("<svg>alpha</svg>")
	data := fixture.ConfigMapData(t, v...)
	data["packages"] = fmt.Sprintf("[{packageName: %s, defaultChannel: stable, channels: [{name: stable, currentCSV: %s}, {name: alpha, currentCSV: %s}]}]", pkg, v[1].Name(), v[2].Name())
	n.Create(&corev1.ConfigMap{ObjectMeta: n.Meta("content"), Data: data})
	addCatalog(n, catalogSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "content"})

	status := awaitPackage(n, pkg, nil).Status
	alpha, stable := status.Channels[0], status.Channels[1]
	rig.Want(n, "the channels", []string{status.DefaultChannel, alpha.Name, alpha.CurrentCSV, stable.Name, stable.CurrentCSV}, []string{"stable", "alpha", v[2].Name(), "stable", v[1].Name()})
	rig.Want(n, "the entries", stable.Entries, []packagesv1.ChannelEntry{{Name: v[1].Name(), Version: "1.1.0"}, {Name: v[0].Name(), Version: "1.0.0"}})
	d := stable.CurrentCSVDesc
	rig.Want(n, "the description", []string{d.DisplayName, d.Version, d.Description, d.CustomResourceDefinitions.Owned[0].Kind}, []string{pkg, "1.1.0", "Makes widgets.", "Widget"})

	body, err := packagesRequest(n).Param("labelSelector", "catalog-namespace="+n.Name).DoRaw(t.Context())
	n.Must(err)
	var list packagesv1.PackageManifestList
	if n.Must(json.Unmarshal(body, &list)); len(list.Items) != 1 || list.Items[0].Name != pkg {
		t.Errorf("the list is %s", body)
	}
	one, err := packagesRequest(n, pkg).DoRaw(t.Context())
	if n.Must(err); strings.Contains(string(one)+string(body), "base64data") {
		t.Errorf("there is icon data in %s", one)
	}

	var mediaType string
	icon, err := packagesRequest(n, pkg, "icon").Do(t.Context()).ContentType(&mediaType).Raw()
	n.Must(err)
	rig.Want(n, "the icon", mediaType+" "+string(icon), "image/svg+xml <svg>stable</svg>")
}

func Test18_19_RelatedImagesAndDisplayName(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	o := operator(n, "related")
	o.Image = "registry.invalid/operator:1"
	o.EditCSV = func(c *csv) {
		c.Spec.RelatedImages = []v1alpha1.RelatedImage{{Name: "operand", Image: "registry.invalid/operand:1"}}
	}
	spec := imageSpec(pushCatalogImage(t, n, "latest", o))
	spec.DisplayName = "Before"
	addCatalog(n, spec)
	status := awaitPackage(n, o.Package, nil).Status
	rig.Want(n, "the related images", status.Channels[0].CurrentCSVDesc.RelatedImages, []string{"registry.invalid/operand:1", o.Image})
	rig.Want(n, "the display name", status.CatalogSourceDisplayName, "Before")

	rig.Edit(n, n.Catalog, func(cs *catalogSource) { cs.Spec.DisplayName = "After" })
	awaitPackage(n, o.Package, func(m *packagesv1.PackageManifest) bool { return m.Status.CatalogSourceDisplayName == "After" })
}
