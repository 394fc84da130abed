package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
)

const (
	// startGrace is how long a pod may fail its probes or wait for a volume
	// before that counts as a cause.
	startGrace = time.Minute
	maxEvents  = 3
)

// Pod says why pod does not run, with the evidence, or returns nil if it does
// or merely needs time. Its text changes as the kubelet retries, so it is for
// people and not for a status.
func Pod(pod *corev1.Pod, events []corev1.Event, now time.Time) *finding.Finding {
	if PodReady(pod) || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	evidence := PodEvidence(pod, events)
	ref := finding.Ref("Pod", pod.Namespace, pod.Name)
	f := podCause(pod)
	switch {
	case f != nil:
	case pod.Status.Phase == corev1.PodFailed:
		f = finding.New(finding.PodNotReady, ref, "%s", strings.TrimSuffix("has failed: "+pod.Status.Message, ": ")).
			WithRemedy("read kubectl -n %s logs %s --all-containers", pod.Namespace, pod.Name)
	case len(evidence) > 0 && now.Sub(pod.CreationTimestamp.Time) > startGrace:
		f = finding.New(finding.PodNotReady, ref, "is not ready").
			WithRemedy("provide what the pod waits for; if a probe fails, read kubectl -n %s logs %s --all-containers", pod.Namespace, pod.Name)
	default:
		return nil
	}
	// The scheduler's Event repeats the pod's condition.
	return WithEvidence(f, slices.DeleteFunc(evidence, func(e *finding.Finding) bool {
		_, said, _ := strings.Cut(e.Message, ": ")
		return said != "" && strings.Contains(f.Message, said)
	}))
}

// WithEvidence puts evidence below f, which then need not say where to look for it.
func WithEvidence(f *finding.Finding, evidence []*finding.Finding) *finding.Finding {
	if len(evidence) > 0 {
		f.Remedy = describeHint.ReplaceAllString(f.Remedy, "")
	}
	return f.Because(evidence...)
}

var describeHint = regexp.MustCompile(`; kubectl -n \S+ describe pod \S+ has the registry's answer`)

// PodReady reports whether pod serves.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodEvidence returns how the pod's failing containers last ended, and what its Events say.
func PodEvidence(pod *corev1.Pod, events []corev1.Event) []*finding.Finding {
	out := Events(events, func(o corev1.ObjectReference) bool { return o.UID == pod.UID })
	said := len(out) > 0
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Ready {
			continue
		}
		if last := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); last != nil && !finished(status) {
			out = append(out, termination(status.Name, last))
		}
		// Events expire, but newer kubelets keep the registry's answer here too.
		if w := status.State.Waiting; !said && w != nil && strings.Contains(w.Reason, "Image") && w.Message != "" {
			out = append(out, finding.New(finding.Evidence, "", "the kubelet says: %s", clip(w.Message)))
		}
	}
	return out
}

func finished(status corev1.ContainerStatus) bool {
	return status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
}

func termination(container string, last *corev1.ContainerStateTerminated) *finding.Finding {
	f := finding.New(finding.Evidence, "", "container %s last ended with exit code %d", container, last.ExitCode)
	if last.Reason != "" {
		f.Message += fmt.Sprintf(" (%s)", last.Reason)
	}
	if last.Message != "" {
		f.Message += ": " + clip(last.Message)
	}
	if last.Reason == "OOMKilled" {
		f.Remedy = "raise the memory limit of container " + container
	}
	return f
}

// Events returns the newest warning of each reason about the objects that match.
func Events(events []corev1.Event, about func(corev1.ObjectReference) bool) []*finding.Finding {
	var warnings []*corev1.Event
	for i := range events {
		if e := &events[i]; e.Type == corev1.EventTypeWarning && about(e.InvolvedObject) && !echo(e) {
			warnings = append(warnings, e)
		}
	}
	slices.SortStableFunc(warnings, func(a, b *corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	var out []*finding.Finding
	seen := map[string]bool{}
	for _, e := range warnings {
		if !seen[e.Reason] && len(out) < maxEvents {
			seen[e.Reason] = true
			out = append(out, finding.New(finding.Evidence, "", "Event %s: %s", e.Reason, clip(e.Message)))
		}
	}
	return out
}

// echo reports whether an Event only repeats a container's state. The kubelet
// sends these after the one with the registry's answer, and with the same reason.
func echo(e *corev1.Event) bool {
	return e.Reason == "BackOff" || e.Message == "Error: ErrImagePull" || e.Message == "Error: ImagePullBackOff"
}

func lastSeen(e *corev1.Event) time.Time {
	times := []time.Time{e.CreationTimestamp.Time, e.LastTimestamp.Time, e.EventTime.Time}
	if e.Series != nil {
		times = append(times, e.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

func clip(text string) string {
	return finding.EventText(strings.TrimSuffix(strings.Join(strings.Fields(text), " "), "."))
}
