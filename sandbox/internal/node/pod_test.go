package node

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type change func(*corev1.Pod)

func TestAdvance(t *testing.T) {
	never := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }
	job := func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Controller: new(true)}}
	}
	sidecar := func(p *corev1.Pod) { p.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways) }
	deleted := func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} }
	gated := func(p *corev1.Pod) { p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "gate"}} }
	opened := func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: "gate", Status: corev1.ConditionTrue})
	}
	repaired := func(p *corev1.Pod) { p.Spec.Containers[0].Image = "a" }
	settled := func(p *corev1.Pod) { advance(p, metav1.Unix(1, 0)) }

	for _, tc := range []struct {
		init, images string
		changes      []change
		want         string // phase, why not ready, init containers and containers
	}{
		{"", "a", nil, "Running Ready [] [Running]"},
		{"", "missing host:5000/crash a:missing-2 a:not-crash", nil, "Running Ready [] [Running Running Running Running]"},
		{"", "a b:missing", nil, "Pending ContainersNotReady [] [Running ImagePullBackOff]"},
		{"", "a:missing@sha256:00", nil, "Pending ContainersNotReady [] [ImagePullBackOff]"},
		{"", "a:missing", []change{settled, repaired}, "Running Ready [] [Running]"},
		{"", "a:crash", nil, "Running ContainersNotReady [] [CrashLoopBackOff]"},
		{"", "a:crash", []change{never}, "Failed PodFailed [] [Error]"},
		{"", "a:crash b", []change{never}, "Running ContainersNotReady [] [Error Running]"},
		{"i j", "a", nil, "Running Ready [Completed Completed] [Running]"},
		{"i j:missing k", "a", nil, "Pending ContainersNotReady [Completed ImagePullBackOff PodInitializing] [PodInitializing]"},
		{"i:crash", "a", nil, "Pending ContainersNotReady [CrashLoopBackOff] [PodInitializing]"},
		{"i:crash", "a", []change{never}, "Failed PodFailed [Error] [PodInitializing]"},
		{"i", "a", []change{sidecar}, "Running Ready [Running] [Running]"},
		{"i", "a", []change{sidecar, job, never}, "Succeeded PodCompleted [Completed] [Completed]"},
		{"", "a b:crash", []change{job, never}, "Failed PodFailed [] [Completed Error]"},
		{"", "a", []change{gated}, "Running ReadinessGatesNotReady [] [Running]"},
		{"", "a", []change{gated, settled, opened}, "Running Ready [] [Running]"},
		{"", "a", []change{settled, deleted}, "Succeeded PodCompleted [] [Completed]"},
		{"", "a:missing", []change{settled, deleted}, "Failed PodFailed [] [ImagePullBackOff]"},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: containers(tc.init), Containers: containers(tc.images)}}
		for _, change := range tc.changes {
			change(pod)
		}
		now := metav1.Unix(2, 0)
		advance(pod, now)
		if got := summary(&pod.Status); got != tc.want {
			t.Errorf("init %q, containers %q:\n got %s\nwant %s", tc.init, tc.images, got, tc.want)
		}

		// Otherwise the node would answer each of its own writes with another.
		again := pod.DeepCopy()
		advance(again, metav1.NewTime(now.Add(time.Hour)))
		if !equality.Semantic.DeepEqual(again, pod) {
			t.Errorf("init %q, containers %q: the status does not settle:\n%+v\n%+v", tc.init, tc.images, pod.Status, again.Status)
		}
	}
}

func containers(images string) (list []corev1.Container) {
	for image := range strings.FieldsSeq(images) {
		list = append(list, corev1.Container{Name: fmt.Sprint("c", len(list)), Image: image})
	}
	return list
}

func summary(status *corev1.PodStatus) string {
	ready := status.Conditions[slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })]
	if ready.Status == corev1.ConditionTrue {
		ready.Reason = "Ready"
	}
	return fmt.Sprintf("%s %s %s %s", status.Phase, ready.Reason, states(status.InitContainerStatuses), states(status.ContainerStatuses))
}

func states(statuses []corev1.ContainerStatus) (list []string) {
	for _, s := range statuses {
		switch {
		case s.State.Waiting != nil:
			list = append(list, s.State.Waiting.Reason)
		case s.State.Terminated != nil:
			list = append(list, s.State.Terminated.Reason)
		case s.State.Running != nil:
			list = append(list, "Running")
		}
	}
	return list
}
