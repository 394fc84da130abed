package apiserver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/finding"
)

const (
	serviceName = chart.Service
	secretName  = chart.CertificateSecret
	// certificateCheck is how often the certificate's expiry is looked at.
	certificateCheck = 12 * time.Hour
)

// errForeign stops the update of an APIService that is not this manager's.
var errForeign = errors.New("the APIService points elsewhere")

// registration keeps the Secret, the Service and the APIServices by which the
// cluster reaches the server. It writes only what differs, and runs in the leader.
type registration struct {
	Options
	client client.Client
	events events.EventRecorder
	server *server
	log    logr.Logger
	reach  reach
	// told is the last trouble that was logged, by APIService.
	told map[string]string
}

func apiServiceName(gv schema.GroupVersion) string { return gv.Version + "." + gv.Group }

// Reconcile implements reconcile.Reconciler.
func (r *registration) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	if gone, err := r.leaving(ctx, r.Namespace, &corev1.Namespace{}); err != nil {
		return reconcile.Result{}, err
	} else if gone {
		return reconcile.Result{}, r.unregister(ctx, "the manager's namespace is being deleted")
	}
	var owners []metav1.OwnerReference
	if r.OwnerBinding != "" {
		binding := &rbacv1.ClusterRoleBinding{}
		if gone, err := r.leaving(ctx, r.OwnerBinding, binding); err != nil {
			return reconcile.Result{}, err
		} else if gone {
			return reconcile.Result{RequeueAfter: r.reach.patience}, r.unregister(ctx, "ClusterRoleBinding "+r.OwnerBinding+" is gone")
		}
		owners = append(owners, metav1.OwnerReference{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding", Name: binding.Name, UID: binding.UID})
	}
	if r.server.port.Load() == 0 {
		return reconcile.Result{}, nil
	}
	next, err := r.register(ctx, owners)
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		// Something changed meanwhile, and its event brings another turn.
		return reconcile.Result{RequeueAfter: r.reach.patience}, nil
	case err != nil:
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: next}, nil
}

// leaving reads a cluster-scoped object, and tells whether it is gone or going.
func (r *registration) leaving(ctx context.Context, name string, object client.Object) (bool, error) {
	err := r.client.Get(ctx, client.ObjectKey{Name: name}, object)
	return apierrors.IsNotFound(err) || object.GetDeletionTimestamp() != nil, client.IgnoreNotFound(err)
}

// register returns how soon it wants another turn.
func (r *registration) register(ctx context.Context, owners []metav1.OwnerReference) (time.Duration, error) {
	caBundle, err := r.ensureCertificate(ctx, owners)
	if err != nil {
		return 0, fmt.Errorf("keeping Secret %s/%s: %w", r.Namespace, secretName, err)
	}
	if err := r.ensureService(ctx); err != nil {
		return 0, fmt.Errorf("keeping Service %s/%s: %w", r.Namespace, serviceName, err)
	}
	if left := r.reach.withdrawn(time.Now()); left > 0 {
		return left, r.unregister(ctx, "the cluster cannot reach it")
	}
	var unavailable *apiregistrationv1.APIService
	for _, gv := range groupVersions {
		api, err := r.ensureAPIService(ctx, gv, caBundle, owners)
		if err != nil {
			return 0, fmt.Errorf("keeping APIService %s: %w", apiServiceName(gv), err)
		}
		if r.owns(api) && !helper.IsAPIServiceConditionTrue(api, apiregistrationv1.Available) {
			unavailable = api
		}
	}
	if unavailable == nil {
		r.reach.available()
		r.server.state.unreachable.Store(false)
		return certificateCheck, nil
	}
	if left := r.reach.unavailable(time.Now()); left > 0 {
		return left, nil
	}
	r.reportWithdrawal(ctx, unavailable)
	return r.reach.pause, r.unregister(ctx, "the cluster cannot reach it")
}

