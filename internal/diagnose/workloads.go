package diagnose

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// revisionAnnotation is how the Deployment controller marks the current ReplicaSet.
const revisionAnnotation = "deployment.kubernetes.io/revision"

// deploymentCauses returns a chain for each Deployment of csv whose pods fail. csv may be nil.
func (f *Facts) deploymentCauses(csv *v1alpha1.ClusterServiceVersion) []*finding.Finding {
	var out []*finding.Finding
	for _, at := range DeploymentsOf(csv) {
		w := f.Workloads[at]
		if w == nil {
			continue
		}
		var cause *finding.Finding
		switch {
		case w.Deployment != nil:
			cause = f.workloadCause(w)
			if cause != nil && cause.Code != finding.PodsNotCreated {
				cause = finding.New(cause.Code, ref("Deployment", w.Deployment), "has unavailable pods").Because(cause)
			}
		case csv.Status.Phase == v1alpha1.CSVPhaseSucceeded:
			cause = finding.New(finding.OperatorFailed, finding.Ref("Deployment", at.Namespace, at.Name), "does not exist").
				WithRemedy("check that the manager runs, since it would create the Deployment again")
		}
		if cause != nil {
			out = append(out, finding.New(cause.Code, ref(kindCSV, csv), "does not run").Because(cause))
		}
	}
	return out
}

// available reports whether each Deployment of csv is known to have a pod that serves. csv may be nil.
func (f *Facts) available(csv *v1alpha1.ClusterServiceVersion) bool {
	all := DeploymentsOf(csv)
	return len(all) > 0 && !slices.ContainsFunc(all, func(at types.NamespacedName) bool {
		w := f.Workloads[at]
		return w == nil || w.Deployment == nil || w.Deployment.Status.AvailableReplicas == 0
	})
}

// workloadCause says why the current pods of a Deployment do not run, or returns nil.
func (f *Facts) workloadCause(w *Workload) *finding.Finding {
	d := w.Deployment
	if cause := explain.Deployment(d, w.Sets, nil); cause != nil {
		return cause
	}
	for i := range w.Sets {
		if set := &w.Sets[i]; metav1.IsControlledBy(set, d) && set.Annotations[revisionAnnotation] == d.Annotations[revisionAnnotation] {
			return f.podsCause(slices.DeleteFunc(slices.Clone(w.Pods), func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, set) }))
		}
	}
	return nil
}

// podsCause returns the cause of the newest pod that has one. An evicted pod
// lingers, and is not to blame once another has taken its place.
func (f *Facts) podsCause(pods []corev1.Pod) *finding.Finding {
	alive := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
	if len(alive) == 0 {
		alive = slices.Clone(pods)
	}
	slices.SortStableFunc(alive, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for i := range alive {
		if cause := explain.Pod(&alive[i], f.Events[alive[i].Namespace], f.Now); cause != nil {
			return cause
		}
	}
	return nil
}

// serviceCause says why nothing answers for a Service, or returns nil if
// something does or that is not known.
func (f *Facts) serviceCause(at types.NamespacedName) *finding.Finding {
	object := finding.Ref("Service", at.Namespace, at.Name)
	switch s := f.Services[at]; {
	case s == nil || s.Ready:
		return nil
	case !s.Exists:
		return finding.New(finding.ServiceUnavailable, object, "does not exist")
	default:
		out := finding.New(finding.ServiceUnavailable, object, "has no ready endpoint")
		if cause := f.podsCause(s.Pods); cause != nil {
			out.Because(cause)
		}
		return out
	}
}

// deadConversions returns a finding for each of the CRDs whose webhook has no server.
func (f *Facts) deadConversions(names []string) []*finding.Finding {
	var out []*finding.Finding
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		crd := f.CRDs[name]
		if crd == nil {
			continue
		}
		service, converts := crd.Converter()
		if cause := f.serviceCause(service); converts && cause != nil {
			remedy := "bring back the server behind Service " + service.String()
			if f.Manager == OLM {
				remedy += ", or move to davit, which installs an operator that brings this webhook without calling it first"
			}
			out = append(out, finding.New(finding.ConversionUnavailable, finding.Ref(kindCRD, "", name), "converts its objects through a webhook that has no server").
				Because(cause).WithRemedy("%s; do not delete the CRD, which would delete its custom resources", remedy))
		}
	}
	return out
}
