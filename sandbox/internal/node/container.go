package node

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The image tags that make a container fail.
const (
	tagMissing = "missing"
	tagCrash   = "crash"
)

// behaviour is what a container's place in its pod makes of it.
type behaviour struct {
	exits    bool // it has work that ends
	restarts bool // it is started again after a crash
}

// run returns the status in which a container settles once its turn has come.
func run(pod *corev1.Pod, c *corev1.Container, b behaviour) corev1.ContainerStatus {
	status := notStarted(c)
	if hasTag(c.Image, tagMissing) {
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason:  "ImagePullBackOff",
			Message: fmt.Sprintf("Back-off pulling image %q: ErrImagePull: %s: not found", c.Image, c.Image),
		}
		return status
	}

	status.ContainerID = fmt.Sprintf("simulated://%s-%s", pod.UID, c.Name)
	status.ImageID = c.Image
	start := *pod.Status.StartTime
	crashes := hasTag(c.Image, tagCrash)
	switch {
	case crashes && b.restarts:
		status.RestartCount = 1
		status.LastTerminationState = exited(&status, 1, start, start)
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason:  "CrashLoopBackOff",
			Message: fmt.Sprintf("back-off 10s restarting failed container=%s pod=%s_%s(%s)", c.Name, pod.Name, pod.Namespace, pod.UID),
		}
	case crashes:
		status.State = exited(&status, 1, start, start)
	case b.exits:
		status.State = exited(&status, 0, start, start)
	default:
		status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: start}}
		status.Ready, status.Started = true, new(true)
	}
	return status
}

// notStarted is the status of a container that waits for an init container.
func notStarted(c *corev1.Container) corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name:    c.Name,
		Image:   c.Image,
		Started: new(false),
		State:   corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "PodInitializing"}},
	}
}

// stop ends a running container as one that heeds SIGTERM.
func stop(status *corev1.ContainerStatus, now metav1.Time) {
	if running := status.State.Running; running != nil {
		status.State = exited(status, 0, running.StartedAt, now)
		status.Ready, status.Started = false, new(false)
	}
}

func exited(status *corev1.ContainerStatus, code int32, start, end metav1.Time) corev1.ContainerState {
	reason := "Completed"
	if code != 0 {
		reason = "Error"
	}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, StartedAt: start, FinishedAt: end, ContainerID: status.ContainerID,
	}}
}

func succeeded(status *corev1.ContainerStatus) bool {
	return status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
}

func hasTag(image, tag string) bool {
	name, _, _ := strings.Cut(image, "@")
	return strings.HasSuffix(name, ":"+tag)
}
