package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
	"k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"

	"github.com/davit/davit/sandbox/internal/queue"
)

// namespaces runs Kubernetes' namespace deleter from a queue of our own.
// Kubernetes' queue first waits five seconds, for API servers and etcd members
// that lag, and then half a pod's grace period. A sandbox needs neither.
func namespaces(ctx context.Context, s *shared) (loop, error) {
	core := s.client.CoreV1()
	deleter := deletion.NewNamespacedResourcesDeleter(ctx, core.Namespaces(), s.metadata, core,
		s.client.Discovery().ServerPreferredNamespacedResources, corev1.FinalizerKubernetes)
	q, err := queue.New(s.typed.Core().V1().Namespaces().Informer(), func(ctx context.Context, ns *corev1.Namespace) error {
		if ns.DeletionTimestamp == nil {
			return nil
		}
		return deleter.Delete(ctx, ns.Name)
	})
	return q.Run, err
}

func garbageCollector(ctx context.Context, s *shared) (loop, error) {
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(s.client.Discovery()))
	c, err := garbagecollector.NewGarbageCollector(ctx, s.client, s.metadata, mapper,
		garbagecollector.DefaultIgnoredResources(), s.anyKind, s.started)
	return func(ctx context.Context) {
		go c.Sync(ctx, s.kinds, kindsPeriod)
		c.Run(ctx, workers, 30*time.Second)
	}, err
}

func quotas(ctx context.Context, s *shared) (loop, error) {
	config, err := quotainstall.NewQuotaConfigurationForControllers(generic.ListerFuncForResourceFunc(s.typed.ForResource), s.typed)
	if err != nil {
		return nil, err
	}
	c, err := resourcequota.NewController(ctx, &resourcequota.ControllerOptions{
		QuotaClient:               s.client.CoreV1(),
		ResourceQuotaInformer:     s.typed.Core().V1().ResourceQuotas(),
		ResyncPeriod:              controller.StaticResyncPeriodFunc(quotaResync),
		InformerFactory:           s.anyKind,
		ReplenishmentResyncPeriod: controller.NoResyncPeriodFunc,
		DiscoveryFunc:             s.kinds.ServerPreferredNamespacedResources,
		IgnoredResourcesFunc:      config.IgnoredResources,
		InformersStarted:          s.started,
		Registry:                  generic.NewRegistry(config.Evaluators()),
		UpdateFilter:              quotainstall.DefaultUpdateFilter(),
	})
	return func(ctx context.Context) {
		go c.Sync(ctx, s.kinds.ServerPreferredNamespacedResources, kindsPeriod)
		c.Run(ctx, workers)
	}, err
}

// quotaResync is short because nothing else counts a quota again that was
// created just before the controller learned of its kind.
const quotaResync = 5 * time.Second
