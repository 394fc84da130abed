package bundle

import (
	"errors"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

var csvKind = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)

func parseObjects(f file) ([]Manifest, error) {
	values, err := manifest.Values(f.data)
	if err != nil {
		return nil, finding.New(finding.BundleManifestInvalid, f.name, "%v", err)
	}
	objects := make([]Manifest, len(values))
	for i, value := range values {
		if objects[i], err = toManifest(value); err != nil {
			if len(values) > 1 {
				err = fmt.Errorf("object %d: %w", i+1, err)
			}
			return nil, finding.New(finding.BundleManifestInvalid, f.name, "%v", err)
		}
		objects[i].File = f.name
	}
	return objects, nil
}

func toManifest(value any) (Manifest, error) {
	fields, ok := value.(map[string]any)
	if !ok {
		return Manifest{}, errors.New("is not a Kubernetes object")
	}
	object := unstructured.Unstructured{Object: fields}
	gvk, err := typeOf(&object)
	if err != nil {
		return Manifest{}, err
	}
	if object.GetName() == "" {
		return Manifest{}, fmt.Errorf("the %s has no text in metadata.name", gvk.Kind)
	}
	object.SetGroupVersionKind(gvk)
	metadataAsText(fields)
	if gvk == csvKind {
		csvAsText(fields)
	}
	data, err := manifest.Encode(fields)
	return Manifest{GVK: gvk, Name: object.GetName(), JSON: data}, err
}

// typeOf supplies the apiVersion where the kind leaves no doubt. OLM looks at
// the kind alone for these, so published bundles get them wrong.
func typeOf(object *unstructured.Unstructured) (schema.GroupVersionKind, error) {
	kind, apiVersion := object.GetKind(), object.GetAPIVersion()
	switch kind {
	case "":
		return schema.GroupVersionKind{}, errors.New("is not a Kubernetes object: it has no kind")
	case csvKind.Kind:
		return csvKind, nil
	case "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding":
		if apiVersion == "" {
			return rbacv1.SchemeGroupVersion.WithKind(kind), nil
		}
	}
	gv, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || gv.Version == "" {
		return schema.GroupVersionKind{}, fmt.Errorf("the %s has the apiVersion %q, and needs VERSION or GROUP/VERSION", kind, apiVersion)
	}
	return gv.WithKind(kind), nil
}

// metadataAsText repairs labels and annotations that were left unquoted.
func metadataAsText(object any) {
	valuesAsText(field(object, "metadata", "annotations"))
	valuesAsText(field(object, "metadata", "labels"))
}

func valuesAsText(object any) {
	fields, _ := object.(map[string]any)
	for key, value := range fields {
		switch value.(type) {
		case nil:
			fields[key] = ""
		case bool, int, int64, uint64, float64:
			text, _ := manifest.Encode(value) // A parsed scalar always encodes.
			fields[key] = string(text)
		}
	}
}

// field returns the value at a path, or nil.
func field(value any, path ...string) any {
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return value
}
