package fit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/davit/davit/internal/finding"
)

func containers(pod *corev1.Pod) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// defaulted gives pod the requests and limits that the API server would, and returns it.
func defaulted(pod *corev1.Pod, ranges []corev1.LimitRange) *corev1.Pod {
	under := func(set, defaults corev1.ResourceList) corev1.ResourceList {
		out := corev1.ResourceList{}
		maps.Copy(out, defaults)
		maps.Copy(out, set)
		return out
	}
	for _, c := range containers(pod) {
		r := &c.Resources
		r.Requests = under(r.Requests, r.Limits)
		for _, limits := range ranges {
			for _, item := range slices.Backward(limits.Spec.Limits) {
				if item.Type == corev1.LimitTypeContainer {
					r.Requests, r.Limits = under(r.Requests, item.DefaultRequest), under(r.Limits, item.Default)
				}
			}
		}
	}
	return pod
}

func totals(pod *corev1.Pod, options resourcehelper.PodResourcesOptions) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, options), Limits: resourcehelper.PodLimits(pod, options)}
}

func (f *Facts) withinLimits(t *Trial, pod *corev1.Pod, ranges []corev1.LimitRange) []*finding.Finding {
	var out []*finding.Finding
	for _, limits := range ranges {
		var faults []string
		for _, item := range limits.Spec.Limits {
			if item.Type == corev1.LimitTypePod {
				faults = append(faults, outside(item, "the pod", totals(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true}))...)
			}
			for _, c := range containers(pod) {
				if item.Type == corev1.LimitTypeContainer {
					faults = append(faults, outside(item, "the container "+c.Name, c.Resources)...)
				}
			}
		}
		if len(faults) > 0 {
			out = append(out, t.about(finding.LimitRangeViolated, "whose pods %s refuses: %s", finding.Ref("LimitRange", limits.Namespace, limits.Name), strings.Join(faults, ", ")).
				WithRemedy("change the LimitRange, or set %s", f.Resources))
		}
	}
	return out
}

// outside lists the bounds of item that r is not within.
func outside(item corev1.LimitRangeItem, who string, r corev1.ResourceRequirements) []string {
	var faults []string
	each := func(bounds corev1.ResourceList, kind string, broken func(request, limit *resource.Quantity, bound resource.Quantity) bool) {
		for _, name := range slices.Sorted(maps.Keys(bounds)) {
			request, limit, bound := quantity(r.Requests, name), quantity(r.Limits, name), bounds[name]
			if broken(request, limit, bound) {
				faults = append(faults, fmt.Sprintf("%s has %s request %s and limit %s against the %s %s", who, name, amount(request), amount(limit), kind, &bound))
			}
		}
	}
	each(item.Min, "minimum", func(request, limit *resource.Quantity, least resource.Quantity) bool {
		return request == nil || request.Cmp(least) < 0 || limit != nil && limit.Cmp(least) < 0
	})
	each(item.Max, "maximum", func(request, limit *resource.Quantity, most resource.Quantity) bool {
		return limit == nil || limit.Cmp(most) > 0 || request != nil && request.Cmp(most) > 0
	})
	each(item.MaxLimitRequestRatio, "highest ratio", func(request, limit *resource.Quantity, ratio resource.Quantity) bool {
		return request == nil || limit == nil || request.IsZero() || limit.IsZero() ||
			float64(limit.MilliValue())*1000 > float64(ratio.MilliValue())*float64(request.MilliValue())
	})
	return faults
}

func quantity(list corev1.ResourceList, name corev1.ResourceName) *resource.Quantity {
	if q, set := list[name]; set {
		return &q
	}
	return nil
}

func amount(q *resource.Quantity) string {
	if q == nil {
		return "unset"
	}
	return q.String()
}
