package serviceca

import (
	"context"
	"errors"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
)

// byAsking is the cache's index of the objects that ask for something. Its one value is its name.
const byAsking = "serviceca"

// asker is a kind whose objects may ask for a certificate or a bundle.
type asker struct {
	name   string
	object client.Object
	list   client.ObjectList
	asks   func(metav1.Object) bool
}

// Setup adds a controller for each kind to mgr. They need no informer that the others do not have.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	services := asker{"service", &corev1.Service{}, &corev1.ServiceList{}, wantsCertificate}
	configMaps := asker{
		"configmap",
		&metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}},
		&metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}},
		wantsBundle,
	}
	callers := []asker{
		{"crd", &apiextensionsv1.CustomResourceDefinition{}, &apiextensionsv1.CustomResourceDefinitionList{}, wantsBundle},
		{"apiservice", &apiregistrationv1.APIService{}, &apiregistrationv1.APIServiceList{}, wantsBundle},
		{"validating", &admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfigurationList{}, wantsBundle},
		{"mutating", &admissionv1.MutatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfigurationList{}, wantsBundle},
	}
	errs := []error{
		c.watch(mgr, services).Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(originatingService)).Complete(c),
		c.watch(mgr, configMaps).Complete(reconcile.Func(c.reconcileConfigMap)),
	}
	for _, k := range callers {
		errs = append(errs, c.watch(mgr, k).Watches(&corev1.Service{}, c.all(k), only(wantsCertificate)).Complete(c.callerReconciler(k.object)))
	}
	for _, k := range append(callers, services, configMaps) {
		errs = append(errs, mgr.GetFieldIndexer().IndexField(ctx, k.object, byAsking, func(o client.Object) []string {
			if k.asks(o) {
				return []string{byAsking}
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// watch has what every kind depends on: the CA, the groups, and the signs of another CA.
func (c *Controller) watch(mgr manager.Manager, k asker) *builder.Builder {
	named := func(namespace, name string) builder.Predicates {
		return only(func(o metav1.Object) bool { return o.GetName() == name && o.GetNamespace() == namespace })
	}
	return builder.ControllerManagedBy(mgr).Named("serviceca-"+k.name).WithOptions(wake.Backoff()).
		For(k.object, only(k.asks)).
		Watches(&corev1.Secret{}, c.all(k), named(c.Namespace, authorityName)).
		Watches(&corev1.Namespace{}, c.all(k), named("", openShiftNamespace)).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, c.all(k), named("", openShiftCRD)).
		Watches(&operatorsv1.OperatorGroup{}, c.all(k), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
}

func only(match func(metav1.Object) bool) builder.Predicates {
	return builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool { return match(o) }))
}

// all maps a change to the objects of a kind that ask: those of its namespace
// if it is a group and they have namespaces, and otherwise all.
func (c *Controller) all(k asker) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, changed client.Object) (requests []reconcile.Request) {
		list := k.list.DeepCopyObject().(client.ObjectList)
		if c.Cached.List(ctx, list, client.MatchingFields{byAsking: byAsking}, client.DisableReadYourWritesConsistency) != nil {
			return nil // The cache has not started, and will bring every object when it does.
		}
		_, isGroup := changed.(*operatorsv1.OperatorGroup)
		_ = meta.EachListItem(list, func(item runtime.Object) error { // It is a list, and nothing here fails.
			if key := client.ObjectKeyFromObject(item.(client.Object)); !isGroup || key.Namespace == "" || key.Namespace == changed.GetNamespace() {
				requests = append(requests, reconcile.Request{NamespacedName: key})
			}
			return nil
		})
		return requests
	})
}

func originatingService(_ context.Context, secret client.Object) []reconcile.Request {
	if name := annotation(secret, annotationServiceName); name != "" {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: secret.GetNamespace(), Name: name}}}
	}
	return nil
}
