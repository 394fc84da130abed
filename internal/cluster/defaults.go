package cluster

import (
	"context"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OLMConfigName is the name of the only OLMConfig that counts.
const OLMConfigName = "cluster"

// createDefaults creates the missing ones among the objects that OLM ships and its users count on.
func createDefaults(ctx context.Context, c client.Client) error {
	read := []string{"get", "list", "watch"}
	for _, object := range []client.Object{
		&operatorsv1.OLMConfig{ObjectMeta: metav1.ObjectMeta{Name: OLMConfigName}},
		aggregated("aggregate-olm-edit", []string{"admin", "edit"},
			rbacv1.PolicyRule{APIGroups: []string{OLMGroup}, Resources: []string{"subscriptions"}, Verbs: []string{"create", "update", "patch", "delete"}},
			rbacv1.PolicyRule{APIGroups: []string{OLMGroup}, Resources: []string{"clusterserviceversions", "catalogsources", "installplans"}, Verbs: []string{"delete"}},
		),
		aggregated("aggregate-olm-view", []string{"admin", "edit", "view"},
			rbacv1.PolicyRule{APIGroups: []string{OLMGroup}, Resources: []string{"clusterserviceversions", "catalogsources", "installplans", "subscriptions", "operatorgroups"}, Verbs: read},
			rbacv1.PolicyRule{APIGroups: []string{"packages." + OLMGroup}, Resources: []string{"packagemanifests", "packagemanifests/icon"}, Verbs: read},
		),
	} {
		gvk, err := c.GroupVersionKindFor(object)
		if err != nil {
			return err
		}
		if err := createMissing(ctx, c, gvk, object.GetName(), func() client.Object { return object }); err != nil {
			return err
		}
	}
	return nil
}

// aggregated returns a role that joins Kubernetes' own roles of those levels.
func aggregated(name string, levels []string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
	for _, level := range levels {
		metav1.SetMetaDataLabel(&role.ObjectMeta, rbacv1.GroupName+"/aggregate-to-"+level, "true")
	}
	return role
}
