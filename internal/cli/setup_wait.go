package cli

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

const (
	// managerPoll is how often the manager is looked at. Discovery cannot be watched.
	managerPoll = 250 * time.Millisecond
	// podPatience is how long a pod may fail before setup gives up on it.
	podPatience = time.Minute
	// apiPatience covers an election, and the cluster's own check every 30 seconds.
	apiPatience = 75 * time.Second
)

func (a *app) managerDeployments() kube.Resource[appsv1.Deployment] {
	return kube.Of[appsv1.Deployment](a.client, appsv1.SchemeGroupVersion.WithKind("Deployment"), "deployments")
}

func (a *app) managerPods() kube.Resource[corev1.Pod] {
	return kube.Of[corev1.Pod](a.client, corev1.SchemeGroupVersion.WithKind("Pod"), "pods")
}

func (s *setup) awaitManager(ctx context.Context) error {
	if s.noWait {
		return nil
	}
	s.say("Waiting for Deployment %s/%s", s.Namespace, chart.Manager)
	return runSteps(ctx, s.awaitRollout, s.awaitAPI)
}

func (s *setup) awaitRollout(ctx context.Context) error {
	var (
		done    bool
		cause   *finding.Finding
		since   time.Time
		trouble string
	)
	err := wait.PollUntilContextCancel(ctx, managerPoll, true, func(ctx context.Context) (_ bool, err error) {
		var now *finding.Finding
		switch done, now, err = s.rollout(ctx); {
		case err != nil || done:
			return done, s.watchTrouble(err, &trouble)
		case now != nil && (cause == nil || cause.Code != now.Code):
			s.say("%s", now.Summary())
			since = time.Now()
		}
		cause = now
		return cause != nil && time.Since(since) > podPatience, nil
	})
	if done || err != nil && ctx.Err() == nil {
		return err
	}
	f := refusal("the manager's new pods do not run")
	if err != nil {
		f = refusal("%v while waiting for the manager's pods", context.Cause(ctx))
	}
	if cause != nil {
		f.Because(cause)
	}
	return f.WithRemedy("look with `kubectl -n %s describe pods -l %s`, and run `davit setup` again, with --image if that is the cause", s.Namespace, chart.ManagerPods)
}

// rollout tells whether only current pods run, or else why they do not, if that is known.
func (s *setup) rollout(ctx context.Context) (done bool, cause *finding.Finding, err error) {
	d, err := s.managerDeployments().Get(ctx, s.Namespace, chart.Manager)
	if err != nil {
		return false, nil, err
	}
	want, status := ptr.Deref(d.Spec.Replicas, 1), d.Status
	if status.ObservedGeneration >= d.Generation && status.Replicas == want && status.UpdatedReplicas == want && status.AvailableReplicas == want {
		return true, nil, nil
	}
	query := kube.Query{Namespace: s.Namespace, Labels: chart.ManagerPods}
	sets, err := kube.Of[appsv1.ReplicaSet](s.client, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), "replicasets").List(ctx, query)
	if err != nil {
		return false, nil, err
	}
	pods, err := s.managerPods().List(ctx, query)
	cause = explain.Deployment(d, collect(sets, func(set *appsv1.ReplicaSet) appsv1.ReplicaSet { return *set }), collect(pods, func(pod *corev1.Pod) corev1.Pod { return *pod }))
	if cause != nil && cause.Code != finding.ContainerCrashing {
		cause.Remedy = "" // It would speak of a Subscription.
	}
	return false, cause, err
}

// awaitAPI only warns, because installs do not depend on the API.
func (s *setup) awaitAPI(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, managerPoll, apiPatience, true, func(ctx context.Context) (bool, error) {
		_, err := s.client.Kinds(ctx, catalogs.GroupVersion)
		return err == nil, nil
	})
	if err == nil {
		s.say("davit runs. Try `davit search`.")
		return nil
	}
	f := refusal("davit runs and installs what Subscriptions ask for, but the API server has not reached its pods on port %d", s.Values.APIPort).
		WithRemedy("allow that port from the control plane, or set another apiPort; until then there are no PackageManifests, which the CLI needs")
	if ctx.Err() != nil {
		return refusal("%v", context.Cause(ctx)).Because(f)
	}
	s.report("warning: ", f)
	return nil
}
