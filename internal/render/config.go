package render

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// configurePod merges a Subscription's config into a pod. Init containers are
// left alone, as OLM's users expect.
func configurePod(pod *corev1.PodSpec, config *v1alpha1.SubscriptionConfig) {
	pod.Volumes = replaceOrAppend(pod.Volumes, config.Volumes, func(v corev1.Volume) string { return v.Name })
	pod.Tolerations = appendNew(pod.Tolerations, config.Tolerations)
	if config.NodeSelector != nil {
		pod.NodeSelector = config.NodeSelector
	}
	pod.Affinity = mergeAffinity(pod.Affinity, config.Affinity)
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Env = replaceOrAppend(c.Env, config.Env, envName)
		c.EnvFrom = appendNew(c.EnvFrom, config.EnvFrom)
		c.VolumeMounts = replaceOrAppend(c.VolumeMounts, config.VolumeMounts, func(m corev1.VolumeMount) string { return m.Name })
		if config.Resources != nil {
			c.Resources = *config.Resources
		}
	}
}

func envName(e corev1.EnvVar) string { return e.Name }

// replaceOrAppend lets the overrides of a name take the place of all items of
// that name. Names can repeat on both sides: one volume may be mounted twice,
// and of a repeated variable the last one counts.
func replaceOrAppend[T any](items, overrides []T, name func(T) string) []T {
	waiting := map[string][]T{}
	for _, o := range overrides {
		waiting[name(o)] = append(waiting[name(o)], o)
	}
	var out []T
	for _, item := range slices.Concat(items, overrides) {
		replacements, overridden := waiting[name(item)]
		if !overridden {
			out = append(out, item)
			continue
		}
		out = append(out, replacements...)
		waiting[name(item)] = nil
	}
	return out
}

func appendNew[T any](items, more []T) []T {
	for _, m := range more {
		if !slices.ContainsFunc(items, func(item T) bool { return equality.Semantic.DeepEqual(item, m) }) {
			items = append(items, m)
		}
	}
	return items
}

// mergeAffinity replaces each part that override names. An empty part clears
// that part, and an empty override clears them all.
func mergeAffinity(base, override *corev1.Affinity) *corev1.Affinity {
	if override == nil {
		return base
	}
	if base == nil || *override == (corev1.Affinity{}) {
		base = &corev1.Affinity{}
	}
	out := corev1.Affinity{
		NodeAffinity:    mergePart(base.NodeAffinity, override.NodeAffinity),
		PodAffinity:     mergePart(base.PodAffinity, override.PodAffinity),
		PodAntiAffinity: mergePart(base.PodAntiAffinity, override.PodAntiAffinity),
	}
	if out == (corev1.Affinity{}) {
		return nil
	}
	return &out
}

func mergePart[T any](base, override *T) *T {
	switch {
	case override == nil:
		return base
	case equality.Semantic.DeepEqual(override, new(T)):
		return nil
	}
	return override
}
