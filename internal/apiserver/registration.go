package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	serviceName = "davit-api"
	secretName  = "davit-api-tls"
	// certificateCheck is how often the certificate's expiry is looked at.
	certificateCheck = 12 * time.Hour
)

// errForeign stops the update of an APIService that is not this manager's.
var errForeign = errors.New("the APIService points elsewhere")

// registration keeps the Secret, the Service and the APIServices by which the
// cluster reaches the server. It writes only what differs.
type registration struct {
	client               client.Client
	namespace, advertise string
	server               *server
	log                  logr.Logger
	// told is the last trouble that was logged, by APIService.
	told map[string]string
}

func apiServiceName(gv schema.GroupVersion) string { return gv.Version + "." + gv.Group }

func (r *registration) setup(mgr manager.Manager) error {
	only := func(name string) cache.ByObject {
		return cache.ByObject{
			Namespaces: map[string]cache.Config{r.namespace: {}},
			Field:      fields.OneTermEqualSelector("metadata.name", name),
		}
	}
	own, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(),
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject:         map[client.Object]cache.ByObject{&corev1.Secret{}: only(secretName), &corev1.Service{}: only(serviceName)},
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(own); err != nil {
		return err
	}
	var apiServices []string
	for _, gv := range groupVersions {
		apiServices = append(apiServices, apiServiceName(gv))
	}
	return builder.ControllerManagedBy(mgr).
		Named("apiserver-registration").
		WithOptions(controller.Options{SkipNameValidation: new(true)}).
		WatchesRawSource(source.Func(r.onceServing)).
		WatchesRawSource(watch(mgr.GetCache(), &corev1.Namespace{}, r.namespace)).
		WatchesRawSource(watch(own, &corev1.Secret{}, secretName)).
		WatchesRawSource(watch(own, &corev1.Service{}, serviceName)).
		WatchesRawSource(watch(own, &apiregistrationv1.APIService{}, apiServices...)).
		Complete(r)
}

// watch asks for a reconcile when an object with one of these names changes.
func watch(c cache.Cache, kind client.Object, names ...string) source.Source {
	return source.Kind(c, kind, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		if !slices.Contains(names, o.GetName()) {
			return nil
		}
		return []reconcile.Request{{}}
	}))
}

func (r *registration) onceServing(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	go func() {
		select {
		case <-r.server.serving:
			queue.Add(reconcile.Request{})
		case <-ctx.Done():
		}
	}()
	return nil
}

// Reconcile implements reconcile.Reconciler.
func (r *registration) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var namespace corev1.Namespace
	err := r.client.Get(ctx, client.ObjectKey{Name: r.namespace}, &namespace)
	switch {
	case apierrors.IsNotFound(err), err == nil && namespace.DeletionTimestamp != nil:
		return reconcile.Result{}, r.unregister(ctx)
	case err != nil:
		return reconcile.Result{}, err
	case r.server.port.Load() == 0:
		return reconcile.Result{}, nil
	}
	err = r.register(ctx)
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		// Something changed meanwhile, and its event brings another turn.
	case err != nil:
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: certificateCheck}, nil
}

func (r *registration) register(ctx context.Context) error {
	caBundle, err := r.ensureCertificate(ctx)
	if err != nil {
		return fmt.Errorf("keeping Secret %s/%s: %w", r.namespace, secretName, err)
	}
	if err := r.ensureService(ctx); err != nil {
		return fmt.Errorf("keeping Service %s/%s: %w", r.namespace, serviceName, err)
	}
	for _, gv := range groupVersions {
		if err := r.ensureAPIService(ctx, gv, caBundle); err != nil {
			return fmt.Errorf("keeping APIService %s: %w", apiServiceName(gv), err)
		}
	}
	return nil
}

func (r *registration) ensureCertificate(ctx context.Context) (caBundle []byte, err error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: secretName}, Type: corev1.SecretTypeTLS}
	_, err = controllerutil.CreateOrUpdate(ctx, r.client, secret, func() (err error) {
		// The cluster expects this name, whatever host it dials.
		secret.Data, err = renew(secret.Data, serviceName+"."+r.namespace+".svc", time.Now())
		return err
	})
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, err
	}
	r.server.setCertificate(&certificate)
	return secret.Data[caCertKey], nil
}

