package render

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// Update returns live as it must become, or nil if it is in order. desired is
// one of the kinds that Running gives, and live has its type.
func Update(live, desired Resource) Resource {
	if d, is := desired.(*appsv1.Deployment); is {
		if next := updateDeployment(live.(*appsv1.Deployment), d); next != nil {
			return next
		}
		return nil
	}
	next := Adopt(live, desired)
	// A webhook may be edited, as some operators do to their own, until its definition changes.
	redefined := !settleHash(next, live, desired, LabelWebhookHash)
	switch d := desired.(type) {
	case *corev1.Service:
		updateService(next.(*corev1.Service), d)
	case *corev1.Secret:
		secret := next.(*corev1.Secret)
		secret.Data, secret.Annotations = d.Data, merged(secret.Annotations, d.Annotations)
	case *rbacv1.Role:
		next.(*rbacv1.Role).Rules = d.Rules
	case *rbacv1.ClusterRole:
		next.(*rbacv1.ClusterRole).Rules = d.Rules
	case *rbacv1.RoleBinding:
		next.(*rbacv1.RoleBinding).RoleRef, next.(*rbacv1.RoleBinding).Subjects = d.RoleRef, d.Subjects
	case *rbacv1.ClusterRoleBinding:
		next.(*rbacv1.ClusterRoleBinding).RoleRef, next.(*rbacv1.ClusterRoleBinding).Subjects = d.RoleRef, d.Subjects
	case *apiregistrationv1.APIService:
		next.(*apiregistrationv1.APIService).Spec = d.Spec
	case *admissionv1.ValidatingWebhookConfiguration:
		if c := next.(*admissionv1.ValidatingWebhookConfiguration); redefined || len(c.Webhooks) == 0 {
			c.Webhooks = d.Webhooks
		} else {
			c.Webhooks[0].ClientConfig.CABundle = d.Webhooks[0].ClientConfig.CABundle
		}
	case *admissionv1.MutatingWebhookConfiguration:
		if c := next.(*admissionv1.MutatingWebhookConfiguration); redefined || len(c.Webhooks) == 0 {
			c.Webhooks = d.Webhooks
		} else {
			c.Webhooks[0].ClientConfig.CABundle = d.Webhooks[0].ClientConfig.CABundle
		}
	}
	if equality.Semantic.DeepEqual(next, live) {
		return nil
	}
	return next
}

// Adopt returns a copy of live that also has the labels and owners of desired.
// Earlier owners stay, so that a version which comes back finds it in place.
func Adopt(live, desired Resource) Resource {
	next := live.DeepCopyObject().(Resource)
	next.SetLabels(merged(live.GetLabels(), desired.GetLabels()))
	for _, owner := range desired.GetOwnerReferences() {
		if !slices.ContainsFunc(live.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.UID }) {
			next.SetOwnerReferences(append(next.GetOwnerReferences(), owner))
		}
	}
	return next
}

func updateService(next, desired *corev1.Service) {
	next.Spec.Selector = desired.Spec.Selector
	// The API server and other controllers fill in more of a port.
	if !slices.EqualFunc(next.Spec.Ports, desired.Spec.Ports, func(a, b corev1.ServicePort) bool { return a.Port == b.Port && a.TargetPort == b.TargetPort }) {
		next.Spec.Ports = desired.Spec.Ports
	}
}

// Called returns the Service that a webhook configuration or an APIService
// calls, if any, and the CAs that it trusts.
func Called(caller Resource) (service string, ca []byte) {
	var config admissionv1.WebhookClientConfig
	switch c := caller.(type) {
	case *apiregistrationv1.APIService:
		if c.Spec.Service != nil {
			return c.Spec.Service.Name, c.Spec.CABundle
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		if len(c.Webhooks) > 0 {
			config = c.Webhooks[0].ClientConfig
		}
	case *admissionv1.MutatingWebhookConfiguration:
		if len(c.Webhooks) > 0 {
			config = c.Webhooks[0].ClientConfig
		}
	}
	if config.Service == nil {
		return "", nil
	}
	return config.Service.Name, config.CABundle
}
