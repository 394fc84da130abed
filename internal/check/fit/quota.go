package fit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	quota "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// withinQuotas sums what the batch adds to each namespace. A dry run sees one object at a time.
func (f *Facts) withinQuotas() []*finding.Finding {
	var out []*finding.Finding
	for _, name := range slices.Sorted(maps.Keys(f.Namespaces)) {
		ns, before := f.Namespaces[name], len(out)
		var trials []*Trial
		seen := map[Key]bool{}
		for _, t := range f.Trials {
			if t.GetNamespace() == name && !seen[t.Key()] {
				seen[t.Key()], trials = true, append(trials, t)
			}
		}
		for i := range ns.Quotas {
			out = append(out, f.withinQuota(&ns.Quotas[i], ns.Limits, trials)...)
		}
		if len(out) == before {
			out = append(out, overQuota(trials)...)
		}
		if ns.Unread {
			out = append(out, finding.New(finding.CheckSkipped, trials[0].For, "is not checked against the quotas and LimitRanges of %s, which cannot be listed", name).AsWarning())
		}
	}
	return out
}

// overQuota passes on the API server's refusals, for what the sums do not count.
func overQuota(trials []*Trial) []*finding.Finding {
	var out []*finding.Finding
	for _, t := range trials {
		refusal := t.Verdict.OverQuota
		// The pods of a live workload make room for their successors.
		if t.Pods != nil && t.Live == nil && refusal == "" {
			refusal = t.Pods.Verdict.OverQuota
		}
		if refusal != "" {
			out = append(out, t.about(finding.QuotaExceeded, "which fails a dry run: %s", refusal).WithRemedy("raise the quota"))
		}
	}
	return out
}

func (f *Facts) withinQuota(q *corev1.ResourceQuota, limits []corev1.LimitRange, trials []*Trial) []*finding.Finding {
	// Rollouts can take turns, so of their extra pods only the largest counts.
	var lasting, surge corev1.ResourceList
	demands := make([]corev1.ResourceList, len(trials))
	for i, t := range trials {
		added, extra := t.podDemand(q, limits)
		if len(scopes(q)) == 0 {
			added = quota.Add(added, quota.Subtract(t.usage(t.Resource), t.usage(t.Live)))
		}
		lasting, surge, demands[i] = quota.Add(lasting, added), quota.Max(surge, extra), quota.Max(added, extra)
	}
	need := quota.Max(lasting, surge)
	var lacks []string
	var exceeded []corev1.ResourceName
	for _, name := range slices.Sorted(maps.Keys(q.Spec.Hard)) {
		more, used, hard := need[name], q.Status.Used[name], q.Spec.Hard[name]
		sum := used.DeepCopy()
		if sum.Add(more); more.Sign() > 0 && sum.Cmp(hard) > 0 {
			exceeded, lacks = append(exceeded, name), append(lacks, fmt.Sprintf("%s %s (%s of %s used)", name, &more, &used, &hard))
		}
	}
	if len(lacks) == 0 {
		return nil
	}
	var subject string
	var objects []string
	pods := false
	for i, t := range trials {
		if slices.ContainsFunc(exceeded, func(name corev1.ResourceName) bool { return new(demands[i][name]).Sign() > 0 }) {
			subject, objects, pods = t.For, append(objects, t.Key().String()), pods || t.Pods != nil
		}
	}
	found := finding.New(finding.QuotaExceeded, subject, "needs more than %s has left: %s, for %s", quotaRef(q), strings.Join(lacks, ", "), finding.List(objects)).
		WithRemedy("raise the quota, or free some of it")
	if !quota.Equals(quota.Mask(need, exceeded), quota.Mask(lasting, exceeded)) {
		found.Message += "; a rollout starts a new pod before it ends an old one"
	}
	if pods {
		found.Remedy += ", or set " + f.Resources
	}
	return one(found)
}

func quotaRef(q *corev1.ResourceQuota) string {
	return finding.Ref("ResourceQuota", q.Namespace, q.Name)
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

// usage is what one form of the object takes by itself. object may be nil.
func (t *Trial) usage(object render.Resource) corev1.ResourceList {
	if object == nil {
		return nil
	}
	group := t.Key().Group
	used := corev1.ResourceList{corev1.ResourceName(strings.TrimSuffix("count/"+t.Plural+"."+group, ".")): count(1)}
	if group == "" {
		used[corev1.ResourceName(t.Plural)] = count(1)
	}
	spec := service(t.Key(), object)
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		used[corev1.ResourceServicesLoadBalancers] = count(1)
	}
	if allocates := spec.AllocateLoadBalancerNodePorts; spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer && (allocates == nil || *allocates) {
		used[corev1.ResourceServicesNodePorts] = count(len(spec.Ports))
	}
	if claim, untyped := object.(*unstructured.Unstructured); untyped && t.Plural == string(corev1.ResourcePersistentVolumeClaims) {
		text, _, _ := unstructured.NestedString(claim.Object, "spec", "resources", "requests", "storage")
		if size, err := resource.ParseQuantity(text); err == nil {
			used[corev1.ResourceRequestsStorage] = size
		}
	}
	return used
}

