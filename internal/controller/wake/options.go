package wake

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Backoff retries a failing request quickly at first, since a plan gets further
// with each try, and then every four seconds, so that work resumes soon after an
// outage. The default would wait up to a quarter of an hour.
func Backoff() controller.Options {
	const quickTries = 20
	return controller.Options{RateLimiter: workqueue.NewTypedItemFastSlowRateLimiter[reconcile.Request](100*time.Millisecond, 4*time.Second, quickTries)}
}
