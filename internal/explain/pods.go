// Package explain follows an operator that does not run down to the first
// cause. It is pure.
package explain

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

// revisionAnnotation is how the Deployment controller marks the current ReplicaSet.
const revisionAnnotation = "deployment.kubernetes.io/revision"

// Deployment says why the current pods of d do not run, or returns nil if they
// do or merely need time. Pods of earlier revisions are not to blame.
func Deployment(d *appsv1.Deployment, sets []appsv1.ReplicaSet, pods []corev1.Pod) *finding.Finding {
	current := slices.IndexFunc(sets, func(set appsv1.ReplicaSet) bool {
		return metav1.IsControlledBy(&set, d) && set.Annotations[revisionAnnotation] == d.Annotations[revisionAnnotation]
	})
	if current < 0 || d.Status.ObservedGeneration < d.Generation {
		return nil
	}
	set := &sets[current]
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			return finding.New(finding.PodsNotCreated, finding.Ref("Deployment", d.Namespace, d.Name), "cannot create pods: %s", c.Message).
				WithRemedy("provide or allow what the API server asks for")
		}
	}
	return Pods(set, pods)
}

// Pods says why those that owner controls do not run, or returns nil.
func Pods(owner metav1.Object, pods []corev1.Pod) *finding.Finding {
	for i := range pods {
		if pod := &pods[i]; metav1.IsControlledBy(pod, owner) && pod.DeletionTimestamp == nil {
			if f := podCause(pod); f != nil {
				return f
			}
		}
	}
	return nil
}

func podCause(pod *corev1.Pod) *finding.Finding {
	ref := finding.Ref("Pod", pod.Namespace, pod.Name)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return finding.New(finding.PodUnschedulable, ref, "fits no node: %s", strings.TrimSuffix(c.Message, ".")).
				WithRemedy("make room, or set nodeSelector, tolerations or resources in the Subscription's spec.config")
		}
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		// The status may hold a runtime's spelling of the image.
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name })
		if i < 0 || status.Ready {
			continue
		}
		if f := containerCause(pod, containers[i].Image, status); f != nil {
			f.Object = ref
			return f
		}
	}
	return nil
}

// containerCause words a cause the same way all through the kubelet's cycle of
// trying and backing off, so that the cycle causes no status writes.
func containerCause(pod *corev1.Pod, image string, status corev1.ContainerStatus) *finding.Finding {
	var waiting corev1.ContainerStateWaiting
	if status.State.Waiting != nil {
		waiting = *status.State.Waiting
	}
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
		return finding.New(finding.PodImageUnavailable, "", "is in ImagePullBackOff: its node cannot pull the image %s", image).
			WithRemedy("check that the image exists and that the node may pull it; kubectl -n %s describe pod %s has the registry's answer", pod.Namespace, pod.Name)
	case "CreateContainerConfigError", "CreateContainerError":
		return finding.New(finding.ContainerNotStarted, "", "cannot start its container %s (image %s): %s", status.Name, image, waiting.Message).
			WithRemedy("provide what the container refers to, or correct the Subscription's spec.config")
	}
	// One restart is common while an operator waits for its surroundings.
	if waiting.Reason == "CrashLoopBackOff" || status.RestartCount > 1 && status.LastTerminationState.Terminated != nil {
		return finding.New(finding.ContainerCrashing, "", "is in CrashLoopBackOff: its container %s (image %s) keeps exiting", status.Name, image).
			WithRemedy("read kubectl -n %s logs %s -c %s --previous", pod.Namespace, pod.Name, status.Name)
	}
	return nil
}