// ensureService uses an ExternalName, because endpoints cannot be on loopback.
// The cluster dials that name as it is, at the APIService's port.
func (r *registration) ensureService(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: serviceName}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, service, func() error {
		service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeExternalName, r.advertise
		return nil
	})
	return err
}

func (r *registration) ensureAPIService(ctx context.Context, gv schema.GroupVersion, caBundle []byte) error {
	api := &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: apiServiceName(gv)}}
	result, err := controllerutil.CreateOrUpdate(ctx, r.client, api, func() error {
		if api.UID != "" && !r.owns(api) {
			return errForeign
		}
		api.Spec = apiregistrationv1.APIServiceSpec{
			Group: gv.Group, Version: gv.Version,
			Service:  &apiregistrationv1.ServiceReference{Namespace: r.namespace, Name: serviceName, Port: new(r.server.port.Load())},
			CABundle: caBundle,
			// Below all of Kubernetes' own groups, so that it takes none of their names.
			GroupPriorityMinimum: 2000, VersionPriority: 15,
		}
		return nil
	})
	if err != nil && !errors.Is(err, errForeign) {
		return err
	}
	if result != controllerutil.OperationResultNone {
		r.log.Info("Registered an API", "apiService", api.Name, "host", r.advertise, "port", r.server.port.Load())
	} else if trouble := r.trouble(api); trouble != r.told[api.Name] {
		r.told[api.Name] = trouble
		if trouble != "" {
			r.log.Info("An API is not served, which does not hold up installs", "apiService", api.Name, "cause", trouble)
		}
	}
	return nil
}

// trouble says why the cluster does not send an API's requests here, if it does not.
func (r *registration) trouble(api *apiregistrationv1.APIService) string {
	available := helper.GetAPIServiceConditionByType(api, apiregistrationv1.Available)
	switch service := api.Spec.Service; {
	case service == nil:
		return "the cluster serves this API itself, probably from a CRD; remove that to let davit serve it"
	case !r.owns(api):
		return fmt.Sprintf("it points at Service %s/%s, which is not this manager's; delete the APIService to let davit serve it", service.Namespace, service.Name)
	case available != nil && available.Status != apiregistrationv1.ConditionTrue:
		return fmt.Sprintf("the cluster has not reached %s on port %d: %s", r.advertise, r.server.port.Load(), available.Message)
	}
	return ""
}

func (r *registration) owns(api *apiregistrationv1.APIService) bool {
	service := api.Spec.Service
	return service != nil && service.Namespace == r.namespace && service.Name == serviceName
}

// owned returns the APIServices that point at this manager.
func (r *registration) owned(ctx context.Context) ([]*apiregistrationv1.APIService, error) {
	var out []*apiregistrationv1.APIService
	for _, gv := range groupVersions {
		api := &apiregistrationv1.APIService{}
		if err := r.client.Get(ctx, client.ObjectKey{Name: apiServiceName(gv)}, api); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if r.owns(api) {
			out = append(out, api)
		}
	}
	return out, nil
}

// unregister removes the APIServices. An owner reference to the namespace would
// not do: it acts once the namespace is gone, and no namespace goes while an
// APIService is unavailable, as these are without their Service.
func (r *registration) unregister(ctx context.Context) error {
	owned, err := r.owned(ctx)
	if err != nil {
		return err
	}
	for _, api := range owned {
		if err := r.client.Delete(ctx, api, client.Preconditions{UID: &api.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting APIService %s: %w", api.Name, err)
		}
		r.log.Info("Unregistered an API, because the manager's namespace is being deleted", "apiService", api.Name)
	}
	return nil
}

// registeredPort returns the port of an earlier run, or 0. An error here costs
// only a write, and Reconcile reports it.
func (r *registration) registeredPort(ctx context.Context) int32 {
	owned, _ := r.owned(ctx)
	for _, api := range owned {
		if port := api.Spec.Service.Port; port != nil {
			return *port
		}
	}
	return 0
}
