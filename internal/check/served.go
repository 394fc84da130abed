package check

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Kinds returns the kinds that op ships or calls for, each once.
func Kinds(op *render.Operator) []schema.GroupVersionKind {
	var out []schema.GroupVersionKind
	add := func(gvk schema.GroupVersionKind) {
		if !slices.Contains(out, gvk) {
			out = append(out, gvk)
		}
	}
	for _, o := range op.Objects {
		add(o.GetObjectKind().GroupVersionKind())
	}
	for _, gvk := range RequiredKinds(op.CSV) {
		add(gvk)
	}
	return out
}

// RequiredKinds returns the native APIs and the APIServices that csv requires.
func RequiredKinds(csv *v1alpha1.ClusterServiceVersion) []schema.GroupVersionKind {
	var out []schema.GroupVersionKind
	for _, api := range csv.Spec.NativeAPIs {
		out = append(out, schema.GroupVersionKind(api))
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Required {
		out = append(out, schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: api.Kind})
	}
	return out
}

func servedKinds(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, gvk := range Kinds(op) {
		switch answer := in.Facts.Kinds[gvk]; {
		case answer.Yes || in.brings(gvk):
		case answer.Err != nil:
			out = append(out, finding.New(finding.CheckSkipped, op.CSV.Name, "needs %s of %s, and discovery of that API fails: %v",
				gvk.Kind, gvk.GroupVersion(), answer.Err).AsWarning())
		default:
			out = append(out, finding.New(finding.KindNotServed, op.CSV.Name, "needs the kind %s of %s, which the cluster does not serve", gvk.Kind, gvk.GroupVersion()).
				WithRemedy("install what provides %s, or choose another version of the operator", gvk.GroupVersion()))
		}
	}
	return out
}

// brings reports whether a CRD of the plan serves the kind.
func (in *Input) brings(gvk schema.GroupVersionKind) bool {
	return slices.ContainsFunc(in.Operators, func(op *render.Operator) bool {
		return slices.ContainsFunc(op.CRDs, func(crd *apiextensionsv1.CustomResourceDefinition) bool {
			return crd.Spec.Group == gvk.Group && crd.Spec.Names.Kind == gvk.Kind && apihelpers.HasServedCRDVersion(crd, gvk.Version)
		})
	})
}

// servedCRDs makes sure that the CSV will find what it owns and requires.
func servedCRDs(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	crds := op.CSV.Spec.CustomResourceDefinitions
	for _, wanted := range slices.Concat(crds.Owned, crds.Required) {
		switch crd := in.crdAfter(wanted.Name); {
		case slices.ContainsFunc(in.Operators, func(o *render.Operator) bool { return slices.Contains(o.UnusableCRDs, wanted.Name) }):
		case crd == nil:
			out = append(out, finding.New(finding.KindNotServed, op.CSV.Name, "needs the CRD %s, which is neither in the cluster nor in the plan", wanted.Name).
				WithRemedy("install what provides that CRD"))
		case !apihelpers.HasServedCRDVersion(crd, wanted.Version):
			out = append(out, finding.New(finding.KindNotServed, op.CSV.Name, "needs version %s of the CRD %s, which does not serve it", wanted.Version, wanted.Name).
				WithRemedy("choose another version of the operator"))
		}
	}
	return out
}

// crdAfter returns the plan's CRD of that name, or else the cluster's, or nil.
func (in *Input) crdAfter(name string) *apiextensionsv1.CustomResourceDefinition {
	for _, op := range in.Operators {
		for _, crd := range op.CRDs {
			if crd.Name == name {
				return crd
			}
		}
	}
	if live := in.Facts.CRDs[name]; live != nil {
		return live.CRD
	}
	return nil
}
