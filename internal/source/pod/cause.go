package pod

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// pullFailures are the kubelet's reasons for not having an image.
var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"}

// remedies replace those of explain, which are for an operator's pod that stays.
var remedies = map[finding.Code]string{
	finding.PodUnschedulable:    "make room, or set nodeSelector or tolerations in the CatalogSource's spec.grpcPodConfig",
	finding.PodImageUnavailable: "check that the image exists, and that the nodes or the CatalogSource's spec.secrets may pull it",
}

const remedyOfImage = "check the image; one that must run as root needs spec.grpcPodConfig.securityContextConfig: legacy"

// causeOf says why a pod will not serve, or returns nil if it does or needs
// time. It leaves out the pod's name, which differs at each attempt.
func causeOf(pod *corev1.Pod, events []corev1.Event, now time.Time) *finding.Finding {
	switch {
	case pod.DeletionTimestamp != nil:
		return failed(pod, "was deleted").WithRemedy("wait; the fetch is tried again")
	case pod.Status.Phase == corev1.PodSucceeded:
		return failed(pod, "ended without serving").WithRemedy("name a catalog image, or set spec.grpcPodConfig.extractContent.catalogDir")
	}
	pod = pod.DeepCopy()
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := status.State.Waiting; w != nil && slices.Contains(pullFailures, w.Reason) {
			// While it backs off, the kubelet puts words of its own before the registry's.
			if _, answer, found := strings.Cut(w.Message, "ErrImagePull: "); found {
				w.Message = answer
			}
			w.Reason = "ErrImagePull"
		}
	}
	// A Secret that is missing stops no pull, and a large image takes its time.
	events = slices.DeleteFunc(slices.Clone(events), func(e corev1.Event) bool { return e.Reason == "FailedToRetrieveImagePullSecret" })
	cause := explain.Pod(pod, events, now)
	if cause == nil {
		return nil
	}
	f := failed(pod, "%s", cause.Message).Because(cause.Causes...).WithRemedy(remedyOfImage)
	if remedy, found := remedies[cause.Code]; found {
		f.Remedy = remedy
	} else if pod.Status.Phase == corev1.PodPending {
		f.Remedy = "provide what the pod waits for"
	}
	for _, part := range append([]*finding.Finding{f}, f.Causes...) {
		part.Message = unnamed(part.Message, pod)
	}
	return f
}

func unschedulable(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil
}

func unnamed(text string, pod *corev1.Pod) string {
	return strings.ReplaceAll(text, pod.Name, namePrefix+"*")
}

func failed(pod *corev1.Pod, format string, args ...any) *finding.Finding {
	return finding.New(finding.FetchPodFailed, finding.Ref("Pod", pod.Namespace, namePrefix+"*"), format, args...)
}
