// Package controllers runs the part of kube-controller-manager that operators
// depend on, and the simulated node.
//
// It builds each controller itself, because kube-controller-manager's own
// command links all of them and fixes their delays.
package controllers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/davit/davit/sandbox/internal/standin"
)

// workers is the number of objects that each controller handles at a time.
const workers = 5

// Options is what the controllers need from the control plane.
type Options struct {
	Config *rest.Config
	RootCA []byte
	Tokens serviceaccount.TokenGenerator
	// StandIn shares the controllers' informers, so it knows of a Ready pod before any status tells of it.
	StandIn *standin.StandIn
}

// shared is what the controllers have in common.
type shared struct {
	Options

	client   kubernetes.Interface
	metadata metadata.Interface
	typed    informers.SharedInformerFactory
	// anyKind gives a typed informer where there is one, and otherwise one of metadata.
	anyKind informerfactory.InformerFactory
	started chan struct{} // closed once the informers run
	kinds   *servedKinds
}

// A builder registers a controller with the informers, and returns its loop.
type builder func(context.Context, *shared) (loop, error)

type loop func(context.Context)

var builders = []builder{
	namespaces, garbageCollector, quotas,
	serviceAccounts, tokenSecrets, rootCAPublisher, roleAggregation,
	deployments, replicaSets, statefulSets, daemonSets, jobs,
	endpoints, endpointSlices,
	simulatedNode,
}

// Start runs the controllers until ctx ends. It returns once a pod could be
// created in the default namespace.
func Start(ctx context.Context, opts Options) error {
	s, err := newShared(opts)
	if err != nil {
		return err
	}
	loops := make([]loop, len(builders))
	for i, build := range builders {
		if loops[i], err = build(ctx, s); err != nil {
			return err
		}
	}
	s.anyKind.Start(ctx.Done())
	close(s.started)
	s.typed.WaitForCacheSync(ctx.Done())
	for _, run := range loops {
		go run(ctx)
	}
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return s.settled(), nil
	})
}

func newShared(opts Options) (*shared, error) {
	config := rest.CopyConfig(opts.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.UserAgent = "kube-controller-manager" // It becomes the name of the field manager.
	s := &shared{Options: opts, started: make(chan struct{})}
	var err error
	if s.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if s.metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	s.typed = informers.NewSharedInformerFactoryWithOptions(s.client, 0, informers.WithTransform(dropManagedFields))
	s.anyKind = informerfactory.NewInformerFactory(s.typed,
		metadatainformer.NewSharedInformerFactoryWithOptions(s.metadata, 0, metadatainformer.WithTransform(dropManagedFields)))
	untyped, err := dynamic.NewForConfig(opts.Config)
	if err != nil {
		return nil, err
	}
	if err := opts.StandIn.Watch(s.typed.Core().V1(), untyped); err != nil {
		return nil, err
	}
	s.kinds, err = watchServedKinds(s.client.Discovery(), s.anyKind)
	return s, err
}

// settled reports whether the objects exist that clients take for granted.
func (s *shared) settled() bool {
	core := s.typed.Core().V1()
	_, accountErr := core.ServiceAccounts().Lister().ServiceAccounts(metav1.NamespaceDefault).Get("default")
	// An aggregated API server learns from this whom to trust.
	_, trustErr := core.ConfigMaps().Lister().ConfigMaps(metav1.NamespaceSystem).Get("extension-apiserver-authentication")
	admin, roleErr := s.typed.Rbac().V1().ClusterRoles().Lister().Get("admin")
	return accountErr == nil && trustErr == nil && roleErr == nil && len(admin.Rules) > 0
}

func dropManagedFields(obj any) (any, error) {
	if accessor, err := meta.Accessor(obj); err == nil {
		accessor.SetManagedFields(nil)
	}
	return obj, nil
}

func withWorkers(c interface{ Run(context.Context, int) }) loop {
	return func(ctx context.Context) { c.Run(ctx, workers) }
}
