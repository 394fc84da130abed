package cluster

import (
	"context"
	"errors"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/tenancy"
)

// The cache's indexes, which keep the cost of a look apart from the size of the cluster.
const (
	// bySubject finds ClusterRoleBindings by subjectKey.
	bySubject = "cluster.subject"
	// byGroup finds CRDs by their API group.
	byGroup = "cluster.group"
	// byHeldAPI finds OperatorGroups by the APIs that they hold.
	byHeldAPI = "cluster.heldAPI"
	// byServed finds the OperatorGroups that hold some API by their targets.
	byServed = "cluster.served"
)

// Index prepares the cache for this package.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &rbacv1.ClusterRoleBinding{}, bySubject, func(o client.Object) (keys []string) {
			for _, subject := range o.(*rbacv1.ClusterRoleBinding).Subjects {
				keys = append(keys, subjectKey(subject, ""))
			}
			return keys
		}),
		indexer.IndexField(ctx, &apiextensionsv1.CustomResourceDefinition{}, byGroup, func(o client.Object) []string {
			return []string{o.(*apiextensionsv1.CustomResourceDefinition).Spec.Group}
		}),
		indexer.IndexField(ctx, &operatorsv1.OperatorGroup{}, byHeldAPI, func(o client.Object) []string {
			return tenancy.Published(o.(*operatorsv1.OperatorGroup)).Provided
		}),
		indexer.IndexField(ctx, &operatorsv1.OperatorGroup{}, byServed, func(o client.Object) []string {
			if group := tenancy.Published(o.(*operatorsv1.OperatorGroup)); len(group.Provided) > 0 {
				return group.Targets
			}
			return nil
		}),
	)
}
