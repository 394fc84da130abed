package render

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/rbac"
)

// What OLM wrote for a CSV stays as it is, and keeps its name, until the CSV asks for something else.

const (
	// ownHash starts davit's values of LabelDeploymentHash and LabelWebhookHash. OLM's have no dot.
	ownHash = "davit."
	// LabelInherited ties OLM's hash, which stays for OLM to find again, to
	// davit's at the time. An annotation would raise a Deployment's generation.
	LabelInherited = davit.Prefix + "inherited.v1"
)

// Current reports whether live was written from desired, or inherited as that.
// key is the label that has their hashes.
func Current(live, desired metav1.Object, key string) bool {
	return live.GetLabels()[key] == desired.GetLabels()[key] || live.GetLabels()[LabelInherited] == inheritance(live, desired, key)
}

// Inherited reports whether an object is still as OLM wrote it.
func Inherited(live metav1.Object) bool { return live.GetLabels()[LabelInherited] != "" }

func inheritance(live, desired metav1.Object, key string) string {
	return olmMark(live, key) + strings.TrimPrefix(desired.GetLabels()[key], ownHash)
}

func olmMark(live metav1.Object, key string) string { return hash(live.GetLabels()[key])[:10] + "." }

// unclaimed reports whether OLM wrote live for the CSV of desired, and davit has not seen it since.
func unclaimed(live, desired metav1.Object, key string) bool {
	labels := live.GetLabels()
	return labels[key] != "" && !strings.HasPrefix(labels[key], ownHash) && labels[LabelOwner] == desired.GetLabels()[LabelOwner] &&
		!strings.HasPrefix(labels[LabelInherited], olmMark(live, key))
}

// settleHash corrects the labels of next, which are those of live and desired
// merged, and reports whether the content of live stays.
func settleHash(next, live, desired metav1.Object, key string) (stays bool) {
	labels := next.GetLabels()
	if labels[key] == live.GetLabels()[key] || !unclaimed(live, desired, key) && !Current(live, desired, key) {
		delete(labels, LabelInherited)
		return labels[key] == live.GetLabels()[key]
	}
	labels[key], labels[LabelInherited] = live.GetLabels()[key], inheritance(live, desired, key)
	return true
}

// inheritable reports whether the pods of OLM's Deployment may run on. They may
// not with a certificate that nobody trusts, or for other namespaces than the group's.
func inheritable(live, desired *appsv1.Deployment) bool {
	have, want := live.Spec.Template.Annotations, desired.Spec.Template.Annotations
	targets := func(annotations map[string]string) []string {
		return slices.Sorted(strings.SplitSeq(annotations[operatorsv1.OperatorGroupTargetsAnnotationKey], ","))
	}
	return unclaimed(live, desired, LabelDeploymentHash) && slices.Equal(targets(have), targets(want)) &&
		(want[AnnotationCAHash] == "" || have[AnnotationCAHash] == want[AnnotationCAHash])
}

// InheritNames gives the webhook configurations, roles and bindings among
// desired the names of their equivalents among live, which are labelled for the
// same CSV. It returns the live objects whose names were taken.
func InheritNames(desired, live []Resource) (taken []Resource) {
	have, want := byName(live), byName(desired)
	free := slices.DeleteFunc(slices.Clone(live), func(o Resource) bool { return want[nameOf(o)] != nil })
	slices.SortFunc(free, func(a, b Resource) int { return cmp.Compare(a.GetName(), b.GetName()) })
	for _, d := range desired {
		if _, generated := LabelledOwner(d); !generated || have[nameOf(d)] != nil {
			continue
		}
		i := slices.IndexFunc(free, func(o Resource) bool {
			return reflect.TypeOf(o) == reflect.TypeOf(d) && o.GetNamespace() == d.GetNamespace() && (sameWebhook(o, d) || sameGrant(o, have, d, want))
		})
		if i < 0 {
			continue
		}
		if role := want.roleOf(d); role != nil {
			role.SetName(free[i].GetName())
			taken = append(taken, have.roleOf(free[i]))
			roleRef(d).Name = free[i].GetName()
		}
		d.SetName(free[i].GetName())
		taken = append(taken, free[i])
		free = slices.Delete(free, i, i+1)
	}
	return taken
}

type typedName struct {
	kind            reflect.Type
	namespace, name string
}

func nameOf(o Resource) typedName { return typedName{reflect.TypeOf(o), o.GetNamespace(), o.GetName()} }

type named map[typedName]Resource

func byName(objects []Resource) named {
	out := named{}
	for _, o := range objects {
		out[nameOf(o)] = o
	}
	return out
}

// roleOf returns the role of a binding that is named after it, or nil.
func (n named) roleOf(binding Resource) Resource {
	ref := roleRef(binding)
	switch {
	case ref == nil || ref.Name != binding.GetName():
		return nil
	case ref.Kind == "Role":
		return n[typedName{reflect.TypeFor[*rbacv1.Role](), binding.GetNamespace(), ref.Name}]
	}
	return n[typedName{reflect.TypeFor[*rbacv1.ClusterRole](), binding.GetNamespace(), ref.Name}]
}

func sameWebhook(live, desired Resource) bool {
	switch desired.(type) {
	case *admissionv1.ValidatingWebhookConfiguration, *admissionv1.MutatingWebhookConfiguration:
		return live.GetLabels()[LabelWebhookName] == desired.GetLabels()[LabelWebhookName]
	}
	return false
}

// sameGrant compares two bindings by what they give to whom. Since that is
// equal, whoever forges the labels of one gains nothing.
func sameGrant(live Resource, have named, desired Resource, want named) bool {
	liveRole, desiredRole := have.roleOf(live), want.roleOf(desired)
	if liveRole == nil || desiredRole == nil || !slices.Equal(subjects(live), subjects(desired)) {
		return false
	}
	// OLM marks no promoted twin, but names it after the Role in the operator's namespace.
	home := subjects(desired)[0].Namespace
	promoted := live.GetLabels()[LabelPromoted] != "" ||
		live.GetNamespace() != home && have[typedName{reflect.TypeFor[*rbacv1.Role](), home, live.GetName()}] != nil
	return rbac.Covers(rules(liveRole), rules(desiredRole)...) && rbac.Covers(rules(desiredRole), rules(liveRole)...) &&
		promoted == (desired.GetLabels()[LabelPromoted] != "")
}

func roleRef(binding Resource) *rbacv1.RoleRef {
	switch b := binding.(type) {
	case *rbacv1.RoleBinding:
		return &b.RoleRef
	case *rbacv1.ClusterRoleBinding:
		return &b.RoleRef
	}
	return nil
}

func subjects(binding Resource) []rbacv1.Subject {
	if b, is := binding.(*rbacv1.RoleBinding); is {
		return b.Subjects
	}
	return binding.(*rbacv1.ClusterRoleBinding).Subjects
}

func rules(role Resource) []rbacv1.PolicyRule {
	if r, is := role.(*rbacv1.Role); is {
		return r.Rules
	}
	return role.(*rbacv1.ClusterRole).Rules
}
