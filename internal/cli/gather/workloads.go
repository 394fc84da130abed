package gather

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/explain"
)

// crdRequests is how many CRDs are read at once. Operators can have hundreds.
const crdRequests = 8

func (r *reader) deployments() kube.Resource[appsv1.Deployment] {
	return kube.Of[appsv1.Deployment](r.Client, appsv1.SchemeGroupVersion.WithKind("Deployment"), "deployments")
}

func (r *reader) services() kube.Resource[corev1.Service] {
	return kube.Of[corev1.Service](r.Client, corev1.SchemeGroupVersion.WithKind("Service"), "services")
}

func (r *reader) pods() kube.Resource[corev1.Pod] {
	return kube.Of[corev1.Pod](r.Client, corev1.SchemeGroupVersion.WithKind("Pod"), "pods")
}

func (r *reader) readWorkload(ctx context.Context, at types.NamespacedName) {
	if r.Workloads[at] != nil {
		return
	}
	d, err := r.deployments().Get(ctx, at.Namespace, at.Name)
	if apierrors.IsNotFound(err) {
		r.Workloads[at] = &diagnose.Workload{}
		return
	}
	if !r.ok(err, "Deployments", at.Namespace) {
		return
	}
	w := &diagnose.Workload{Deployment: d}
	r.Workloads[at] = w
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	wanted := ptr.Deref(d.Spec.Replicas, 1)
	if err != nil || d.Status.UnavailableReplicas == 0 && d.Status.UpdatedReplicas >= wanted {
		return
	}
	sets, err := kube.Of[appsv1.ReplicaSet](r.Client, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), "replicasets").
		List(ctx, kube.Query{Namespace: at.Namespace, Labels: selector.String()})
	r.ok(err, "ReplicaSets", at.Namespace)
	w.Sets, w.Pods = values(sets), r.readPods(ctx, at.Namespace, selector)
}

// readPods also reads the namespace's Events, if a pod is not ready.
func (r *reader) readPods(ctx context.Context, namespace string, selector labels.Selector) []corev1.Pod {
	pods, err := r.pods().List(ctx, kube.Query{Namespace: namespace, Labels: selector.String()})
	r.ok(err, "Pods", namespace)
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !explain.PodReady(pod) }) {
		r.readEvents(ctx, namespace)
	}
	return values(pods)
}

func (r *reader) readEvents(ctx context.Context, namespace string) {
	if _, tried := r.Events[namespace]; tried {
		return
	}
	var err error
	r.Events[namespace], err = kube.Of[corev1.Event](r.Client, corev1.SchemeGroupVersion.WithKind("Event"), "events").
		ListByField(ctx, namespace, "type", corev1.EventTypeWarning)
	r.ok(err, "Events", namespace)
}

func (r *reader) readUnpackers(ctx context.Context, namespace string) {
	if _, tried := r.Unpackers[namespace]; tried {
		return
	}
	r.Unpackers[namespace] = nil
	jobs, err := kube.Of[batchv1.Job](r.Client, batchv1.SchemeGroupVersion.WithKind("Job"), "jobs").List(ctx, kube.Query{Namespace: namespace})
	r.ok(err, "Jobs", namespace)
	for _, job := range jobs {
		selector, err := metav1.LabelSelectorAsSelector(job.Spec.Selector)
		if err == nil && job.Status.Succeeded == 0 && diagnose.UnpackedImage(job) != "" {
			r.readEvents(ctx, namespace)
			r.Unpackers[namespace] = append(r.Unpackers[namespace], diagnose.Unpacker{Job: job, Pods: r.readPods(ctx, namespace, selector)})
		}
	}
}

// readCRDs also reads the Services that they convert through.
func (r *reader) readCRDs(ctx context.Context, names []string) {
	kind := schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	resource := kube.Of[diagnose.CRD](r.Client, kind, "customresourcedefinitions")
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	crds, errs := make([]*diagnose.CRD, len(names)), make([]error, len(names))
	var requests errgroup.Group
	requests.SetLimit(crdRequests)
	for i, name := range names {
		requests.Go(func() error {
			crds[i], errs[i] = resource.Get(ctx, "", name)
			return nil
		})
	}
	_ = requests.Wait() // Each error is in errs.
	for i, name := range names {
		if apierrors.IsNotFound(errs[i]) || !r.ok(errs[i], "CustomResourceDefinitions", "") {
			continue
		}
		r.CRDs[name] = crds[i]
		if service, converts := crds[i].Converter(); converts {
			r.readService(ctx, service)
		}
	}
}

func (r *reader) readService(ctx context.Context, at types.NamespacedName) {
	if r.Services[at] != nil {
		return
	}
	service, err := r.services().Get(ctx, at.Namespace, at.Name)
	switch {
	case apierrors.IsNotFound(err):
		r.Services[at] = &diagnose.Service{}
		return
	case !r.ok(err, "Services", at.Namespace), service.Spec.Type == corev1.ServiceTypeExternalName:
		return
	}
	endpoints, err := kube.Of[discoveryv1.EndpointSlice](r.Client, discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), "endpointslices").
		List(ctx, kube.Query{Namespace: at.Namespace, Labels: labels.Set{discoveryv1.LabelServiceName: at.Name}.String()})
	if !r.ok(err, "EndpointSlices", at.Namespace) {
		return
	}
	s := &diagnose.Service{Exists: true, Ready: slices.ContainsFunc(endpoints, func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) })
	})}
	if !s.Ready && len(service.Spec.Selector) > 0 {
		s.Pods = r.readPods(ctx, at.Namespace, labels.SelectorFromSet(service.Spec.Selector))
	}
	r.Services[at] = s
}
