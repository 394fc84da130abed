package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const propertiesAnnotation = "olm.properties"

var crdKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// Properties derives the catalog properties of a bundle of the package pkg from
// its manifests: its version, the APIs that it provides and requires, and the
// CSV's olm.properties annotation. They are sorted, each once. The error is a
// finding.
func (b *Bundle) Properties(pkg string) ([]catalog.Property, error) {
	return b.properties(pkg, finding.Ref(csvKind.Kind, "", b.CSV.Name), nil)
}

// properties adds declared to those of the manifests.
func (b *Bundle) properties(pkg, csvFile string, declared []catalog.Property) ([]catalog.Property, error) {
	provided, err := b.provided()
	if err != nil {
		return nil, err
	}
	required, err := requiredAPIs(b.CSV, csvFile)
	if err != nil {
		return nil, err
	}
	annotated, err := annotatedProperties(b.CSV, csvFile)
	if err != nil {
		return nil, err
	}
	// A bundle has one olm.package, and its CSV and annotations decide it.
	all := slices.DeleteFunc(slices.Concat(provided, required, annotated, declared), func(p catalog.Property) bool {
		return p.Type == catalog.PropertyPackage
	})
	all = append(all, packageProperty(pkg, b.CSV))
	order := func(a, b catalog.Property) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), bytes.Compare(a.Value, b.Value))
	}
	slices.SortFunc(all, order)
	return slices.CompactFunc(all, func(a, b catalog.Property) bool { return order(a, b) == 0 }), nil
}

func packageProperty(pkg string, csv *v1alpha1.ClusterServiceVersion) catalog.Property {
	release := make([]string, len(csv.Spec.Release.Release))
	for i, part := range csv.Spec.Release.Release {
		release[i] = part.String()
	}
	value, _ := json.Marshal(struct { // Structs of strings always encode.
		PackageName string `json:"packageName"`
		Version     string `json:"version"`
		Release     string `json:"release,omitempty"`
	}{pkg, csv.Spec.Version.String(), strings.Join(release, ".")})
	return catalog.Property{Type: catalog.PropertyPackage, Value: value}
}

// provided counts every version of every shipped CRD, owned or not, as opm does.
func (b *Bundle) provided() ([]catalog.Property, error) {
	crds, err := b.crds()
	if err != nil {
		return nil, err
	}
	var out []catalog.Property
	for _, crd := range crds {
		for _, version := range crd.versions() {
			out = append(out, catalog.NewProperty(catalog.PropertyGVK, catalog.GVK{Group: crd.Group, Kind: crd.Names.Kind, Version: version}))
		}
	}
	for _, api := range b.CSV.Spec.APIServiceDefinitions.Owned {
		out = append(out, catalog.NewProperty(catalog.PropertyGVK, catalog.GVK{Group: api.Group, Kind: api.Kind, Version: api.Version}))
	}
	return out, nil
}

func requiredAPIs(csv *v1alpha1.ClusterServiceVersion, csvFile string) ([]catalog.Property, error) {
	var out []catalog.Property
	for _, crd := range csv.Spec.CustomResourceDefinitions.Required {
		_, group, _ := strings.Cut(crd.Name, ".")
		if group == "" || crd.Kind == "" || crd.Version == "" {
			return nil, finding.New(finding.BundleManifestInvalid, csvFile, "the required CRD %q needs a name of the form PLURAL.GROUP, a kind and a version", crd.Name)
		}
		out = append(out, catalog.NewProperty(catalog.PropertyGVKRequired, catalog.GVK{Group: group, Kind: crd.Kind, Version: crd.Version}))
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Required {
		out = append(out, catalog.NewProperty(catalog.PropertyGVKRequired, catalog.GVK{Group: api.Group, Kind: api.Kind, Version: api.Version}))
	}
	return out, nil
}

// annotatedProperties fails where opm only warns, because the annotation can
// hold requirements.
func annotatedProperties(csv *v1alpha1.ClusterServiceVersion, csvFile string) ([]catalog.Property, error) {
	text := strings.TrimSpace(csv.Annotations[propertiesAnnotation])
	if text == "" {
		return nil, nil
	}
	properties, err := decodeList(json.RawMessage(text), checkProperty)
	if err != nil {
		return nil, finding.New(finding.BundleMetadataInvalid, csvFile, "annotation %s: %v", propertiesAnnotation, err)
	}
	return properties, nil
}

// crdSpec is the part of a v1 or v1beta1 CRD that names its APIs.
type crdSpec struct {
	Group string `json:"group"`
	Names struct {
		Kind string `json:"kind"`
	} `json:"names"`
	Version  string `json:"version"`
	Versions []struct {
		Name string `json:"name"`
	} `json:"versions"`
}

func (s crdSpec) versions() []string {
	var names []string
	for _, v := range s.Versions {
		names = append(names, v.Name)
	}
	if s.Version != "" && !slices.Contains(names, s.Version) {
		names = append(names, s.Version)
	}
	return names
}

// crds returns the shipped CRDs by name.
func (b *Bundle) crds() (map[string]crdSpec, error) {
	crds := map[string]crdSpec{}
	for _, m := range b.Manifests {
		if m.GVK.GroupKind() != crdKind {
			continue
		}
		var crd struct {
			Spec crdSpec `json:"spec"`
		}
		if err := json.Unmarshal(m.JSON, &crd); err != nil {
			return nil, finding.New(finding.BundleManifestInvalid, m.File, "the CRD %s is not valid: %s", m.Name, explain(err))
		}
		if versions := crd.Spec.versions(); crd.Spec.Group == "" || crd.Spec.Names.Kind == "" || len(versions) == 0 || slices.Contains(versions, "") {
			return nil, finding.New(finding.BundleManifestInvalid, m.File, "the CRD %s needs spec.group, spec.names.kind and named spec.versions", m.Name)
		}
		crds[m.Name] = crd.Spec
	}
	return crds, nil
}
