package gather

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/takeover"
)

// OLM finds its controllers as the manager does. Unlike the rest of this
// package it needs an administrator's rights, and fails without them.
func OLM(ctx context.Context, c *kube.Client) (olm takeover.OLM, _ error) {
	deployments, err := kube.Of[appsv1.Deployment](c, appsv1.SchemeGroupVersion.WithKind("Deployment"), "deployments").List(ctx, kube.Query{Labels: takeover.Selector})
	if err != nil {
		return nil, err
	}
	reviews := kube.Of[authorizationv1.SubjectAccessReview](c, authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"), "subjectaccessreviews")
	for _, d := range deployments {
		review := takeover.Credential(d)
		if err := reviews.Create(ctx, review); err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			continue
		}
		pods, err := kube.Of[corev1.Pod](c, corev1.SchemeGroupVersion.WithKind("Pod"), "pods").List(ctx, kube.Query{Namespace: d.Namespace, Labels: takeover.Selector})
		if err != nil {
			return nil, err
		}
		olm = append(olm, takeover.NewController(d, pods))
	}
	return olm, nil
}
