package node

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// advance sets the status in which a kubelet would leave the pod. A second call changes nothing.
func advance(pod *corev1.Pod, now metav1.Time) {
	status := &pod.Status
	if finished(status.Phase) {
		return
	}
	if status.StartTime == nil {
		status.StartTime = &now
	}
	status.ObservedGeneration = pod.Generation

	uninitialized := runInitContainers(pod)
	runContainers(pod, len(uninitialized) == 0)
	status.Phase = phase(status)
	if pod.DeletionTimestamp != nil || finished(status.Phase) {
		terminate(status, now)
	}

	for _, c := range conditions(pod, uninitialized) {
		c.ObservedGeneration = pod.Generation
		setCondition(status, c, now)
	}
}

// runInitContainers runs them in order, and names those that still hold the pod up.
func runInitContainers(pod *corev1.Pod) (incomplete []string) {
	// They do not run again, even if their image is changed.
	if hasCondition(&pod.Status, corev1.PodInitialized) {
		return nil
	}
	pod.Status.InitContainerStatuses = nil
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		status := notStarted(c)
		if len(incomplete) == 0 {
			sidecar := c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
			status = run(pod, c, behaviour{exits: !sidecar, restarts: sidecar || pod.Spec.RestartPolicy != corev1.RestartPolicyNever})
			status.Ready = status.Ready || succeeded(&status)
		}
		if !status.Ready {
			incomplete = append(incomplete, c.Name)
		}
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, status)
	}
	return incomplete
}

func runContainers(pod *corev1.Pod, initialized bool) {
	owner := metav1.GetControllerOf(pod)
	b := behaviour{
		exits:    owner != nil && owner.APIVersion == "batch/v1" && owner.Kind == "Job",
		restarts: pod.Spec.RestartPolicy != corev1.RestartPolicyNever,
	}
	pod.Status.ContainerStatuses = nil
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		status := notStarted(c)
		if initialized {
			status = run(pod, c, b)
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
}

func phase(status *corev1.PodStatus) corev1.PodPhase {
	failed := func(c corev1.ContainerStatus) bool { return c.State.Terminated != nil && !succeeded(&c) }
	neverRan := func(c corev1.ContainerStatus) bool { return c.ContainerID == "" }
	alive := func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil }
	switch {
	case slices.ContainsFunc(status.InitContainerStatuses, failed):
		return corev1.PodFailed
	case slices.ContainsFunc(status.ContainerStatuses, neverRan):
		return corev1.PodPending
	case slices.ContainsFunc(status.ContainerStatuses, alive):
		return corev1.PodRunning
	case slices.ContainsFunc(status.ContainerStatuses, failed):
		return corev1.PodFailed
	}
	return corev1.PodSucceeded
}

func finished(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// terminate stops what still runs, and gives the pod its last phase.
func terminate(status *corev1.PodStatus, now metav1.Time) {
	for i := range status.InitContainerStatuses {
		stop(&status.InitContainerStatuses[i], now)
	}
	status.Phase = corev1.PodSucceeded
	for i := range status.ContainerStatuses {
		c := &status.ContainerStatuses[i]
		stop(c, now)
		if !succeeded(c) {
			status.Phase = corev1.PodFailed
		}
	}
}

func conditions(pod *corev1.Pod, uninitialized []string) []corev1.PodCondition {
	var unready []string
	for _, c := range pod.Status.ContainerStatuses {
		if !c.Ready {
			unready = append(unready, c.Name)
		}
	}
	containers := unless(unready, "ContainersNotReady", "containers with unready status: %s")
	switch pod.Status.Phase {
	case corev1.PodSucceeded:
		containers = corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "PodCompleted"}
	case corev1.PodFailed:
		containers = corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "PodFailed"}
	default:
	}
	ready := containers
	if ready.Status == corev1.ConditionTrue {
		ready = unless(closedGates(pod), "ReadinessGatesNotReady", "readiness gates that are not true: %s")
	}
	network := corev1.PodCondition{Status: corev1.ConditionTrue}
	if finished(pod.Status.Phase) {
		network.Status = corev1.ConditionFalse
	}
	return []corev1.PodCondition{
		typed(corev1.PodScheduled, corev1.PodCondition{Status: corev1.ConditionTrue}),
		typed(corev1.PodReadyToStartContainers, network),
		typed(corev1.PodInitialized, unless(uninitialized, "ContainersNotInitialized", "containers with incomplete status: %s")),
		typed(corev1.ContainersReady, containers),
		typed(corev1.PodReady, ready),
	}
}

// unless returns a condition that is true if nothing is at fault.
func unless(atFault []string, reason, format string) corev1.PodCondition {
	if len(atFault) == 0 {
		return corev1.PodCondition{Status: corev1.ConditionTrue}
	}
	return corev1.PodCondition{Status: corev1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, atFault)}
}

func typed(t corev1.PodConditionType, c corev1.PodCondition) corev1.PodCondition {
	c.Type = t
	return c
}

func closedGates(pod *corev1.Pod) (closed []string) {
	for _, gate := range pod.Spec.ReadinessGates {
		if !hasCondition(&pod.Status, gate.ConditionType) {
			closed = append(closed, string(gate.ConditionType))
		}
	}
	return closed
}

func hasCondition(status *corev1.PodStatus, t corev1.PodConditionType) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == t && c.Status == corev1.ConditionTrue
	})
}

func setCondition(status *corev1.PodStatus, c corev1.PodCondition, now metav1.Time) {
	c.LastTransitionTime = now
	i := slices.IndexFunc(status.Conditions, func(old corev1.PodCondition) bool { return old.Type == c.Type })
	if i < 0 {
		status.Conditions = append(status.Conditions, c)
		return
	}
	if old := status.Conditions[i]; old.Status == c.Status {
		c.LastTransitionTime = old.LastTransitionTime
	}
	status.Conditions[i] = c
}
