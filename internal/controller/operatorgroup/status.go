package operatorgroup

import (
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

// conditionUnusable says why no operator can be installed under a group.
const conditionUnusable = "Unusable"

// status is pure. account is the UID of the group's account, if that exists.
func status(old operatorsv1.OperatorGroupStatus, group tenancy.Group, problem *finding.Finding, account types.UID) operatorsv1.OperatorGroupStatus {
	next := *old.DeepCopy()
	if !group.Settled {
		next.Namespaces = group.Targets
	}
	next.ServiceAccountRef = nil
	if account != "" {
		next.ServiceAccountRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "ServiceAccount", Namespace: group.Namespace, Name: group.Account, UID: account}
	}
	set := func(conditionType string, holds bool, reason, message string) {
		if !holds {
			meta.RemoveStatusCondition(&next.Conditions, conditionType)
			return
		}
		meta.SetStatusCondition(&next.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: finding.StatusText(message)})
	}
	var (
		code    finding.Code
		message string
	)
	if problem != nil {
		code, message = problem.Code, problem.Error()
	}
	set(operatorsv1.MutlipleOperatorGroupCondition, code == finding.TooManyOperatorGroups, operatorsv1.MultipleOperatorGroupsReason, message)
	set(conditionUnusable, code != "" && code != finding.TooManyOperatorGroups, string(code), message)
	set(operatorsv1.OperatorGroupServiceAccountCondition, group.Account != "" && account == "", operatorsv1.OperatorGroupServiceAccountReason,
		finding.Ref("ServiceAccount", group.Namespace, group.Account)+" does not exist")
	return next
}
