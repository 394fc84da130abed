package operator

import (
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/render"
)

// relabel is a change to one object, as in a merge patch: nil removes a label.
type relabel struct {
	component
	labels map[string]*string
}

// owners returns the CSVs that o is tied to, by reference or by owner labels.
func owners(o client.Object) []types.NamespacedName {
	var csvs []types.NamespacedName
	if owner, labelled := render.LabelledOwner(o); labelled {
		csvs = append(csvs, owner)
	}
	for _, ref := range o.GetOwnerReferences() {
		if ref.Kind == v1alpha1.ClusterServiceVersionKind {
			csvs = append(csvs, types.NamespacedName{Namespace: o.GetNamespace(), Name: ref.Name})
		}
	}
	return csvs
}

// homes returns the namespaces whose installs o may be a part of. CRDs are found from their CSVs.
func homes(o client.Object) []string {
	if copied(o) {
		return nil
	}
	switch o.(type) {
	case *v1alpha1.Subscription, *v1alpha1.InstallPlan, *v1alpha1.ClusterServiceVersion:
		return []string{o.GetNamespace()}
	case *apiextensionsv1.CustomResourceDefinition:
		return nil
	}
	var namespaces []string
	for _, owner := range owners(o) {
		if owner.Namespace != "" {
			namespaces = append(namespaces, owner.Namespace)
		}
	}
	return namespaces
}

func ownedCRDs(o client.Object) (names []string) {
	if csv, is := o.(*v1alpha1.ClusterServiceVersion); is && !csv.IsCopied() {
		for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
			names = append(names, crd.Name)
		}
	}
	return names
}

// claims has the label keys that objects are to bear, by name.
type claims map[string]sets.Set[string]

func (c claims) add(name string, keys ...string) { c[name] = c[name].Union(sets.New(keys...)) }

// adopt returns what must change for the parts of one namespace's installs to
// bear their labels. Those go from a Subscription to its plan and CSV, and from
// a CSV to what it owns.
func adopt(namespace string, parts []component) []relabel {
	parts = slices.DeleteFunc(slices.Clone(parts), func(c component) bool { return !staying(c) })
	subs, plans, csvs, crds := claims{}, claims{}, claims{}, claims{}
	subscribed := sets.New[string]()
	for _, part := range parts {
		if sub, is := part.Object.(*v1alpha1.Subscription); is && sub.Spec != nil {
			key := render.ComponentLabel(sub.Spec.Package, namespace)
			if len(validation.IsQualifiedName(key)) > 0 {
				continue
			}
			subs.add(sub.Name, key)
			csvs.add(sub.Status.InstalledCSV, key)
			if ref := sub.Status.InstallPlanRef; ref != nil {
				plans.add(ref.Name, key)
				subscribed.Insert(key)
			}
		}
	}
	owning := claims{}
	for _, part := range parts {
		if csv, is := part.Object.(*v1alpha1.ClusterServiceVersion); is {
			keys := slices.AppendSeq(labelKeys(csv), maps.Keys(csvs[csv.Name]))
			owning.add(csv.Name, keys...)
			for _, name := range ownedCRDs(csv) {
				crds.add(name, keys...)
			}
		}
	}
	var changes []relabel
	for _, part := range parts {
		var wanted, outdated sets.Set[string]
		switch o := part.Object.(type) {
		case *v1alpha1.Subscription:
			wanted = subs[o.Name]
		case *v1alpha1.InstallPlan:
			// An unfinished plan may be newer than its Subscription's status.
			if wanted = plans[o.Name]; o.Status.Phase == v1alpha1.InstallPlanPhaseComplete || o.Status.Phase == v1alpha1.InstallPlanPhaseFailed {
				outdated = subscribed.Difference(wanted)
			}
		case *v1alpha1.ClusterServiceVersion:
			wanted = owning[o.Name]
		case *apiextensionsv1.CustomResourceDefinition:
			wanted = crds[o.Name]
		default:
			wanted = owning.inherited(namespace, o)
		}
		if labels := labelChanges(part.GetLabels(), wanted, outdated); len(labels) > 0 {
			changes = append(changes, relabel{part, labels})
		}
	}
	return changes
}

// inherited returns the keys of those owners of o that are in the namespace.
func (c claims) inherited(namespace string, o client.Object) (keys sets.Set[string]) {
	for _, owner := range owners(o) {
		if owner.Namespace == namespace {
			keys = keys.Union(c[owner.Name])
		}
	}
	return keys
}

func labelChanges(labels map[string]string, wanted, outdated sets.Set[string]) map[string]*string {
	changes := map[string]*string{}
	for key := range wanted {
		if _, has := labels[key]; !has {
			changes[key] = new("")
		}
	}
	for key := range outdated {
		if _, has := labels[key]; has {
			changes[key] = nil
		}
	}
	return changes
}
