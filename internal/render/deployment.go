package render

import (
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
)

// annotationFromConfig lists the annotations of a Deployment that came from a
// Subscription's config, so that they can leave with it.
const annotationFromConfig = davit.Prefix + "config-annotations"

// Deployments renders the Deployments of a live CSV.
func Deployments(csv *v1alpha1.ClusterServiceVersion, in Setting) []*appsv1.Deployment {
	var out []*appsv1.Deployment
	servers := Servers(csv)
	for _, declared := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		d := &appsv1.Deployment{
			TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
			ObjectMeta: metav1.ObjectMeta{Name: declared.Name, Namespace: csv.Namespace, OwnerReferences: ownedBy(csv)},
			Spec:       *declared.Spec.DeepCopy(),
		}
		d.Spec.RevisionHistoryLimit = new(int32(1))
		pod := &d.Spec.Template
		pod.Annotations = merged(pod.Annotations, csv.Annotations)
		if in.Config != nil {
			configure(d, in.Config.DeepCopy())
		}
		if slices.ContainsFunc(servers, func(s Server) bool { return s.Deployment == d.Name }) {
			mountCertificate(d, in.Certificates[d.Name])
		}
		env := append(in.proxy(), corev1.EnvVar{Name: "OPERATOR_CONDITION_NAME", Value: csv.Name})
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			c.Env = replaceOrAppend(c.Env, env, envName)
		}
		addLabels(d, declared.Label, OwnerLabels(csv))
		d.Labels[LabelDeploymentHash] = ownHash + hash(d.Spec, d.Labels, d.Annotations)
		addLabels(d, ComponentLabels(csv)) // These come and go without a new install.
		out = append(out, d)
	}
	return out
}

// proxy returns the cluster's variables, unless the config sets any of its own.
func (in Setting) proxy() []corev1.EnvVar {
	if in.Config != nil && slices.ContainsFunc(in.Config.Env, func(e corev1.EnvVar) bool {
		return e.Name == "HTTP_PROXY" || e.Name == "HTTPS_PROXY" || e.Name == "NO_PROXY"
	}) {
		return nil
	}
	return slices.Clone(in.Proxy)
}

// updateDeployment returns live as it must become, or nil if it was last
// written from desired. Hand edits therefore last until desired changes.
func updateDeployment(live, desired *appsv1.Deployment) *appsv1.Deployment {
	owner := desired.OwnerReferences[0]
	owned := slices.ContainsFunc(live.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == owner.UID })
	if owned && Current(live, desired, LabelDeploymentHash) && live.Labels[LabelManaged] == "true" {
		return nil
	}
	next := live.DeepCopy()
	next.Labels = merged(live.Labels, desired.Labels)
	if owned && inheritable(live, desired) {
		settleHash(next, live, desired, LabelDeploymentHash)
		return next
	}
	delete(next.Labels, LabelInherited)
	next.Spec = desired.Spec
	for key := range strings.SplitSeq(live.Annotations[annotationFromConfig], ",") {
		delete(next.Annotations, key)
	}
	delete(next.Annotations, annotationFromConfig)
	next.Annotations = merged(next.Annotations, desired.Annotations)
	next.OwnerReferences = append(slices.DeleteFunc(next.OwnerReferences, func(r metav1.OwnerReference) bool {
		return r.Kind == v1alpha1.ClusterServiceVersionKind
	}), owner)
	return next
}

func configure(d *appsv1.Deployment, config *v1alpha1.SubscriptionConfig) {
	if len(config.Annotations) > 0 {
		keys := strings.Join(slices.Sorted(maps.Keys(config.Annotations)), ",")
		d.Annotations = merged(config.Annotations, map[string]string{annotationFromConfig: keys})
		d.Spec.Template.Annotations = merged(config.Annotations, d.Spec.Template.Annotations)
	}
	configurePod(&d.Spec.Template.Spec, config)
}
