package installed

import (
	"strings"

	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

// Upgradeable says why the CSV that an OperatorCondition belongs to may not be
// replaced, or returns nil. condition may be nil.
func Upgradeable(condition *operatorsv2.OperatorCondition) *finding.Finding {
	if condition == nil {
		return nil
	}
	held := func(what string, c *metav1.Condition) *finding.Finding {
		return finding.New(finding.OperatorConditionNotUpgradeable, finding.Ref("OperatorCondition", condition.Namespace, condition.Name),
			"%s Upgradeable=%s (%s)", what, c.Status, strings.TrimSuffix(c.Reason+": "+c.Message, ": "))
	}
	if override := meta.FindStatusCondition(condition.Spec.Overrides, operatorsv2.Upgradeable); override != nil {
		if override.Status == metav1.ConditionTrue {
			return nil
		}
		return held("has the override", override).WithRemedy("remove it from spec.overrides, or set it to True")
	}
	// The status only mirrors the spec, so what the operator has just written counts at once.
	said := meta.FindStatusCondition(condition.Spec.Conditions, operatorsv2.Upgradeable)
	if said == nil {
		said = meta.FindStatusCondition(condition.Status.Conditions, operatorsv2.Upgradeable)
	}
	if said == nil || said.Status != metav1.ConditionFalse {
		return nil
	}
	return held("says", said).WithRemedy("wait for the operator, or put Upgradeable=True into spec.overrides")
}
