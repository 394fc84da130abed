// Package journal logs what becomes of Subscriptions and CSVs. It follows their
// status, so a line is written once for each change, and only once that is stored.
package journal

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
)

// Setup starts the log. At first it tells of what is blocked, held or failed.
func Setup(ctx context.Context, informers cache.Informers, log logr.Logger) error {
	return errors.Join(
		follow(ctx, informers, log, &v1alpha1.Subscription{}, subscriptionChanged),
		follow(ctx, informers, log, &v1alpha1.ClusterServiceVersion{}, csvChanged),
	)
}

// follow calls changed for each object, with blank as the past of one that is first seen.
func follow[T client.Object](ctx context.Context, informers cache.Informers, log logr.Logger, blank T, changed func(log logr.Logger, before, after T)) error {
	informer, err := informers.GetInformer(ctx, blank)
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(log, blank, object.(T)) },
		UpdateFunc: func(before, after any) { changed(log, before.(T), after.(T)) },
	})
	return err
}

func subscriptionChanged(log logr.Logger, before, after *v1alpha1.Subscription) {
	log = log.WithValues("namespace", after.Namespace, "subscription", after.Name)
	turned := func(t v1alpha1.SubscriptionConditionType) (v1alpha1.SubscriptionCondition, bool) {
		was, is := before.Status.GetCondition(t), after.Status.GetCondition(t)
		return is, is.Status == corev1.ConditionTrue && (was.Status != is.Status || was.Reason != is.Reason || was.Message != is.Message)
	}
	blocked, anew := turned(davit.ConditionBlocked)
	if anew {
		log.Info("The Subscription is blocked", "code", blocked.Reason, "cause", blocked.Message)
	} else if blocked.Status != corev1.ConditionTrue && before.Status.GetCondition(davit.ConditionBlocked).Status == corev1.ConditionTrue {
		log.Info("The Subscription is no longer blocked")
	}
	if held, anew := turned(davit.ConditionUpgradeHeld); anew {
		log.Info("An upgrade is held", "reason", held.Reason, "cause", held.Message)
	}
	if _, anew := turned(davit.ConditionReady); anew && before.UID != "" {
		log.Info("The operator is running", "csv", after.Status.InstalledCSV)
	}
}

func csvChanged(log logr.Logger, before, after *v1alpha1.ClusterServiceVersion) {
	was, is := &before.Status, &after.Status
	if after.IsCopied() || was.Phase == is.Phase && was.Reason == is.Reason || before.UID == "" && is.Phase == v1alpha1.CSVPhaseSucceeded {
		return
	}
	log.Info("The CSV has a new status", "namespace", after.Namespace, "csv", after.Name, "phase", is.Phase, "reason", is.Reason, "message", is.Message)
}
