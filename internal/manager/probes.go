package manager

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/davit/davit/internal/apiserver"
)

// probeTimeout bounds each check.
const probeTimeout = 2 * time.Second

// longestReconcile is the gauge in which each work queue has the age of its oldest running item.
const longestReconcile = runtimemetrics.WorkQueueSubsystem + "_" + runtimemetrics.LongestRunningProcessorKey

// workersMove fails if a reconcile has outlasted limit. That is well past the
// end of its context, so it hangs, and only a restart frees what it holds.
func workersMove(queues prometheus.Gatherer, limit time.Duration) healthz.Checker {
	return func(*http.Request) error {
		families, _ := queues.Gather() // It returns what it could gather, and a failed metric is no cause for a restart.
		for _, family := range families {
			if family.GetName() != longestReconcile {
				continue
			}
			for _, queue := range family.GetMetric() {
				if seconds := queue.GetGauge().GetValue(); seconds > limit.Seconds() {
					return fmt.Errorf("a reconcile has run for %.0f seconds in %v", seconds, queue.GetLabel())
				}
			}
		}
		return nil
	}
}

// cacheFilled fails until every watched kind has been listed.
func cacheFilled(informers cache.Informers) healthz.Checker {
	return func(req *http.Request) error {
		ctx, cancel := context.WithTimeout(req.Context(), probeTimeout)
		defer cancel()
		if !informers.WaitForCacheSync(ctx) {
			return errors.New("the cluster's objects have not all been read yet")
		}
		return nil
	}
}

// clusterAnswers fails while the API server is away or refuses the manager.
func clusterAnswers(direct client.Reader, namespace string) healthz.Checker {
	return func(req *http.Request) error {
		ctx, cancel := context.WithTimeout(req.Context(), probeTimeout)
		defer cancel()
		return direct.Get(ctx, client.ObjectKey{Name: namespace}, &corev1.Namespace{})
	}
}

// certified keeps requests from a replica that could not answer them.
func certified(api *apiserver.State) healthz.Checker {
	return func(*http.Request) error {
		_, err := api.GetCertificate(nil)
		return err
	}
}
