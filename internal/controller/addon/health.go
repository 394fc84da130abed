package addon

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// health judges an object that needs no write.
func (p *pass) health(ctx context.Context, i *item) (davit.ObjectState, *finding.Finding) {
	switch {
	case i.live == nil && i.entry.Ran == i.Hash:
		return davit.ObjectReady, nil
	case i.live == nil:
		return davit.ObjectSkipped, finding.New("", "", "it is update-only, and does not exist")
	}
	state, why := addon.Health(i.live)
	isJob := i.Key().GroupKind == addon.JobKind
	if state == davit.ObjectReady {
		if isJob {
			i.entry.Ran = i.Hash
		}
		return state, nil
	}
	if i.live.GetDeletionTimestamp() != nil {
		return state, terminating(i.live)
	}
	if cause := p.podTrouble(ctx, i); cause != nil {
		return davit.ObjectFailed, cause
	}
	switch {
	case state != davit.ObjectFailed:
		return state, finding.New("", "", "%s", why)
	case isJob:
		return state, finding.New(finding.ObjectUnhealthy, "", "%s", why).
			WithRemedy("read kubectl -n %s logs job/%s, then change its manifest, or delete the Job to run it again", i.GetNamespace(), i.GetName())
	}
	return state, finding.New(finding.ObjectUnhealthy, "", "%s", why).WithRemedy("see its status and Events with kubectl describe")
}

// podTrouble says why the pods of a workload do not run, if that is known.
func (p *pass) podTrouble(ctx context.Context, i *item) *finding.Finding {
	// Each workload has its selector where a Deployment does.
	var workload struct {
		Spec struct {
			Selector *metav1.LabelSelector `json:"selector"`
		} `json:"spec"`
		Status struct {
			ObservedGeneration int64 `json:"observedGeneration"`
		} `json:"status"`
	}
	kind := i.Key().GroupKind
	if kind.Group != appsv1.GroupName && kind != addon.JobKind || runtime.DefaultUnstructuredConverter.FromUnstructured(i.live.Object, &workload) != nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err != nil || workload.Spec.Selector == nil {
		return nil
	}
	i.pods = selector.String()
	if kind != addon.JobKind && workload.Status.ObservedGeneration < i.live.GetGeneration() {
		return nil
	}
	var pods corev1.PodList
	selected := []client.ListOption{client.InNamespace(i.GetNamespace()), client.MatchingLabelsSelector{Selector: selector}}
	if p.Direct.List(ctx, &pods, selected...) != nil {
		return nil
	}
	var cause *finding.Finding
	if kind.Kind == "Deployment" {
		var d appsv1.Deployment
		var sets appsv1.ReplicaSetList
		if runtime.DefaultUnstructuredConverter.FromUnstructured(i.live.Object, &d) == nil && p.Direct.List(ctx, &sets, selected...) == nil {
			cause = explain.Deployment(&d, sets.Items, pods.Items)
		}
	} else {
		// A DaemonSet replaces the broken pods of an earlier template. A StatefulSet waits for them.
		template := i.live.GetAnnotations()[appsv1.DeprecatedTemplateGeneration]
		cause = explain.Pods(i.live, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return kind.Kind == "DaemonSet" && pod.Labels["pod-template-generation"] != template
		}))
	}
	if cause != nil {
		cause.Remedy = strings.Replace(cause.Remedy, "the Subscription's spec.config", "the manifest", 1)
	}
	return cause
}
