package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// patchOwnCondition sends a merge patch as the operator's account, once that may.
func patchOwnCondition(n *rig.Namespace, o fixture.Operator, patch string) {
	n.Helper()
	as := rest.CopyConfig(config)
	as.Impersonate.UserName = "system:serviceaccount:" + n.Name + ":" + o.Package
	c, err := rig.NewClient(as)
	n.Must(err)
	target := &metav1.PartialObjectMetadata{ObjectMeta: n.Meta(o.Name())}
	target.SetGroupVersionKind(operatorsv2.GroupVersion.WithKind("OperatorCondition"))
	sandboxtest.Eventually(n.TB, "the operator to write its condition", func() error {
		return c.Patch(n.Context(), target, client.RawPatch(types.MergePatchType, []byte(patch)))
	})
}

func upgradeablePatch(status metav1.ConditionStatus, at string) string {
	return fmt.Sprintf(`{"spec":{"conditions":[{"type":"Upgradeable","status":%q,"reason":"Migrating","message":"half done","lastTransitionTime":%q}]}}`, status, at)
}

// sayUpgradeable returns once the status has followed.
func sayUpgradeable(n *rig.Namespace, o fixture.Operator, status metav1.ConditionStatus) {
	n.Helper()
	patchOwnCondition(n, o, upgradeablePatch(status, "2026-01-02T03:04:05Z"))
	rig.Await(n, o.Name(), func(c *operatorsv2.OperatorCondition) bool {
		mirrored := meta.FindStatusCondition(c.Status.Conditions, operatorsv2.Upgradeable)
		return mirrored != nil && mirrored.Status == status && mirrored.ObservedGeneration == c.Generation
	})
}

func overrideUpgradeable(n *rig.Namespace, o fixture.Operator, status metav1.ConditionStatus) {
	n.Helper()
	rig.Edit(n, o.Name(), func(c *operatorsv2.OperatorCondition) {
		c.Spec.Overrides = []metav1.Condition{{Type: operatorsv2.Upgradeable, Status: status, Reason: "Decided", Message: "by an administrator"}}
	})
}

func awaitNotUpgradeable(n *rig.Namespace, successor fixture.Operator, cause string) {
	n.Helper()
	rig.Await(n, successor.Name(), func(c *csv) bool {
		return c.Status.Phase == v1alpha1.CSVPhasePending && c.Status.Reason == v1alpha1.CSVReasonOperatorConditionNotUpgradeable &&
			strings.Contains(c.Status.Message, cause)
	})
}

func Test171_UpgradeableHoldsTheSuccessor(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "gated", "1.0.0", "2.0.0")
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	spec := rig.Await[operatorsv2.OperatorCondition](n, v[0].Name(), nil).Spec
	rig.Want(n, "the spec", spec, operatorsv2.OperatorConditionSpec{Deployments: []string{v[0].Package}, ServiceAccounts: []string{v[0].Package}})

	sayUpgradeable(n, v[0], metav1.ConditionFalse)
	n.ByHand(v[1])
	awaitNotUpgradeable(n, v[1], "half done")

	patchOwnCondition(n, v[0], upgradeablePatch(metav1.ConditionTrue, "2026-01-02T03:04:05Z"))
	n.AwaitSucceeded(v[1].Name())
	rig.AwaitGone[operatorsv2.OperatorCondition](n, v[0].Name())
	rig.AwaitGone[rbacv1.Role](n, v[0].Name())
	rig.AwaitGone[rbacv1.RoleBinding](n, v[0].Name())
}

func Test172_OverrideDecides(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "overridden", "1.0.0", "2.0.0")
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	sayUpgradeable(n, v[0], metav1.ConditionTrue)
	overrideUpgradeable(n, v[0], metav1.ConditionFalse)
	sayUpgradeable(n, v[0], metav1.ConditionTrue) // The manager has then seen the override.
	n.ByHand(v[1])
	awaitNotUpgradeable(n, v[1], "by an administrator")

	sayUpgradeable(n, v[0], metav1.ConditionFalse)
	overrideUpgradeable(n, v[0], metav1.ConditionTrue)
	n.AwaitSucceeded(v[1].Name())
	rig.Want(n, "the successor's overrides", len(rig.Await[operatorsv2.OperatorCondition](n, v[1].Name(), nil).Spec.Overrides), 0)
}

func TestOperatorConditionGrantsOnlyItself(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "modest")
	n.ByHand(o)
	patchOwnCondition(n, o, `{"metadata":{"ownerReferences":null},"spec":{"serviceAccounts":["friend"],"deployments":["other"]}}`)
	rig.Await(n, o.Name(), func(c *operatorsv2.OperatorCondition) bool {
		return slices.Equal(c.Spec.ServiceAccounts, []string{o.Package}) && slices.Equal(c.Spec.Deployments, []string{o.Package}) && len(c.OwnerReferences) == 1
	})
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: n.Name, Name: o.Package}}
	binding := rig.Get[rbacv1.RoleBinding](n, o.Name())
	rig.Want(n, "subjects", binding.Subjects, subjects)
	rig.Want(n, "rules", rig.Get[rbacv1.Role](n, o.Name()).Rules, []rbacv1.PolicyRule{{
		APIGroups: []string{"operators.coreos.com"}, Resources: []string{"operatorconditions"}, ResourceNames: []string{o.Name()}, Verbs: []string{"get", "update", "patch"},
	}})

	old := rig.Get[operatorsv2.OperatorCondition](n, o.Name())
	n.Delete(old)
	renewed := rig.Await(n, o.Name(), func(c *operatorsv2.OperatorCondition) bool { return c.UID != old.UID })
	rig.Await(n, o.Name(), func(b *rbacv1.RoleBinding) bool { return metav1.IsControlledBy(b, renewed) })
}

func TestOperatorConditionLeavesANamesakeRoleAlone(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "namesake")
	role := &rbacv1.Role{ObjectMeta: n.Meta(o.Name()), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}}}
	n.Create(role)
	n.ByHand(o)
	sayUpgradeable(n, o, metav1.ConditionTrue)
	rig.Want(n, "the Role's version", rig.Get[rbacv1.Role](n, o.Name()).ResourceVersion, role.ResourceVersion)
	rig.AwaitGone[rbacv1.RoleBinding](n, o.Name())
}

func TestUnreadableOperatorConditionStopsNoOther(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	careless, other := operator(n, "careless"), operator(n, "other")
	n.ByHand(careless)
	n.ByHand(other)
	// The CRD admits these small letters, and Go does not.
	patchOwnCondition(n, careless, upgradeablePatch(metav1.ConditionFalse, "2026-01-02t03:04:05z"))
	sayUpgradeable(n, other, metav1.ConditionFalse)
	sayUpgradeable(n, careless, metav1.ConditionTrue)
}
