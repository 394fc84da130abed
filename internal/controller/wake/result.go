package wake

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// afterConflict is a backstop: the change that caused a conflict is as a rule
// on its way through a watch.
const afterConflict = 200 * time.Millisecond

// Result ends a reconcile that wants to look again after a time, or never if
// that is zero. Losing a race with another writer is not worth a log line.
func Result(after time.Duration, err error) (reconcile.Result, error) {
	switch {
	case err == nil:
		return reconcile.Result{RequeueAfter: after}, nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return reconcile.Result{RequeueAfter: afterConflict}, nil
	}
	return reconcile.Result{}, err
}

// Sooner returns the shorter of two delays, where zero means never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
