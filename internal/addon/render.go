package addon

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/manifest"
)

// Target is what turns manifests into the objects for one cluster.
type Target struct {
	Addon string
	// Namespace is for the objects that need one and name none. It may be empty.
	Namespace string
	// FirstAddress is that of the range for Services. Only content that WantsAddress needs it.
	FirstAddress netip.Addr
	// Namespaced tells the scope of a kind that the cluster serves.
	Namespaced func(schema.GroupVersionKind) (namespaced, known bool)
}

// Set is the objects of one revision.
type Set struct {
	// Objects are in the order of their stages.
	Objects []*Object
	Stages  []Stage

	byKey map[Key]*Object
	// defined has the set's CRDs, by the kind that each defines.
	defined map[schema.GroupKind]*Object
}

// Render returns the objects as they are written. Errors are findings.
func Render(content *Content, t Target) (*Set, error) {
	s := &Set{byKey: map[Key]*Object{}, defined: map[schema.GroupKind]*Object{}}
	var objects []*Object
	for i, encoded := range content.Manifests {
		o, err := decode(encoded, t.FirstAddress)
		if err != nil {
			return nil, invalid("", "manifest %d %v", i+1, err)
		}
		if objects = append(objects, o); o.Key().GroupKind == CRDKind {
			s.defined[schema.GroupKind{Group: o.text("spec", "group"), Kind: o.text("spec", "names", "kind")}] = o
		}
	}
	for _, o := range objects {
		s.place(o, t)
		key := o.Key()
		if s.byKey[key] != nil {
			return nil, invalid("", "%s is there twice, once with a namespace and once without", key).WithRemedy("remove one of the two")
		}
		if key == (Key{GroupKind: davit.GroupVersion.WithKind(davit.AddonKind).GroupKind(), Name: t.Addon}) {
			return nil, invalid("", "%s is among its own manifests", key).WithRemedy("remove it from them")
		}
		s.byKey[key] = o
		o.settle()
		o.mark(t.Addon)
	}
	s.Stages = order(objects)
	for _, stage := range s.Stages {
		s.Objects = append(s.Objects, stage.Objects...)
	}
	return s, nil
}

func decode(encoded []byte, first netip.Addr) (*Object, error) {
	u := &unstructured.Unstructured{}
	encoded, highest, err := fill(encoded, first)
	if err == nil {
		err = utiljson.Unmarshal(encoded, &u.Object)
	}
	if err != nil {
		return nil, err
	}
	o, err := parse(u)
	if err == nil {
		o.HighestAddress = highest
	}
	return o, err
}

// place gives an object the namespace that its kind calls for, as kubectl does.
func (s *Set) place(o *Object, t Target) {
	var namespaced, known bool
	if crd := s.defined[o.Key().GroupKind]; crd != nil {
		namespaced, known = crd.text("spec", "scope") == "Namespaced", true
	} else {
		namespaced, known = t.Namespaced(o.GroupVersionKind())
	}
	switch {
	case namespaced:
		o.SetNamespace(cmp.Or(o.GetNamespace(), t.Namespace, metav1.NamespaceDefault))
	case known:
		o.SetNamespace("")
	}
}

func (o *Object) mark(addon string) {
	encoded, _ := manifest.Encode(o.Object) // It came from JSON.
	o.Hash = hash(encoded, 8)
	o.SetLabels(with(o.GetLabels(), davit.LabelAddon, addon))
	o.SetAnnotations(with(o.GetAnnotations(), davit.AnnotationManifestHash, o.Hash))
}

func with(values map[string]string, key, value string) map[string]string {
	out := map[string]string{key: value}
	maps.Copy(out, values)
	return out
}

// Bare returns the object without davit's marks, or nil for a nil one.
func (o *Object) Bare() map[string]any {
	if o == nil {
		return nil
	}
	bare := o.DeepCopy()
	unstructured.RemoveNestedField(bare.Object, "metadata", "labels", davit.LabelAddon)
	unstructured.RemoveNestedField(bare.Object, "metadata", "annotations", davit.AnnotationManifestHash)
	return bare.Object
}

// text is empty for a field that is absent or malformed.
func (o *Object) text(path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}

// Find returns nil for an object that the set lacks, and in a nil set.
func (s *Set) Find(key Key) *Object {
	if s == nil {
		return nil
	}
	return s.byKey[key]
}

// Defines reports whether a CRD of the set serves that kind.
func (s *Set) Defines(kind schema.GroupVersionKind) bool {
	crd := s.defined[kind.GroupKind()]
	if crd == nil {
		return false
	}
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	return slices.ContainsFunc(versions, func(v any) bool {
		version, _ := v.(map[string]any)
		return version["name"] == kind.Version && version["served"] == true
	})
}

// Aggregates reports whether an APIService of the set is to serve that API.
func (s *Set) Aggregates(api schema.GroupVersion) bool {
	return s.byKey[Key{GroupKind: APIServiceKind, Name: api.Version + "." + api.Group}] != nil
}
