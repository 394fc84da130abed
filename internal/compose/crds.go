package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/davit/davit/internal/bundle"
)

// definition is the part of a v1 or v1beta1 CRD that a CSV repeats.
type definition struct {
	Spec struct {
		Group string `json:"group"`
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
		// Version is v1beta1's way to name just one.
		Version    string       `json:"version"`
		Versions   []crdVersion `json:"versions"`
		Conversion struct {
			Strategy string `json:"strategy"`
			Webhook  struct {
				ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
				Versions     []string                        `json:"conversionReviewVersions"`
			} `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
}

type crdVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
	Schema struct {
		OpenAPIV3Schema struct {
			Description string `json:"description"`
		} `json:"openAPIV3Schema"`
	} `json:"schema"`
}

func (d *definition) versions() []crdVersion {
	if len(d.Spec.Versions) == 0 && d.Spec.Version != "" {
		return []crdVersion{{Name: d.Spec.Version, Served: true}}
	}
	return d.Spec.Versions
}

// ownCRDs lists the served versions of each CRD, beside what the base says of it.
// A finished CSV has chosen its versions, and gains only CRDs that it lacks.
func (f *folder) ownCRDs(plain bool) {
	owned := &f.CSV.Spec.CustomResourceDefinitions.Owned
	listed := map[string][]string{}
	for _, c := range *owned {
		listed[c.Name] = append(listed[c.Name], c.Version)
	}
	for _, o := range f.of(crdKind) {
		var crd definition
		if !o.decode(&crd, f.report) {
			continue
		}
		kind := crd.Spec.Names.Kind
		if kind == "" || len(crd.versions()) == 0 || groupOf(o.Name) != crd.Spec.Group || crd.Spec.Group == "" {
			f.invalid(o.File, "%s needs a name of the form PLURAL.GROUP, spec.group, spec.names.kind and spec.versions", o)
			continue
		}
		if !plain && listed[o.Name] != nil {
			continue
		}
		for _, v := range crd.versions() {
			if v.Served && !slices.Contains(listed[o.Name], v.Name) {
				*owned = append(*owned, v1alpha1.CRDDescription{
					Name: o.Name, Version: v.Name, Kind: kind, DisplayName: kind,
					Description: cmp.Or(strings.TrimSpace(v.Schema.OpenAPIV3Schema.Description), kind),
				})
			}
		}
	}
}

func groupOf(crd string) string {
	_, group, _ := strings.Cut(crd, ".")
	return group
}

func crdNames(manifests []bundle.Manifest) map[string]bool {
	out := map[string]bool{}
	for _, m := range manifests {
		if m.GVK.GroupKind() == crdKind {
			out[m.Name] = true
		}
	}
	return out
}