// podDemand is what the workload's pods add for good, and what a rollout needs for a while.
func (t *Trial) podDemand(q *corev1.ResourceQuota, limits []corev1.LimitRange) (added, extra corev1.ResourceList) {
	if t.Pods == nil {
		return nil, nil
	}
	pod := t.Pods.Admitted
	if pod == nil {
		pod = defaulted(t.Pods.Pod(), limits)
	}
	added = podUsage(q, pod, t.Pods.Replicas)
	old := ReadWorkload(t.Key().GroupKind, t.Live)
	if t.Key().GroupKind == deployment && old == nil && len(scopes(q)) == 0 {
		added["count/replicasets.apps"] = count(1)
	}
	if old == nil {
		return added, nil
	}
	// In the middle of a rollout, as at a rollback, the room for the extra pod is taken already.
	if t.Pods.Surges && old.Outdated == 0 && old.Running > 0 && len(t.Verdict.Immutable) == 0 && !equality.Semantic.DeepDerivative(t.Pods.Template, old.Template) {
		extra = podUsage(q, pod, 1)
	}
	// The workload does not tell what its outdated pods take. At a rollback they are the very ones that are wanted.
	current := defaulted(old.Pod(), limits)
	outdated := quota.Max(podUsage(q, current, old.Outdated), podUsage(q, pod, old.Outdated))
	return quota.Subtract(added, quota.Add(podUsage(q, current, old.Running-old.Outdated), outdated)), extra
}

// podUsage is what n such pods count for in q.
func podUsage(q *corev1.ResourceQuota, pod *corev1.Pod, n int32) corev1.ResourceList {
	if !covers(q, pod) {
		return corev1.ResourceList{}
	}
	used := computeUsage(totals(pod, resourcehelper.PodResourcesOptions{}))
	used[corev1.ResourcePods], used["count/pods"] = count(1), count(1)
	for name, each := range used {
		each = each.DeepCopy()
		each.Mul(int64(n))
		used[name] = each
	}
	return used
}

func computeUsage(r corev1.ResourceRequirements) corev1.ResourceList {
	used := corev1.ResourceList{}
	for name, value := range r.Requests {
		if used[corev1.DefaultResourceRequestsPrefix+name] = value; !strings.Contains(string(name), "/") {
			used[name] = value
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if value, set := r.Limits[name]; set {
			used["limits."+name] = value
		}
	}
	return used
}

// countable is the rule that a quota on CPU or memory refuses containers that state none.
func (f *Facts) countable(t *Trial, pod *corev1.Pod, quotas []corev1.ResourceQuota) []*finding.Finding {
	var out []*finding.Finding
	for i := range quotas {
		q := &quotas[i]
		var unset []string
		for _, name := range []corev1.ResourceName{"cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory"} {
			lacks := func(c *corev1.Container) bool { return quantity(computeUsage(c.Resources), name) == nil }
			if quantity(q.Spec.Hard, name) != nil && slices.ContainsFunc(containers(pod), lacks) {
				unset = append(unset, string(name))
			}
		}
		if len(unset) > 0 && covers(q, pod) && !resourcehelper.IsPodLevelResourcesSet(pod) {
			out = append(out, t.about(finding.QuotaExceeded, "whose containers must all specify %s, which %s counts", finding.List(unset), quotaRef(q)).
				WithRemedy("give the namespace a LimitRange with defaults, or set %s", f.Resources))
		}
	}
	return out
}

func scopes(q *corev1.ResourceQuota) []corev1.ScopedResourceSelectorRequirement {
	var all []corev1.ScopedResourceSelectorRequirement
	for _, scope := range q.Spec.Scopes {
		all = append(all, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		all = append(all, q.Spec.ScopeSelector.MatchExpressions...)
	}
	return all
}

// covers reports whether pod is in all scopes of q. Scopes that it does not know are left to the dry run.
func covers(q *corev1.ResourceQuota, pod *corev1.Pod) bool {
	return !slices.ContainsFunc(scopes(q), func(s corev1.ScopedResourceSelectorRequirement) bool { return !inScope(s, pod) })
}

func inScope(s corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	switch s.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return (pod.Spec.ActiveDeadlineSeconds != nil) == (s.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		r := totals(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
		none := quota.IsZero(quota.Mask(quota.Add(r.Requests, r.Limits), []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}))
		return none == (s.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopePriorityClass:
		class := pod.Spec.PriorityClassName
		return map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpExists: class != "", corev1.ScopeSelectorOpDoesNotExist: class == "",
			corev1.ScopeSelectorOpIn: slices.Contains(s.Values, class), corev1.ScopeSelectorOpNotIn: !slices.Contains(s.Values, class),
		}[s.Operator]
	}
	return false
}
