// Package operatorgroup is the one writer of OperatorGroup status.
package operatorgroup

import (
	"context"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

// conditionUnusable says why no operator can be installed under a group.
const conditionUnusable = "Unusable"

// Controller takes requests whose Name is a namespace.
type Controller struct {
	Cached client.Client
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("operatorgroup").WithOptions(wake.Backoff()).
		Watches(&operatorsv1.OperatorGroup{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: o.GetNamespace()}}}
		})).
		Complete(c)
}

// Reconcile writes the status of a namespace's groups.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var groups operatorsv1.OperatorGroupList
	if err := c.Cached.List(ctx, &groups, client.InNamespace(req.Name)); err != nil {
		return reconcile.Result{}, err
	}
	_, problem := tenancy.Of(req.Name, groups.Items)
	for i := range groups.Items {
		group := &groups.Items[i]
		next := status(group, problem)
		if next.LastUpdated != nil && equality.Semantic.DeepEqual(next, group.Status) {
			continue
		}
		group.Status, group.Status.LastUpdated = next, new(metav1.Now())
		if err := c.Cached.Status().Update(ctx, group); client.IgnoreNotFound(err) != nil {
			return wake.Result(0, err)
		}
	}
	return reconcile.Result{}, nil
}

func status(group *operatorsv1.OperatorGroup, problem *finding.Finding) operatorsv1.OperatorGroupStatus {
	next := *group.Status.DeepCopy()
	next.Namespaces = tenancy.Targets(group)
	set := func(conditionType string, holds bool, reason string) {
		if !holds {
			meta.RemoveStatusCondition(&next.Conditions, conditionType)
			return
		}
		meta.SetStatusCondition(&next.Conditions, metav1.Condition{
			Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: finding.StatusText(problem.Error()),
		})
	}
	var code finding.Code
	if problem != nil {
		code = problem.Code
	}
	set(operatorsv1.MutlipleOperatorGroupCondition, code == finding.TooManyOperatorGroups, operatorsv1.MultipleOperatorGroupsReason)
	set(conditionUnusable, code != "" && code != finding.TooManyOperatorGroups, string(code))
	return next
}
