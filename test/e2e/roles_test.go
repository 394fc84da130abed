package e2e

import (
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// awaitGroupRoles names the ClusterRoles of a namespace's OperatorGroup, once they gather an API.
func awaitGroupRoles(n *rig.Namespace) []string {
	n.Helper()
	return awaitRolesOfGroup(n, func(role rbacv1.ClusterRole) bool { return role.AggregationRule != nil })
}

func awaitRolesOfGroup(n *rig.Namespace, ready func(rbacv1.ClusterRole) bool) (names []string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the group's admin, edit and view roles", func() error {
		var roles rbacv1.ClusterRoleList
		n.Must(n.Client.List(n.Context(), &roles, client.MatchingLabels{render.LabelOwnerKind: "OperatorGroup", render.LabelOwnerNamespace: n.Name}))
		names = nil
		for _, role := range roles.Items {
			if ready(role) {
				names = append(names, role.Name)
			}
		}
		if len(names) != 3 {
			return fmt.Errorf("only %v are ready", names)
		}
		return nil
	})
	return names
}
