// Package inventory lists what is written for an operator, and what a new
// version changes in that, in the form that users are shown. It is pure.
package inventory

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Inventory is every object of one version of an operator, its CSV first.
type Inventory []Item

// Item is one of those objects.
type Item struct {
	render.Resource
	// Lasting ones stay when the CSV goes.
	Lasting bool
}

// Of lists the objects of op. config may be nil.
func Of(op *render.Operator, group tenancy.Group, config *v1alpha1.SubscriptionConfig) Inventory {
	all := Inventory{{Resource: op.CSV}}
	for _, crd := range op.CRDs {
		all = append(all, Item{crd, true})
	}
	for _, o := range op.Objects {
		// Of what has no owner reference, a CSV takes with it only the RBAC that bears its labels.
		_, labelled := render.LabelledOwner(o)
		swept := labelled && o.GetObjectKind().GroupVersionKind().Group == rbacv1.GroupName
		all = append(all, Item{o.Resource, !o.Owned && !swept})
	}
	for _, r := range render.Running(op.CSV, group) {
		if _, isDeployment := r.(*appsv1.Deployment); !isDeployment {
			all = append(all, Item{Resource: r})
		}
	}
	for _, d := range render.Deployments(op.CSV, render.Setting{Group: group, Config: config}) {
		// These repeat the CSV, and differ from version to version without meaning anything.
		pod := &d.Spec.Template
		maps.DeleteFunc(pod.Annotations, func(key, value string) bool { return op.CSV.Annotations[key] == value || bookkeeping(key, value) })
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			c.Env = slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == "OPERATOR_CONDITION_NAME" })
		}
		all = append(all, Item{Resource: d})
	}
	return all
}

// CRD stands for one of which only the name is known.
func CRD(name string) Item {
	return Item{Lasting: true, Resource: &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}}
}

// IsCRD reports whether the object is one.
func (i Item) IsCRD() bool { return i.Name().Group == apiextensionsv1.GroupName }

// Parts lists each object once. used has the keys of those that other operators use.
func (inv Inventory) Parts(used sets.Set[catalogs.Object]) []catalogs.Part {
	var out []catalogs.Part
	listed := sets.New[catalogs.Object]()
	for _, item := range inv {
		if key := item.Key(); !listed.Has(key) {
			listed.Insert(key)
			out = append(out, catalogs.Part{Object: item.Name(), Lasting: item.Lasting, Shared: item.Lasting && used.Has(key)})
		}
	}
	return out
}

// Name identifies the object.
func (i Item) Name() catalogs.Object {
	gvk := i.GetObjectKind().GroupVersionKind()
	return catalogs.Object{Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind, Namespace: i.GetNamespace(), Name: i.GetName()}
}

// Key is Name without the API version, so that it is the same for the same object.
func (i Item) Key() catalogs.Object {
	key := i.Name()
	key.Version = ""
	return key
}

// Compare returns the objects of next, and those of previous that go. With
// manifests, the former come with their content before and after.
func Compare(previous, next Inventory, manifests bool) (written, removed []catalogs.Object) {
	old := map[catalogs.Object]Item{}
	for _, item := range previous {
		old[item.Key()] = item
	}
	for _, item := range next {
		object, before := item.Name(), old[item.Key()]
		delete(old, item.Key())
		if _, isCSV := item.Resource.(*v1alpha1.ClusterServiceVersion); manifests && !isCSV {
			object.Previous, object.Manifest = contents(before.Resource, item.Resource)
		}
		written = append(written, object)
	}
	for _, item := range previous {
		if _, left := old[item.Key()]; left && !item.Lasting {
			removed = append(removed, item.Name())
		}
	}
	return written, removed
}

// contents encodes two versions of an object. before may be nil.
func contents(before, after render.Resource) (previous, manifest string) {
	if gvk := after.GetObjectKind().GroupVersionKind(); gvk.Group == "" && gvk.Kind == "Secret" {
		before, after = masked(before, after)
	}
	if before != nil {
		previous = encode(before)
	}
	return previous, encode(after)
}

// encode leaves out the status, and the metadata that is not the author's.
func encode(r render.Resource) string {
	meta := metav1.ObjectMeta{Labels: maps.Clone(r.GetLabels()), Annotations: maps.Clone(r.GetAnnotations())}
	maps.DeleteFunc(meta.Labels, bookkeeping)
	maps.DeleteFunc(meta.Annotations, bookkeeping)
	// API objects always encode, and as JSON objects.
	var fields map[string]json.RawMessage
	data, _ := json.Marshal(r)
	_ = json.Unmarshal(data, &fields)
	fields["metadata"], _ = json.Marshal(meta)
	delete(fields, "status")
	data, _ = json.Marshal(fields)
	return string(data)
}

func bookkeeping(key, _ string) bool {
	return slices.ContainsFunc([]string{"olm.", "olmcahash", davit.Prefix, render.ComponentPrefix, corev1.LastAppliedConfigAnnotation},
		func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
