package serviceca

import (
	"bytes"
	"context"
	"errors"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/render"
)

const keyBundle = "service-ca.crt"

// reconcileConfigMap keeps the bundle in one. Only their metadata is cached.
func (c *Controller) reconcileConfigMap(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	live := &corev1.ConfigMap{}
	if err := c.Direct.Get(ctx, req.NamespacedName, live); err != nil || !wantsBundle(live) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return c.serve(ctx, live, func() error {
		scoped, ca, err := c.bundleFor(ctx, live.Namespace)
		if err != nil || live.Data[keyBundle] == string(ca) {
			return err
		}
		next := live.DeepCopy()
		if next.Data == nil {
			next.Data = map[string]string{}
		}
		next.Data[keyBundle] = string(ca)
		return patch(scoped, c.Direct, live, next)
	})
}

// call is a place in a cluster-scoped object from which the API server calls a Service.
type call struct {
	service client.ObjectKey
	bundle  *[]byte
}

func calls(o client.Object) []call {
	var out []call
	webhook := func(config *admissionv1.WebhookClientConfig) {
		if s := config.Service; s != nil {
			out = append(out, call{client.ObjectKey{Namespace: s.Namespace, Name: s.Name}, &config.CABundle})
		}
	}
	switch o := o.(type) {
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range o.Webhooks {
			webhook(&o.Webhooks[i].ClientConfig)
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range o.Webhooks {
			webhook(&o.Webhooks[i].ClientConfig)
		}
	case *apiregistrationv1.APIService:
		// The API server refuses a bundle beside insecureSkipTLSVerify.
		if s := o.Spec.Service; s != nil && !o.Spec.InsecureSkipTLSVerify {
			out = append(out, call{client.ObjectKey{Namespace: s.Namespace, Name: s.Name}, &o.Spec.CABundle})
		}
	case *apiextensionsv1.CustomResourceDefinition:
		if c := o.Spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil && c.Webhook.ClientConfig.Service != nil {
			config := c.Webhook.ClientConfig
			out = append(out, call{client.ObjectKey{Namespace: config.Service.Namespace, Name: config.Service.Name}, &config.CABundle})
		}
	}
	return out
}

// callerReconciler keeps the bundle in the objects of one kind that has calls.
func (c *Controller) callerReconciler(kind client.Object) reconcile.Func {
	return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		live := kind.DeepCopyObject().(client.Object)
		if err := c.Cached.Get(ctx, req.NamespacedName, live); err != nil || !wantsBundle(live) {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		return c.serve(ctx, live, func() error {
			var errs []error
			for i := range calls(live) {
				next, err := c.injectCall(ctx, live, i)
				if errs = append(errs, err); err == nil {
					live = next
				}
			}
			return errors.Join(errs...)
		})
	}
}

// injectCall returns the object as it is afterwards. A call gets the bundle only
// where its Service has a certificate of this CA: any other would then fail.
// It is written with the rights of the group that the Service is in.
func (c *Controller) injectCall(ctx context.Context, live client.Object, i int) (client.Object, error) {
	next := live.DeepCopyObject().(client.Object)
	called := calls(next)[i]
	var service corev1.Service
	if err := c.Cached.Get(ctx, called.service, &service, client.UnsafeDisableDeepCopy); err != nil {
		return live, client.IgnoreNotFound(err)
	}
	// The CSV controller keeps the bundles for the Services that it makes.
	if _, ofCSV := render.LabelledOwner(&service); ofCSV || !wantsCertificate(&service) {
		return live, nil
	}
	scoped, ca, err := c.bundleFor(ctx, service.Namespace)
	if err != nil || bytes.Equal(*called.bundle, ca) {
		return live, err
	}
	*called.bundle = ca
	return next, patch(scoped, c.Cached, live, next)
}

func (c *Controller) bundleFor(ctx context.Context, namespace string) (scoped context.Context, bundle []byte, err error) {
	if scoped, err = c.scope(ctx, namespace); err != nil {
		return nil, nil, err
	}
	ca, err := c.authority(ctx, time.Now())
	return scoped, ca.bundle(), err
}

// patch sends the bundle alone, since CRDs are cached without their schemas.
func patch(ctx context.Context, c client.Client, live, next client.Object) error {
	return c.Patch(ctx, next, client.StrategicMergeFrom(live, client.MergeFromWithOptimisticLock{}), client.FieldOwner(apply.FieldManager))
}
