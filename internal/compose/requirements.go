package compose

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const (
	annotationProperties = "olm.properties"
	propertyMaxOpenShift = "olm.maxOpenShiftVersion"
)

// mergeRequirements gives op what its parts need and do not give each other.
// It has absorbed them, and is the first of all.
func (op *Operator) mergeRequirements(all []*Operator, r *report) {
	provided, kinds := op.provided(), map[schema.GroupKind]bool{}
	for gvk := range provided {
		kinds[gvk.GroupKind()] = true
	}
	for _, m := range op.Manifests {
		if crd := (&definition{}); m.GVK.GroupKind() == crdKind && json.Unmarshal(m.JSON, crd) == nil {
			for _, v := range crd.versions() {
				provided[schema.GroupVersionKind{Group: crd.Spec.Group, Version: v.Name, Kind: crd.Spec.Names.Kind}] = v.Served
			}
		}
	}
	var crds []v1alpha1.CRDDescription
	var apis []v1alpha1.APIServiceDescription
	var properties []catalog.Property
	for _, part := range all {
		met := func(gvk schema.GroupVersionKind) bool {
			if provided[gvk] {
				r.leftOut(part.label(), "its need of %s %s is left out: the merged CSV provides that", gvk.GroupVersion(), gvk.Kind)
			} else if kinds[gvk.GroupKind()] {
				r.conflict(part.label(), "needs %s %s, and the merged CSV owns that kind without that version", gvk.GroupVersion(), gvk.Kind)
			}
			return provided[gvk]
		}
		crds = append(crds, slices.DeleteFunc(part.CSV.Spec.CustomResourceDefinitions.Required, func(c v1alpha1.CRDDescription) bool {
			return met(schema.GroupVersionKind{Group: groupOf(c.Name), Version: c.Version, Kind: c.Kind})
		})...)
		apis = append(apis, slices.DeleteFunc(part.CSV.Spec.APIServiceDefinitions.Required, func(a v1alpha1.APIServiceDescription) bool {
			return met(schema.GroupVersionKind{Group: a.Group, Version: a.Version, Kind: a.Kind})
		})...)
		properties = append(properties, slices.DeleteFunc(part.declared(r), func(p catalog.Property) bool {
			var gvk catalog.GVK
			if p.Type == catalog.PropertyGVKRequired && json.Unmarshal(p.Value, &gvk) == nil {
				return met(schema.GroupVersionKind{Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind})
			}
			return p.Type == catalog.PropertyPackage || p.Type == catalog.PropertyPackageRequired && part.metByComponent(p, all[1:], r)
		})...)
		op.raiseKubeVersion(part, r)
	}
	op.CSV.Spec.CustomResourceDefinitions.Required = distinct(crds, func(c v1alpha1.CRDDescription) string { return c.Name + " " + c.Version })
	op.CSV.Spec.APIServiceDefinitions.Required = distinct(apis, func(a v1alpha1.APIServiceDescription) string { return a.GetName() + " " + a.Kind })
	op.setProperties(properties)
}

// declared returns the dependencies and properties of metadata/ and of the CSV's annotation.
func (op *Operator) declared(r *report) []catalog.Property {
	text := strings.TrimSpace(op.CSV.Annotations[annotationProperties])
	if text == "" {
		return slices.Clone(op.Metadata.Declared)
	}
	annotated, err := bundle.ParseDeclared(op.label()+", annotation "+annotationProperties, []byte(`{"properties":`+text+"}"))
	if err != nil {
		r.add(finding.From(err, finding.ComponentInvalid, op.label()))
	}
	return slices.Concat(op.Metadata.Declared, annotated)
}

// metByComponent reports whether a dependency names one of the components,
// whose package could not be installed beside the merged one.
func (op *Operator) metByComponent(p catalog.Property, components []*Operator, r *report) bool {
	var need catalog.PackageRange
	_ = json.Unmarshal(p.Value, &need) // It was checked when it was read.
	i := slices.IndexFunc(components, func(c *Operator) bool { return c.source.Package() == need.PackageName })
	if i < 0 {
		return false
	}
	other := components[i]
	admits, err := catalog.ParseRange(need.VersionRange)
	if version := other.CSV.Spec.Version.Version; err == nil && !version.Equals(semver.Version{}) && !admits(version) {
		r.conflict(op.label(), "needs %s %s, and %s has the version %s", need.PackageName, need.VersionRange, other.label(), version)
	} else {
		r.leftOut(op.label(), "its need of the package %s is left out: that is %s", need.PackageName, other.label())
	}
	return true
}

func (op *Operator) raiseKubeVersion(part *Operator, r *report) {
	text := part.CSV.Spec.MinKubeVersion
	if text == "" {
		return
	}
	least, err := semver.ParseTolerant(text)
	if err != nil {
		r.invalid(part.label(), "its minKubeVersion %q is not a version", text)
		return
	}
	if have, err := semver.ParseTolerant(op.CSV.Spec.MinKubeVersion); err != nil || least.GTE(have) {
		op.CSV.Spec.MinKubeVersion = least.String()
	}
}

// setProperties keeps dependencies for metadata/, and puts the rest in the CSV, where they survive being printed.
func (op *Operator) setProperties(all []catalog.Property) {
	var described []catalog.Property
	op.Metadata.Declared = nil
	for _, p := range distinct(all, func(p catalog.Property) string { return p.Type + string(p.Value) }) {
		ceiling := slices.IndexFunc(described, func(p catalog.Property) bool { return p.Type == propertyMaxOpenShift })
		switch {
		case isDependency(p):
			op.Metadata.Declared = append(op.Metadata.Declared, p)
		case p.Type != propertyMaxOpenShift || ceiling < 0:
			described = append(described, p)
		case versionIn(p).LT(versionIn(described[ceiling])):
			described[ceiling] = p // A bundle may have only one.
		}
	}
	delete(op.CSV.Annotations, annotationProperties)
	if len(described) > 0 {
		op.annotate(annotationProperties, string(encode(described)))
	}
}

// versionIn returns zero for a value that is no version, which then wins and stays in sight.
func versionIn(p catalog.Property) semver.Version {
	version, _ := semver.ParseTolerant(strings.Trim(string(p.Value), `"`))
	return version
}

func isDependency(p catalog.Property) bool {
	return slices.Contains([]string{catalog.PropertyPackageRequired, catalog.PropertyGVKRequired, catalog.PropertyLabelRequired, catalog.PropertyConstraint}, p.Type)
}