// reportWithdrawal puts the cause on the Service, since the APIService that shows it is about to go.
func (r *registration) reportWithdrawal(ctx context.Context, api *apiregistrationv1.APIService) {
	f := finding.New(finding.ManagerAPIUnreachable, "", "the APIs are withdrawn for %s, which does not hold up installs: %s", r.reach.pause, r.unreached(api)).
		WithRemedy("let the API server reach port %d", r.server.port.Load())
	r.server.state.unreachable.Store(true)
	r.log.Error(f, "The cluster cannot reach the manager", "code", f.Code)
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: serviceName}}
	_ = r.client.Get(ctx, client.ObjectKeyFromObject(service), service) // Its UID only helps kubectl describe.
	r.events.Eventf(service, nil, corev1.EventTypeWarning, string(f.Code), "Withdraw", "%s", finding.EventText(f.Error()))
}

func (r *registration) ensureCertificate(ctx context.Context, owners []metav1.OwnerReference) (caBundle []byte, err error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: secretName}, Type: corev1.SecretTypeTLS}
	_, err = controllerutil.CreateOrUpdate(ctx, r.client, secret, func() (err error) {
		secret.OwnerReferences = owners
		// The cluster expects this name, whatever host it dials.
		secret.Data, err = renew(secret.Data, serviceName+"."+r.Namespace+".svc", time.Now())
		return err
	})
	if err != nil {
		return nil, err
	}
	return secret.Data[caCertKey], r.server.useSecret(secret)
}

// ensureService uses an ExternalName, because endpoints cannot be on loopback.
// The cluster dials that name as it is, at the APIService's port.
func (r *registration) ensureService(ctx context.Context) error {
	if r.InCluster {
		return nil // The chart has it.
	}
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: serviceName}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, service, func() error {
		service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeExternalName, r.Advertise
		return nil
	})
	return err
}

// address is where the cluster is told to go, in words.
func (r *registration) address() string {
	host := r.Advertise
	if r.InCluster {
		host = "the manager's pods"
	}
	return fmt.Sprintf("%s on port %d", host, r.server.port.Load())
}

// ensureAPIService returns the APIService as it now is, which may be someone else's.
func (r *registration) ensureAPIService(ctx context.Context, gv schema.GroupVersion, caBundle []byte, owners []metav1.OwnerReference) (*apiregistrationv1.APIService, error) {
	port := r.server.port.Load()
	if r.InCluster {
		port = chart.ServicePort
	}
	api := &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: apiServiceName(gv)}}
	result, err := controllerutil.CreateOrUpdate(ctx, r.client, api, func() error {
		if api.UID != "" && !r.owns(api) {
			return errForeign
		}
		api.OwnerReferences = owners
		api.Spec = apiregistrationv1.APIServiceSpec{
			Group: gv.Group, Version: gv.Version,
			Service:  &apiregistrationv1.ServiceReference{Namespace: r.Namespace, Name: serviceName, Port: &port},
			CABundle: caBundle,
			// Below all of Kubernetes' own groups, so that it takes none of their names.
			GroupPriorityMinimum: 2000, VersionPriority: 15,
		}
		return nil
	})
	if err != nil && !errors.Is(err, errForeign) {
		return nil, err
	}
	if result != controllerutil.OperationResultNone {
		r.log.Info("Registered an API", "apiService", api.Name, "address", r.address())
	} else if trouble := r.trouble(api); trouble != r.told[api.Name] {
		r.told[api.Name] = trouble
		if trouble != "" {
			r.log.Info("An API is not served, which does not hold up installs", "apiService", api.Name, "cause", trouble)
		}
	}
	return api, nil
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
		return r.unreached(api)
	}
	return ""
}

func (r *registration) unreached(api *apiregistrationv1.APIService) string {
	text := "the cluster has not reached " + r.address()
	if available := helper.GetAPIServiceConditionByType(api, apiregistrationv1.Available); available != nil {
		text += ": " + available.Message
	}
	return text
}

func (r *registration) owns(api *apiregistrationv1.APIService) bool {
	service := api.Spec.Service
	return service != nil && service.Namespace == r.Namespace && service.Name == serviceName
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
func (r *registration) unregister(ctx context.Context, why string) error {
	owned, err := r.owned(ctx)
	if err != nil {
		return err
	}
	for _, api := range owned {
		if err := r.client.Delete(ctx, api, client.Preconditions{UID: &api.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting APIService %s: %w", api.Name, err)
		}
		r.log.Info("Unregistered an API", "apiService", api.Name, "cause", why)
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
