package apiserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/source"
)

// offer is one package of one catalog, as a namespace sees it.
type offer struct {
	namespace string
	source    *operators.CatalogSource
	pkg       *catalog.Package
	content   source.Content
}

// headReader reads the display data of one package's heads, each once.
type headReader struct {
	content source.Content
	seen    map[*catalog.Bundle]*source.Description
	// err is the first failure.
	err error
}

// describe returns an empty description where there is none to read, since the
// package can be installed all the same.
func (r *headReader) describe(channel *catalog.Channel) *source.Description {
	head := channel.Head().Bundle
	if d, ok := r.seen[head]; ok {
		return d
	}
	d, err := r.content.Describe(head)
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("bundle %s: %w", head.Name, err)
	}
	if err != nil || d == nil || d.CSV == nil {
		d = &source.Description{CSV: &operators.ClusterServiceVersion{}}
	}
	if r.seen == nil {
		r.seen = map[*catalog.Bundle]*source.Description{}
	}
	r.seen[head] = d
	return d
}

func (o offer) defaultCSV(heads *headReader) *operators.ClusterServiceVersion {
	return heads.describe(o.pkg.Channel(o.pkg.DefaultChannel)).CSV
}

func (o offer) metadata(heads *headReader) metav1.ObjectMeta {
	csv := o.defaultCSV(heads)
	labels := map[string]string{}
	maps.Copy(labels, o.source.Labels)
	labels[packagesv1.LabelProvider] = csv.Spec.Provider.Name
	labels[packagesv1.LabelProviderURL] = csv.Spec.Provider.URL
	maps.Copy(labels, csv.Labels)
	// These come last, so that no bundle can claim to be from another catalog.
	labels[packagesv1.LabelCatalog] = o.source.Name
	labels[packagesv1.LabelCatalogNamespace] = o.source.Namespace
	supportByDefault(labels, "operatorframework.io/os.", "linux")
	supportByDefault(labels, "operatorframework.io/arch.", "amd64")
	return metav1.ObjectMeta{Name: o.pkg.Name, Namespace: o.namespace, Labels: labels, CreationTimestamp: o.source.CreationTimestamp}
}

func supportByDefault(labels map[string]string, prefix, value string) {
	for key := range labels {
		if strings.HasPrefix(key, prefix) {
			return
		}
	}
	labels[prefix+value] = "supported"
}

func (o offer) status(heads *headReader) packagesv1.PackageManifestStatus {
	status := packagesv1.PackageManifestStatus{
		CatalogSource:            o.source.Name,
		CatalogSourceNamespace:   o.source.Namespace,
		CatalogSourceDisplayName: o.source.Spec.DisplayName,
		CatalogSourcePublisher:   o.source.Spec.Publisher,
		Provider:                 o.defaultCSV(heads).Spec.Provider,
		PackageName:              o.pkg.Name,
		DefaultChannel:           o.pkg.DefaultChannel,
		Deprecation:              deprecation(o.pkg.Deprecation),
	}
	for _, channel := range o.pkg.Channels {
		head := channel.Head().Bundle
		status.Channels = append(status.Channels, packagesv1.PackageChannel{
			Name:           channel.Name,
			CurrentCSV:     head.Name,
			CurrentCSVDesc: csvDescription(head, heads.describe(channel)),
			Deprecation:    deprecation(channel.Deprecation),
			Entries:        entries(channel),
		})
	}
	return status
}

// entries leave out what olm.deprecated bars from being installed.
func entries(channel *catalog.Channel) []packagesv1.ChannelEntry {
	sorted := slices.Clone(channel.Entries)
	slices.SortFunc(sorted, func(a, b *catalog.Entry) int {
		return cmp.Or(b.Bundle.Version.Compare(a.Bundle.Version), cmp.Compare(b.Bundle.Name, a.Bundle.Name))
	})
	out := make([]packagesv1.ChannelEntry, 0, len(sorted))
	for _, entry := range sorted {
		b := entry.Bundle
		if !slices.ContainsFunc(b.Properties, func(p catalog.Property) bool { return p.Type == catalog.PropertyDeprecated }) {
			out = append(out, packagesv1.ChannelEntry{Name: b.Name, Version: b.Version.String(), Deprecation: deprecation(b.Deprecation)})
		}
	}
	return out
}

func deprecation(message string) *packagesv1.Deprecation {
	if message == "" {
		return nil
	}
	return &packagesv1.Deprecation{Message: message}
}

func csvDescription(b *catalog.Bundle, d *source.Description) packagesv1.CSVDescription {
	spec := &d.CSV.Spec
	crds, services := spec.CustomResourceDefinitions, spec.APIServiceDefinitions
	return packagesv1.CSVDescription{
		DisplayName:               spec.DisplayName,
		Version:                   b.Version.String(),
		Provider:                  spec.Provider,
		Annotations:               d.CSV.Annotations,
		Keywords:                  spec.Keywords,
		Links:                     spec.Links,
		Maintainers:               spec.Maintainers,
		Maturity:                  spec.Maturity,
		Description:               spec.Description,
		InstallModes:              spec.InstallModes,
		CustomResourceDefinitions: packagesv1.APIs{Owned: crdAPIs(crds.Owned), Required: crdAPIs(crds.Required)},
		APIServiceDefinitions:     packagesv1.APIs{Owned: serviceAPIs(services.Owned), Required: serviceAPIs(services.Required)},
		NativeAPIs:                spec.NativeAPIs,
		MinKubeVersion:            spec.MinKubeVersion,
		RelatedImages:             d.RelatedImages,
	}
}

func crdAPIs(crds []operators.CRDDescription) []packagesv1.API {
	out := make([]packagesv1.API, len(crds))
	for i, d := range crds {
		out[i] = packagesv1.API{Name: d.Name, Version: d.Version, Kind: d.Kind, DisplayName: d.DisplayName, Description: d.Description}
	}
	return out
}

func serviceAPIs(services []operators.APIServiceDescription) []packagesv1.API {
	out := make([]packagesv1.API, len(services))
	for i, d := range services {
		out[i] = packagesv1.API{Name: d.Name, Group: d.Group, Version: d.Version, Kind: d.Kind, DisplayName: d.DisplayName, Description: d.Description}
	}
	return out
}
