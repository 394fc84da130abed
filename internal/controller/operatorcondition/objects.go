package operatorcondition

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/render"
)

var (
	csvKind       = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)
	conditionKind = operatorsv2.GroupVersion.WithKind("OperatorCondition")
)

// describe sets the parts of condition that follow its CSV.
func describe(condition *operatorsv2.OperatorCondition, csv *v1alpha1.ClusterServiceVersion) {
	control(condition, csv, csvKind)
	for key, value := range render.ComponentLabels(csv) {
		metav1.SetMetaDataLabel(&condition.ObjectMeta, key, value)
	}
	condition.Spec.ServiceAccounts, condition.Spec.Deployments = accounts(csv), nil
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		condition.Spec.Deployments = append(condition.Spec.Deployments, d.Name)
	}
}

// accounts returns those that csv gives permissions to or runs its pods as.
func accounts(csv *v1alpha1.ClusterServiceVersion) []string {
	strategy, named := &csv.Spec.InstallStrategy.StrategySpec, sets.New[string]()
	for _, p := range slices.Concat(strategy.Permissions, strategy.ClusterPermissions) {
		named.Insert(p.ServiceAccountName)
	}
	for _, d := range strategy.DeploymentSpecs {
		named.Insert(d.Spec.Template.Spec.ServiceAccountName)
	}
	// One invalid subject would have the whole binding refused.
	names := slices.DeleteFunc(sets.List(named), func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) > 0 })
	if len(names) == 0 {
		return []string{"default"}
	}
	return names
}

// mirror returns the status conditions that follow from the spec. None is ever
// removed, and of two with the same type the first counts.
func mirror(condition *operatorsv2.OperatorCondition) []metav1.Condition {
	status := slices.Clone(condition.Status.Conditions)
	for _, said := range slices.Backward(condition.Spec.Conditions) {
		said.ObservedGeneration = condition.Generation
		// The status must read back as it was written: in whole seconds, and with a time.
		if said.LastTransitionTime = said.LastTransitionTime.Rfc3339Copy(); said.LastTransitionTime.IsZero() {
			said.LastTransitionTime = condition.CreationTimestamp
		}
		if old := meta.FindStatusCondition(status, said.Type); old != nil {
			*old = said
		} else {
			status = slices.Insert(status, len(condition.Status.Conditions), said)
		}
	}
	return status
}

// allow makes role give access to condition, and to nothing else.
func allow(role *rbacv1.Role, condition metav1.Object) {
	control(role, condition, conditionKind)
	metav1.SetMetaDataLabel(&role.ObjectMeta, render.LabelManaged, "true")
	role.Rules = []rbacv1.PolicyRule{{
		APIGroups: []string{conditionKind.Group}, Resources: []string{"operatorconditions"},
		ResourceNames: []string{condition.GetName()}, Verbs: []string{"get", "update", "patch"},
	}}
}

// bind gives the Role of the same name to the accounts of csv. The list in the
// OperatorCondition is only a report, since those accounts can edit it.
func bind(binding *rbacv1.RoleBinding, condition metav1.Object, csv *v1alpha1.ClusterServiceVersion) {
	control(binding, condition, conditionKind)
	metav1.SetMetaDataLabel(&binding.ObjectMeta, render.LabelManaged, "true")
	binding.RoleRef, binding.Subjects = roleRef(binding.Name), nil
	for _, name := range accounts(csv) {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: csv.Namespace, Name: name})
	}
}

func roleRef(name string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}
}

// control makes owner the only owner of object.
func control(object, owner metav1.Object, kind schema.GroupVersionKind) {
	ref := metav1.NewControllerRef(owner, kind)
	ref.BlockOwnerDeletion = new(false)
	object.SetOwnerReferences([]metav1.OwnerReference{*ref})
}

// controlledBy goes by name, and so includes what a deleted namesake left.
func controlledBy(object metav1.Object, kind schema.GroupVersionKind, name string) bool {
	ref := metav1.GetControllerOfNoCopy(object)
	return ref != nil && ref.Kind == kind.Kind && ref.Name == name
}
