package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// awaitGroupRoles names the ClusterRoles of a namespace's OperatorGroup, once they gather an API.
func awaitGroupRoles(n *rig.Namespace) (names []string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the group's admin, edit and view roles", func() error {
		var roles rbacv1.ClusterRoleList
		n.Must(n.Client.List(n.Context(), &roles, client.MatchingLabels{render.LabelOwnerKind: "OperatorGroup", render.LabelOwnerNamespace: n.Name}))
		names = nil
		for _, role := range roles.Items {
			if role.AggregationRule != nil {
				names = append(names, role.Name)
			}
		}
		if len(names) != 3 {
			return fmt.Errorf("only %v gather an API", names)
		}
		return nil
	})
	return names
}

// target is the path of a write. That of a new ClusterRole gains its name, since nothing else tells whose it is.
func target(req *http.Request) (string, error) {
	if req.Method != http.MethodPost || !strings.HasSuffix(req.URL.Path, "/clusterroles") {
		return req.URL.Path, nil
	}
	body, err := req.GetBody()
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return "", err
	}
	var role rbacv1.ClusterRole
	_, _, err = scheme.Codecs.UniversalDeserializer().Decode(data, nil, &role)
	return req.URL.Path + "/" + role.Name, err
}
