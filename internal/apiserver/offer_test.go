package apiserver

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/blang/semver/v4"
	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
)

// content describes every bundle, except those of the packages "bare" and
// "unreadable", and notes which it was asked for.
type content struct {
	edit func(*operators.ClusterServiceVersion)

	mu    sync.Mutex
	asked []string
}

func (*content) Bundle(context.Context, *catalog.Bundle) (*bundle.Bundle, error) {
	return nil, errors.New("browsing must not read manifests")
}

func (c *content) Describe(b *catalog.Bundle) (*source.Description, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked = append(c.asked, b.Name)
	switch b.Package {
	case "bare":
		return nil, nil
	case "unreadable":
		return nil, errors.New("open /private/path: no such file")
	}
	csv := fixture.Operator{Package: b.Package, Version: b.Version.String(), EditCSV: c.edit}.CSV()
	return &source.Description{CSV: csv, RelatedImages: []string{"registry.invalid/" + b.Package}}, nil
}

func (c *content) Icon(b *catalog.Bundle) (*source.Icon, error) {
	d, err := c.Describe(b)
	if d == nil {
		return nil, err
	}
	return source.IconOf(d.CSV.Spec.Icon...), nil
}

func (c *content) takeAsked() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	asked := c.asked
	c.asked = nil
	return asked
}

func addBundle(b *catalog.Builder, pkg, version string, more ...catalog.Property) string {
	name := pkg + ".v" + version
	b.AddBundle(catalog.Bundle{
		Name: name, Package: pkg, Version: semver.MustParse(version), Location: name,
		Properties: append(more, catalog.NewProperty(catalog.PropertyPackage, catalog.PackageValue{PackageName: pkg, Version: version})),
	})
	return name
}

func TestStatus(t *testing.T) {
	var b catalog.Builder
	b.AddPackage("radio", "stable")
	v1 := addBundle(&b, "radio", "1.0.0", catalog.Property{Type: catalog.PropertyDeprecated, Value: []byte("{}")})
	v9, v10, v11 := addBundle(&b, "radio", "1.9.0"), addBundle(&b, "radio", "1.10.0"), addBundle(&b, "radio", "1.11.0")
	b.AddChannel("radio", "stable", []catalog.Edge{{Name: v1}, {Name: v9, Replaces: v1}, {Name: v10}, {Name: v11, Replaces: v9, Skips: []string{v10}}})
	b.AddChannel("radio", "fast", []catalog.Edge{{Name: v11}})
	b.Deprecate("radio", "", "", "use television")
	b.Deprecate("radio", "fast", "", "use stable")
	b.Deprecate("radio", "", v9, "it hums")
	c := &content{edit: func(csv *operators.ClusterServiceVersion) {
		csv.Annotations = map[string]string{"capabilities": "Basic Install"}
		csv.Spec.MinKubeVersion = "1.30.0"
		csv.Spec.APIServiceDefinitions.Required = []operators.APIServiceDescription{{Name: "waves", Group: "example.com", Version: "v1", Kind: "Wave"}}
	}}
	o := offer{pkg: b.Build().Package("radio"), source: &operators.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: "olm", Name: "main"},
		Spec:       operators.CatalogSourceSpec{DisplayName: "Main", Publisher: "Us"},
	}}

	description := packagesv1.CSVDescription{
		DisplayName: "radio", Version: "1.11.0", Description: "Makes widgets.", MinKubeVersion: "1.30.0",
		Provider:    operators.AppLink{Name: "Example"},
		Annotations: map[string]string{"capabilities": "Basic Install"},
		InstallModes: []operators.InstallMode{
			{Type: operators.InstallModeTypeOwnNamespace, Supported: true},
			{Type: operators.InstallModeTypeAllNamespaces, Supported: true},
		},
		CustomResourceDefinitions: packagesv1.APIs{Owned: []packagesv1.API{{Name: "widgets.radio.example.com", Version: "v1", Kind: "Widget"}}},
		APIServiceDefinitions:     packagesv1.APIs{Required: []packagesv1.API{{Name: "waves", Group: "example.com", Version: "v1", Kind: "Wave"}}},
		RelatedImages:             []string{"registry.invalid/radio"},
	}
	equal(t, "status", o.status(&headReader{content: c}), packagesv1.PackageManifestStatus{
		CatalogSource: "main", CatalogSourceNamespace: "olm", CatalogSourceDisplayName: "Main", CatalogSourcePublisher: "Us",
		PackageName: "radio", DefaultChannel: "stable", Provider: description.Provider, Deprecation: deprecation("use television"),
		Channels: []packagesv1.PackageChannel{
			{
				Name: "fast", CurrentCSV: v11, CurrentCSVDesc: description, Deprecation: deprecation("use stable"),
				Entries: []packagesv1.ChannelEntry{{Name: v11, Version: "1.11.0"}},
			},
			{
				Name: "stable", CurrentCSV: v11, CurrentCSVDesc: description,
				Entries: []packagesv1.ChannelEntry{
					{Name: v11, Version: "1.11.0"},
					{Name: v10, Version: "1.10.0"},
					{Name: v9, Version: "1.9.0", Deprecation: deprecation("it hums")},
				},
			},
		},
	})
	equal(t, "bundles read", c.takeAsked(), []string{v11})
}

func TestLabels(t *testing.T) {
	c := &content{edit: func(csv *operators.ClusterServiceVersion) {
		csv.Spec.Provider = operators.AppLink{Name: "Acme, Inc.", URL: "https://acme.example"}
		csv.Labels = map[string]string{"tier": "bundle", "catalog": "forged", "operatorframework.io/arch.arm64": "supported"}
	}}
	o := offer{pkg: index("radio").Package("radio"), source: &operators.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: "olm", Name: "main", Labels: map[string]string{"tier": "source", "team": "a"}},
	}}
	equal(t, "labels", o.metadata(&headReader{content: c}).Labels, map[string]string{
		"catalog": "main", "catalog-namespace": "olm", "provider": "Acme, Inc.", "provider-url": "https://acme.example",
		"team": "a", "tier": "bundle",
		"operatorframework.io/arch.arm64": "supported", "operatorframework.io/os.linux": "supported",
	})
}

// index has version 1.0.0 of each package.
func index(packages ...string) *catalog.Catalog {
	var b catalog.Builder
	for _, pkg := range packages {
		b.AddPackage(pkg, "stable")
		b.AddChannel(pkg, "stable", []catalog.Edge{{Name: addBundle(&b, pkg, "1.0.0")}})
	}
	return b.Build()
}
