// Package pod gets catalogs and bundles by having a node pull their images. A
// pod lives only until it has been read. It is reached by port forwarding, so
// no Service is needed and no NetworkPolicy is in the way.
package pod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

const (
	namePrefix = "davit-fetch-"
	// lifetime ends a pod that a manager which was killed has left behind.
	lifetime = time.Hour
	// A pod is looked at after firstLook, and then more and more rarely, down to every lastLook.
	firstLook, lastLook = 50 * time.Millisecond, time.Second
	// slow is when a pod that shows no fault is reported as not serving yet.
	slow = time.Minute
	// patience is how long a ready pod may fail to be read.
	patience = 10 * time.Second
	// parking is how long a pod that needs time waits for the next attempt.
	parking = 3 * time.Minute
)

// Runner runs pods. It is safe for concurrent use.
type Runner struct {
	// Client must not cache pods.
	Client client.Client
	// HelperImage has davit-manager as its entrypoint. Without it, no files can be copied.
	HelperImage string
	Dial        func(ctx context.Context, namespace, pod string, port int32) (net.Conn, error)

	mu sync.Mutex
	// parked are by a hash of the pod that was asked for.
	parked map[[sha256.Size]byte]parkedPod
}

type parkedPod struct {
	pod    *corev1.Pod
	expiry *time.Timer
}

// unreadable is trouble on the way to a pod, which may pass.
type unreadable struct{ error }

// run calls read once the pod is ready. Errors other than read's own are findings.
func (r *Runner) run(ctx context.Context, s Source, pod *corev1.Pod, read func(*corev1.Pod) error) error {
	var namespace corev1.Namespace
	if err := r.Client.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); err != nil {
		return failed(pod, "cannot be created: %v", err)
	}
	confine(pod, s, &namespace)
	asked, _ := json.Marshal(pod) // A Pod always encodes.
	key := sha256.Sum256(asked)
	if waiting := r.unpark(key); waiting != nil {
		pod = waiting
	} else if err := r.create(ctx, pod); err != nil {
		return err
	}
	needsTime, err := r.await(ctx, pod, read)
	if needsTime {
		r.park(ctx, key, pod)
	} else {
		// Also after a failed pull: the kubelet would back off for up to five minutes.
		r.remove(ctx, pod)
	}
	return err
}

func (r *Runner) create(ctx context.Context, pod *corev1.Pod) error {
	var others corev1.PodList
	if err := r.Client.List(ctx, &others, client.InNamespace(pod.Namespace), client.MatchingLabels(pod.Labels)); err != nil {
		return failed(pod, "cannot be created: %v", err)
	}
	for i := range others.Items {
		if other := &others.Items[i]; time.Since(other.CreationTimestamp.Time) > lifetime && strings.HasPrefix(other.Name, namePrefix) {
			r.remove(ctx, other)
		}
	}
	pod.Name = namePrefix + rand.String(10)
	if err := r.Client.Create(ctx, pod); err != nil {
		return failed(pod, "cannot be created: %s", unnamed(err.Error(), pod)).WithRemedy("provide or allow what the API server asks for")
	}
	return nil
}

// await also reports whether the pod may yet serve, if it is left in place.
func (r *Runner) await(ctx context.Context, pod *corev1.Pod, read func(*corev1.Pod) error) (needsTime bool, _ error) {
	var readySince time.Time
	for began, pause := time.Now(), firstLook; ; pause = min(pause*5/4, lastLook) {
		select {
		case <-ctx.Done():
			return false, failed(pod, "did not serve in time").WithRemedy("check that the nodes can pull the image")
		case <-time.After(pause):
		}
		live := &corev1.Pod{}
		if err := r.Client.Get(ctx, client.ObjectKeyFromObject(pod), live); err != nil {
			return !apierrors.IsNotFound(err) && ctx.Err() == nil, failed(pod, "cannot be watched: %s", unnamed(err.Error(), pod))
		}
		if cause := causeOf(live, r.events(ctx, live), time.Now()); cause != nil {
			// An autoscaler adds a node only for a pod that stays.
			return unschedulable(live), cause
		}
		if !explain.PodReady(live) {
			if live.Status.Phase == corev1.PodRunning && time.Since(began) > slow {
				return true, failed(pod, "runs, but does not listen yet").WithRemedy("wait if the catalog is large; otherwise check that the image serves the Registry API on port 50051")
			}
			continue
		}
		if readySince.IsZero() {
			readySince = time.Now()
		}
		err := read(live)
		trouble, passing := errors.AsType[unreadable](err)
		if !passing {
			return false, err
		}
		if time.Since(readySince) > patience {
			logr.FromContextOrDiscard(ctx).Info("Cannot read a pod", "pod", client.ObjectKeyFromObject(pod), "cause", finding.StatusText(trouble.Error()))
			return false, failed(pod, "is ready, but cannot be read through port forwarding").
				WithRemedy("check that kubectl port-forward works in this cluster; the manager's log has the error")
		}
	}
}

// events are read only for a pod that is slow to start.
func (r *Runner) events(ctx context.Context, pod *corev1.Pod) []corev1.Event {
	var events corev1.EventList
	if pod.Status.Phase == corev1.PodPending && time.Since(pod.CreationTimestamp.Time) > slow {
		// Without them, the pod merely seems to need time.
		_ = r.Client.List(ctx, &events, client.InNamespace(pod.Namespace), client.MatchingFields{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning})
	}
	// A pod that waited for a node has one now, or says so itself.
	return slices.DeleteFunc(events.Items, func(e corev1.Event) bool { return e.Reason == "FailedScheduling" })
}

func (r *Runner) park(ctx context.Context, key [sha256.Size]byte, pod *corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.parked == nil {
		r.parked = map[[sha256.Size]byte]parkedPod{}
	}
	// One that this displaces still goes when its own time is up.
	r.parked[key] = parkedPod{pod, time.AfterFunc(parking, func() {
		r.mu.Lock()
		if r.parked[key].pod == pod {
			delete(r.parked, key)
		}
		r.mu.Unlock()
		r.remove(ctx, pod)
	})}
}

func (r *Runner) unpark(key [sha256.Size]byte) *corev1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting, found := r.parked[key]
	if delete(r.parked, key); !found || !waiting.expiry.Stop() {
		return nil
	}
	return waiting.pod
}

// Start removes the parked pods when the manager stops.
func (r *Runner) Start(ctx context.Context) error {
	<-ctx.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, waiting := range r.parked {
		if waiting.expiry.Stop() {
			r.remove(ctx, waiting.pod)
		}
	}
	return nil
}

// NeedLeaderElection is false because every replica loads catalogs.
func (*Runner) NeedLeaderElection() bool { return false }

func (r *Runner) remove(ctx context.Context, pod *corev1.Pod) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := r.Client.Delete(ctx, pod.DeepCopy(), client.Preconditions{UID: &pod.UID}); client.IgnoreNotFound(err) != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot delete a pod", "pod", client.ObjectKeyFromObject(pod))
	}
}
