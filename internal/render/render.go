// Package render turns a bundle into the objects that stand for it in a
// namespace. It is pure.
package render

import (
	"encoding/json"
	"maps"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

// Input is a bundle and its place.
type Input struct {
	Package string
	Bundle  *bundle.Bundle
	// Properties are those of the catalog's entry.
	Properties []catalog.Property
	// Replaces overwrites the CSV's own.
	Replaces string
	Group    tenancy.Group
	// Rollback is set where the bundle is older than the one that it replaces.
	Rollback bool
}

// Operator is what a plan writes for one bundle.
type Operator struct {
	CSV  *v1alpha1.ClusterServiceVersion
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Objects are the rest, with accounts and roles before their bindings.
	Objects []Object
	// UnusableCRDs names those that are shipped but have a finding instead of a place in CRDs.
	UnusableCRDs []string
	// Findings tell of manifests that cannot be, or are not, installed.
	Findings []*finding.Finding
	// Rollback is that of the Input.
	Rollback bool

	// converted names the CRDs that are shipped as v1beta1.
	converted []string
}

// Resource is an API object, typed or not, that carries its kind.
type Resource interface {
	metav1.Object
	runtime.Object
}

// Object is a resource to write beside a CSV.
type Object struct {
	Resource
	// Owned asks for an owner reference to the CSV, whose UID is not known yet.
	Owned bool
}

// PropertyList is the value of AnnotationProperties.
type PropertyList struct {
	Properties []catalog.Property `json:"properties"`
}

// Bundle renders what a plan writes. The rest follows the live CSV: see Running.
func Bundle(in Input) *Operator {
	op := &Operator{CSV: renderCSV(in), Rollback: in.Rollback}
	for _, manifest := range in.Bundle.Manifests {
		op.addManifest(manifest)
	}
	op.noteConversions()
	op.addAccounts()
	op.Objects = append(op.Objects, permissions(op.CSV)...)
	sortObjects(op.Objects)
	component := ComponentLabels(op.CSV)
	for _, crd := range op.CRDs {
		addLabels(crd, component)
	}
	for _, o := range op.Objects {
		// The rest outlives the CSV, and would keep its Operator for ever.
		if o.Owned {
			addLabels(o, component)
		}
	}
	return op
}

func renderCSV(in Input) *v1alpha1.ClusterServiceVersion {
	shipped := in.Bundle.CSV
	properties, _ := json.Marshal(PropertyList{in.Properties}) // The values were decoded from JSON.
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind},
		ObjectMeta: metav1.ObjectMeta{
			Name:        shipped.Name,
			Namespace:   in.Group.Namespace,
			Annotations: merged(shipped.Annotations, in.Group.Annotations(), map[string]string{AnnotationProperties: string(properties)}),
			Finalizers:  []string{CleanupFinalizer},
		},
		Spec: *shipped.Spec.DeepCopy(),
	}
	addLabels(csv, shipped.Labels)
	// A CSV exported from a cluster would otherwise pass for a copy.
	delete(csv.Labels, v1alpha1.CopiedLabelKey)
	maps.DeleteFunc(csv.Labels, func(key, _ string) bool { return strings.HasPrefix(key, ComponentPrefix) })
	if in.Package != "" {
		csv.Labels[ComponentLabel(in.Package, csv.Namespace)] = ""
	}
	csv.Spec.Replaces = in.Replaces
	return csv
}
