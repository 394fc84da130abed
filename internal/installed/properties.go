package installed

import (
	"encoding/json"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Package returns the package that the CSV's annotation names, or "".
func (o *Operator) Package() string {
	properties, _ := o.Properties("") // A malformed annotation names no package.
	for _, p := range properties {
		var value catalog.PackageValue
		if p.Type == catalog.PropertyPackage && json.Unmarshal(p.Value, &value) == nil {
			return value.PackageName
		}
	}
	return ""
}

// Properties returns what the catalog said of the CSV when it was installed.
// Without that annotation, or with a malformed one (which the finding
// reports), its APIs stand in, along with pkg if that is known.
func (o *Operator) Properties(pkg string) ([]catalog.Property, *finding.Finding) {
	text, annotated := o.CSV.Annotations[render.AnnotationProperties]
	if !annotated {
		return inferProperties(o.CSV, pkg), nil
	}
	var list render.PropertyList
	if err := json.Unmarshal([]byte(text), &list); err != nil {
		csv := finding.Ref(v1alpha1.ClusterServiceVersionKind, o.CSV.Namespace, o.CSV.Name)
		return inferProperties(o.CSV, pkg), finding.New(finding.InvalidProperties, csv, "has a malformed annotation %s: %v", render.AnnotationProperties, err).
			WithRemedy("correct or remove that annotation")
	}
	return list.Properties, nil
}

func inferProperties(csv *v1alpha1.ClusterServiceVersion, pkg string) []catalog.Property {
	var out []catalog.Property
	add := func(typ string, crds []v1alpha1.CRDDescription, services []v1alpha1.APIServiceDescription) {
		for _, crd := range crds {
			_, group, _ := strings.Cut(crd.Name, ".")
			out = append(out, catalog.NewProperty(typ, catalog.GVK{Group: group, Version: crd.Version, Kind: crd.Kind}))
		}
		for _, s := range services {
			out = append(out, catalog.NewProperty(typ, catalog.GVK{Group: s.Group, Version: s.Version, Kind: s.Kind}))
		}
	}
	crds, services := csv.Spec.CustomResourceDefinitions, csv.Spec.APIServiceDefinitions
	add(catalog.PropertyGVK, crds.Owned, services.Owned)
	add(catalog.PropertyGVKRequired, crds.Required, services.Required)
	if pkg != "" {
		out = append(out, catalog.NewProperty(catalog.PropertyPackage, catalog.PackageValue{PackageName: pkg, Version: csv.Spec.Version.String()}))
	}
	return out
}
