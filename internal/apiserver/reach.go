package apiserver

import "time"

// timing is apart from Options so that only tests can change it.
type timing struct {
	// patience is how long an API may be unavailable. The cluster looks at least every 30 seconds.
	patience time.Duration
	// firstPause doubles with each failed try, up to lastPause. It outlasts the
	// minute after which the cluster tries again to delete a namespace.
	firstPause, lastPause time.Duration
}

var defaultTiming = timing{patience: 45 * time.Second, firstPause: 2 * time.Minute, lastPause: 15 * time.Minute}

// reach decides when the APIs are registered. While one is registered and
// unavailable, discovery fails and no namespace can finish being deleted.
type reach struct {
	timing
	// failingSince is zero unless the APIs are registered and unavailable.
	failingSince time.Time
	// pause is zero unless they were withdrawn, and have not been available since.
	pause   time.Duration
	retryAt time.Time
}

// withdrawn returns how much longer the APIs stay away.
func (r *reach) withdrawn(now time.Time) time.Duration { return max(r.retryAt.Sub(now), 0) }

// available notes that the cluster reaches the server.
func (r *reach) available() { *r = reach{timing: r.timing} }

// unavailable notes that it does not, and returns the patience that is left.
// With none, the APIs are withdrawn.
func (r *reach) unavailable(now time.Time) time.Duration {
	if r.failingSince.IsZero() {
		r.failingSince = now
	}
	if left := r.patience - now.Sub(r.failingSince); left > 0 {
		return left
	}
	r.pause = min(max(2*r.pause, r.firstPause), r.lastPause)
	r.failingSince, r.retryAt = time.Time{}, now.Add(r.pause)
	return 0
}
