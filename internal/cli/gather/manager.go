package gather

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/takeover"
)

// readManager tells davit from OLM. davit's API decides where it answers.
// Otherwise davit's conditions count, unless OLM has been started again.
func (r *reader) readManager(ctx context.Context) {
	r.Manager = diagnose.Davit
	_, err := r.Client.Kinds(ctx, catalogs.GroupVersion)
	if err == nil {
		return
	}
	// Few may list these, and they only add to the picture.
	controllers, _ := r.deployments().List(ctx, kube.Query{Labels: takeover.Selector})
	olmWanted := slices.ContainsFunc(controllers, func(d *appsv1.Deployment) bool { return ptr.Deref(d.Spec.Replicas, 1) > 0 })
	registered := apierrors.IsServiceUnavailable(err)
	switch {
	case olmWanted || !registered && !r.davitHasWritten():
		r.Manager = diagnose.OLM
		for _, d := range controllers {
			at := types.NamespacedName{Namespace: d.Namespace, Name: d.Name}
			r.Controllers = append(r.Controllers, at)
			r.readWorkload(ctx, at)
		}
	case registered:
		r.Silence = &diagnose.Silence{Registered: true}
		r.readAPIService(ctx)
	case apierrors.IsNotFound(err):
		r.Silence = &diagnose.Silence{}
	default:
		r.ok(err, "davit-manager's resources", "")
	}
}

func (r *reader) davitHasWritten() bool {
	return slices.ContainsFunc(r.Namespaces, func(ns *diagnose.Namespace) bool {
		return slices.ContainsFunc(ns.Subscriptions, func(sub *v1alpha1.Subscription) bool {
			return sub.Status.GetCondition(davit.ConditionObserved).Message != ""
		})
	})
}

func (r *reader) readAPIService(ctx context.Context) {
	type apiService struct {
		Spec   struct{ Service types.NamespacedName }
		Status struct{ Conditions []metav1.Condition }
	}
	kind := schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}
	api, err := kube.Of[apiService](r.Client, kind, "apiservices").Get(ctx, "", catalogs.GroupVersion.Version+"."+catalogs.GroupVersion.Group)
	if !r.ok(err, "APIServices", "") {
		return
	}
	for _, c := range api.Status.Conditions {
		if c.Status == metav1.ConditionFalse {
			r.Silence.Unavailable = c.Message
		}
	}
	if r.Silence.Service = api.Spec.Service; api.Spec.Service.Name != "" {
		r.readService(ctx, api.Spec.Service)
	}
}
