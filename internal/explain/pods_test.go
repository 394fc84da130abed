package explain

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/finding"
)

func meta(uid, owner types.UID, revision string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		UID: uid, Annotations: map[string]string{revisionAnnotation: revision},
		OwnerReferences: []metav1.OwnerReference{{UID: owner, Controller: new(true)}},
	}
}

func TestDeployment(t *testing.T) {
	const crashed = "{containerStatuses: [{name: c, state: {waiting: {reason: CrashLoopBackOff}}}]}"
	messages := map[finding.Code]string{}
	for _, tc := range []struct {
		set    types.UID
		status string
		want   finding.Code
	}{
		{"new", "{containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating}}}]}", ""},
		{"new", "{containerStatuses: [{name: c, restartCount: 1, state: {running: {}}, lastState: {terminated: {}}}]}", ""},
		{"new", "{containerStatuses: [{name: c, restartCount: 5, ready: true, lastState: {terminated: {}}}]}", ""},
		{"old", crashed, ""},
		{"new", crashed, finding.ContainerCrashing},
		{"new", "{containerStatuses: [{name: c, restartCount: 2, state: {running: {}}, lastState: {terminated: {}}}]}", finding.ContainerCrashing},
		{"new", "{initContainerStatuses: [{name: i, state: {waiting: {reason: ErrImagePull, message: a}}}]}", finding.PodImageUnavailable},
		{"new", "{initContainerStatuses: [{name: i, state: {waiting: {reason: ImagePullBackOff, message: b}}}]}", finding.PodImageUnavailable},
		{"new", "{containerStatuses: [{name: c, state: {waiting: {reason: CreateContainerConfigError}}}]}", finding.ContainerNotStarted},
		{"new", "{conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}", finding.PodUnschedulable},
	} {
		pod := corev1.Pod{
			ObjectMeta: meta("pod", tc.set, ""),
			Spec:       corev1.PodSpec{InitContainers: []corev1.Container{{Name: "i"}}, Containers: []corev1.Container{{Name: "c"}}},
		}
		if err := yaml.UnmarshalStrict([]byte(tc.status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		sets := []appsv1.ReplicaSet{{ObjectMeta: meta("old", "d", "1")}, {ObjectMeta: meta("new", "d", "2")}}
		got := Deployment(&appsv1.Deployment{ObjectMeta: meta("d", "", "2")}, sets, []corev1.Pod{pod})
		if (got == nil) != (tc.want == "") || got != nil && got.Code != tc.want {
			t.Errorf("%s: got %v, want %q", tc.status, got, tc.want)
		}
		if got == nil {
			continue
		}
		if earlier, seen := messages[got.Code]; seen && earlier != got.Error() {
			t.Errorf("the kubelet's cycle changes the message from %q to %q", earlier, got)
		}
		messages[got.Code] = got.Error()
	}
}
