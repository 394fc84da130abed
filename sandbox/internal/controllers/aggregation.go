package controllers

import (
	"context"
	"time"

	rbacinformers "k8s.io/client-go/informers/rbac/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
)

// pausePerRole follows each round of aggregation, for each ClusterRole that there
// is. Kubernetes starts a round for every change of one, an install makes dozens
// of those, and a round costs the square of the number of rules.
const pausePerRole = 2 * time.Millisecond

func roleAggregation(ctx context.Context, s *shared) (loop, error) {
	roles := pacedRoles{s.typed.Rbac().V1().ClusterRoles(), ctx.Done()}
	return withWorkers(clusterroleaggregation.NewClusterRoleAggregation(roles, s.client.RbacV1())), nil
}

type pacedRoles struct {
	rbacinformers.ClusterRoleInformer

	done <-chan struct{}
}

func (r pacedRoles) Informer() cache.SharedIndexInformer {
	return pacedInformer{r.ClusterRoleInformer.Informer(), r.done}
}

// pacedInformer is for a handler that does not look at what has changed.
type pacedInformer struct {
	cache.SharedIndexInformer

	done <-chan struct{}
}

func (i pacedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	changed := make(chan any, 1)
	note := func(obj any) {
		select {
		case changed <- obj:
		default:
		}
	}
	go func() {
		for {
			select {
			case obj := <-changed:
				handler.OnAdd(obj, false)
				time.Sleep(time.Duration(len(i.GetStore().ListKeys())) * pausePerRole)
			case <-i.done:
				return
			}
		}
	}()
	return i.SharedIndexInformer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, obj any) { note(obj) }, DeleteFunc: note})
}
