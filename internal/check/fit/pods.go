package fit

import (
	"encoding/json"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	security "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Pods is how those of a workload fare.
type Pods struct {
	Workload
	Verdict Verdict
	// Admitted is one of them as a dry run left it, or nil.
	Admitted *corev1.Pod
	// Missing is what they name that is neither in the cluster nor in the batch.
	Missing []string
}

// Maker is the controller that creates a workload's pods.
type Maker struct {
	// Account is its own, in kube-system.
	Account string
	// Owner is the kind that its pods refer to.
	Owner schema.GroupVersionKind
}

var (
	replicaSets = Maker{"replicaset-controller", appsv1.SchemeGroupVersion.WithKind("ReplicaSet")}
	jobs        = Maker{"job-controller", batchv1.SchemeGroupVersion.WithKind("Job")}

	deployment = schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}
	makers     = map[schema.GroupKind]Maker{
		deployment: replicaSets,
		{Group: appsv1.GroupName, Kind: "ReplicaSet"}:  replicaSets,
		{Group: appsv1.GroupName, Kind: "StatefulSet"}: {"statefulset-controller", appsv1.SchemeGroupVersion.WithKind("StatefulSet")},
		{Group: appsv1.GroupName, Kind: "DaemonSet"}:   {"daemon-set-controller", appsv1.SchemeGroupVersion.WithKind("DaemonSet")},
		{Group: batchv1.GroupName, Kind: "Job"}:        jobs,
		{Group: batchv1.GroupName, Kind: "CronJob"}:    jobs,
	}
)

// Workload is an object that makes pods.
type Workload struct {
	Maker
	Template corev1.PodTemplateSpec
	// Replicas is how many it wants at once. Where only time or the nodes tell, that is one.
	Replicas int32
	// Surges is set if an old pod may end only once a new one runs.
	Surges bool
	// Running is how many it has, and Outdated how many of those are of an earlier template.
	Running, Outdated int32
}

// MakesPods reports whether objects of a kind are workloads.
func MakesPods(kind schema.GroupKind) bool {
	_, makes := makers[kind]
	return makes
}

// ReadWorkload returns nil for an object that makes no pods, or is malformed.
func ReadWorkload(kind schema.GroupKind, object render.Resource) *Workload {
	maker, makes := makers[kind]
	if !makes || object == nil {
		return nil
	}
	var fields struct {
		Spec struct {
			Replicas, Parallelism *int32
			Template              corev1.PodTemplateSpec
			JobTemplate           *batchv1.JobTemplateSpec
			Strategy              appsv1.DeploymentStrategy
			VolumeClaimTemplates  []metav1.PartialObjectMetadata
		}
		Status struct{ Replicas, UpdatedReplicas, CurrentNumberScheduled int32 }
	}
	if encoded, err := json.Marshal(object); err != nil || json.Unmarshal(encoded, &fields) != nil {
		return nil
	}
	spec, status := fields.Spec, fields.Status
	w := &Workload{
		Maker: maker, Template: spec.Template, Replicas: ptr.Deref(spec.Replicas, ptr.Deref(spec.Parallelism, 1)),
		Running: status.Replicas + status.CurrentNumberScheduled,
	}
	if kind == deployment {
		w.Outdated = status.Replicas - status.UpdatedReplicas
	}
	if spec.JobTemplate != nil {
		w.Template = spec.JobTemplate.Spec.Template
	}
	for _, claim := range spec.VolumeClaimTemplates {
		w.Template.Spec.Volumes = append(w.Template.Spec.Volumes, corev1.Volume{
			Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
		})
	}
	w.Surges = kind == deployment && surges(spec.Strategy, int(w.Replicas))
	return w
}

func surges(strategy appsv1.DeploymentStrategy, replicas int) bool {
	rolling, quarter := ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}), intstr.FromString("25%")
	// The dry run tells of a malformed value.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(rolling.MaxSurge, quarter), replicas, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(rolling.MaxUnavailable, quarter), replicas, false)
	return strategy.Type != appsv1.RecreateDeploymentStrategyType && surge > 0 && unavailable == 0
}

// Pod returns one as its controller would send it.
func (w *Workload) Pod() *corev1.Pod {
	template := w.Template.DeepCopy()
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: template.Labels, Annotations: template.Annotations}, Spec: template.Spec}
}

// podsAdmitted takes the API server's word for a pass, since it knows of
// exemptions and mutations. A refusal has only its first cause, so the rules
// that can be applied here are.
func podsAdmitted(f *Facts, t *Trial) []*finding.Finding {
	pods := t.Pods
	if pods == nil {
		return nil
	}
	var out []*finding.Finding
	if ns := f.Namespaces[t.GetNamespace()]; ns != nil && pods.Admitted == nil && pods.Verdict.OverQuota == "" {
		pod := defaulted(pods.Pod(), ns.Limits)
		if level, faults := podSecurity(ns.Labels, pod); faults != "" {
			out = append(out, t.about(finding.PodSecurityViolated, "whose pods violate PodSecurity %q, which the namespace enforces: %s", level, faults).
				WithRemedy("lower the label %s of the namespace %s, or choose another namespace or version", security.EnforceLevelLabel, t.GetNamespace()))
		}
		out = append(out, f.withinLimits(t, pod, ns.Limits)...)
		out = append(out, f.countable(t, pod, ns.Quotas)...)
	}
	if len(out) == 0 && pods.Verdict.Refused != "" {
		out = append(out, t.about(finding.DryRunRefused, "whose pods fail a dry run: %s", pods.Verdict.Refused).WithRemedy("remove the cause, and the install goes on"))
	}
	if len(pods.Missing) > 0 {
		out = append(out, t.about(finding.PodPrerequisiteMissing, "whose pods start only once there is %s", finding.List(pods.Missing)).
			WithRemedy("create that, unless the operator does").AsWarning())
	}
	return out
}

var standards = sync.OnceValue(func() policy.Evaluator {
	evaluator, _ := policy.NewEvaluator(policy.DefaultChecks(), nil) // The library's own checks are valid.
	return evaluator
})

func podSecurity(labels map[string]string, pod *corev1.Pod) (level, faults string) {
	open := security.LevelVersion{Level: security.LevelPrivileged, Version: security.LatestVersion()}
	// A malformed label counts as the strictest level, as in the API server.
	levels, _ := security.PolicyToEvaluate(labels, security.Policy{Enforce: open, Audit: open, Warn: open})
	result := policy.AggregateCheckResults(standards().EvaluatePod(levels.Enforce, &pod.ObjectMeta, &pod.Spec))
	return levels.Enforce.String(), result.ForbiddenDetail()
}
