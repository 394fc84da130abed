package tenancy

import (
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// annotationMustBeScoped exists only in the manager's cache, where every
// controller gets its groups, so that none can overlook the requirement.
const annotationMustBeScoped = davit.Prefix + "must-be-scoped"

// ScopePolicy says where an OperatorGroup must name a service account.
type ScopePolicy struct {
	Required bool
	Except   []string
}

// Mark has Of apply the policy to a group, whatever its own annotations say.
func (p ScopePolicy) Mark(group *operatorsv1.OperatorGroup) {
	delete(group.Annotations, annotationMustBeScoped)
	if p.Required && !slices.Contains(p.Except, group.Namespace) {
		metav1.SetMetaDataAnnotation(&group.ObjectMeta, annotationMustBeScoped, "true")
	}
}

func lacksScope(object *operatorsv1.OperatorGroup, group Group) *finding.Finding {
	if group.Account != "" || !metav1.HasAnnotation(object.ObjectMeta, annotationMustBeScoped) {
		return nil
	}
	return finding.New(finding.ScopedGroupRequired, group.Ref(), "names no service account, which this cluster requires").
		WithRemedy("set spec.serviceAccountName, or ask the administrator to add %s to the manager's --unscoped-namespaces", group.Namespace)
}
