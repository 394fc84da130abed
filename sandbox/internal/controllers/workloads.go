package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/endpoint"
	"k8s.io/kubernetes/pkg/controller/endpointslice"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/statefulset"

	"github.com/davit/davit/sandbox/internal/node"
)

func deployments(ctx context.Context, s *shared) (loop, error) {
	apps := s.typed.Apps().V1()
	c, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), s.typed.Core().V1().Pods(), s.client)
	return withWorkers(c), err
}

func replicaSets(ctx context.Context, s *shared) (loop, error) {
	return withWorkers(replicaset.NewReplicaSetController(ctx, s.typed.Apps().V1().ReplicaSets(), s.typed.Core().V1().Pods(),
		s.client, replicaset.BurstReplicas)), nil
}

func statefulSets(ctx context.Context, s *shared) (loop, error) {
	apps, core := s.typed.Apps().V1(), s.typed.Core().V1()
	return withWorkers(statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(),
		apps.ControllerRevisions(), s.client)), nil
}

func daemonSets(ctx context.Context, s *shared) (loop, error) {
	apps, core := s.typed.Apps().V1(), s.typed.Core().V1()
	c, err := daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(),
		s.client, flowcontrol.NewBackOff(time.Second, 15*time.Minute))
	return withWorkers(c), err
}

func jobs(ctx context.Context, s *shared) (loop, error) {
	// The last two informers serve a feature that is off by default.
	c, err := job.NewController(ctx, s.client, s.typed.Core().V1().Pods(), s.typed.Batch().V1().Jobs(), nil, nil)
	return withWorkers(c), err
}

func endpoints(ctx context.Context, s *shared) (loop, error) {
	core := s.typed.Core().V1()
	return withWorkers(endpoint.NewEndpointController(ctx, core.Pods(), core.Services(), core.Endpoints(), s.client, 0)), nil
}

func endpointSlices(ctx context.Context, s *shared) (loop, error) {
	const endpointsPerSlice = 100
	core := s.typed.Core().V1()
	return withWorkers(endpointslice.NewController(ctx, core.Pods(), core.Services(), core.Nodes(),
		s.typed.Discovery().V1().EndpointSlices(), endpointsPerSlice, s.client, 0)), nil
}

func simulatedNode(ctx context.Context, s *shared) (loop, error) {
	pods, err := node.Register(ctx, s.client, s.typed.Core().V1().Pods().Informer())
	return pods.Run, err
}
