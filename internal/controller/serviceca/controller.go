// Package serviceca stands in for OpenShift's service CA on a cluster that has
// none: it issues the serving certificates that Services ask for by annotation,
// and gives the CA bundle to the objects that ask for that.
package serviceca

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
)

// Either of these shows that the cluster has a service CA of its own.
const (
	openShiftCRD       = "servicecas.operator.openshift.io"
	openShiftNamespace = "openshift-service-ca"
)

const (
	// review is how often expiry is looked at.
	review = time.Hour
	// retry is for causes that no watch covers: a missing right, someone else's Secret.
	retry = 10 * time.Second
)

// Controller keeps the CA, the Services' Secrets and the injected bundles.
type Controller struct {
	// Namespace is the manager's, and holds the CA.
	Namespace      string
	Cached, Direct client.Client
	Events         events.EventRecorder

	// keeping makes workers that find no CA at once agree on one.
	keeping sync.Mutex
}

// Reconcile keeps the Secret of one Service.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	service := &corev1.Service{}
	if err := c.Cached.Get(ctx, req.NamespacedName, service); err != nil || !wantsCertificate(service) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return c.serve(ctx, service, func() error { return c.issue(ctx, service) })
}

func (c *Controller) issue(ctx context.Context, service *corev1.Service) error {
	name := annotation(service, annotationSecretName)
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return finding.New(finding.CertificateNotWritten, "", "%q cannot name a Secret: %s", name, strings.Join(faults, "; ")).
			WithRemedy("correct the annotation %s", beta+annotationSecretName)
	}
	scoped, err := c.scope(ctx, service.Namespace)
	if err != nil {
		return err
	}
	now := time.Now()
	ca, err := c.authority(ctx, now)
	if err != nil {
		return err
	}
	live, err := c.secret(ctx, client.ObjectKey{Namespace: service.Namespace, Name: name})
	if err != nil {
		return err
	}
	desired, err := keepSecret(service, live, ca, now)
	if err != nil {
		return err
	}
	return c.write(scoped, live, desired)
}

// serve does the work for an object, unless that is the cluster's own job, and
// tells on the object what needs a person.
func (c *Controller) serve(ctx context.Context, o client.Object, work func() error) (reconcile.Result, error) {
	if native, err := c.clusterHasOne(ctx); native || err != nil {
		return reconcile.Result{}, err
	}
	err := work()
	problem, known := errors.AsType[*finding.Finding](err)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return reconcile.Result{}, nil
	case known:
	case err == nil || apply.Passing(err):
		return wake.Result(review, err)
	default:
		problem = finding.New(finding.CertificateNotWritten, "", "%v", err).WithRemedy("remove the cause, and the write is made")
	}
	c.Events.Eventf(o, nil, corev1.EventTypeWarning, string(problem.Code), "Certify", "%s", finding.EventText(problem.Error()))
	return reconcile.Result{RequeueAfter: retry}, nil
}

func (c *Controller) clusterHasOne(ctx context.Context) (bool, error) {
	err := c.Cached.Get(ctx, client.ObjectKey{Name: openShiftNamespace}, &corev1.Namespace{}, client.UnsafeDisableDeepCopy)
	if !apierrors.IsNotFound(err) {
		return err == nil, err
	}
	// A bundle may ship that CRD, and must not thereby turn this off for everyone.
	var crd apiextensionsv1.CustomResourceDefinition
	err = c.Cached.Get(ctx, client.ObjectKey{Name: openShiftCRD}, &crd, client.UnsafeDisableDeepCopy)
	return err == nil && !managed(&crd), client.IgnoreNotFound(err)
}

// scope returns a context that writes with the rights of the namespace's group.
func (c *Controller) scope(ctx context.Context, namespace string) (context.Context, error) {
	group, unusable, err := cluster.Group(ctx, c.Cached, namespace)
	if err != nil {
		return nil, err
	}
	if group.Name == "" {
		return nil, unusable
	}
	return apply.As(ctx, group), nil
}

// authority returns the CA, which it first makes or rotates if that is due.
func (c *Controller) authority(ctx context.Context, now time.Time) (authority, error) {
	c.keeping.Lock()
	defer c.keeping.Unlock()
	live, err := c.secret(ctx, client.ObjectKey{Namespace: c.Namespace, Name: authorityName})
	if err != nil {
		return authority{}, err
	}
	ca, desired, err := keepAuthority(c.Namespace, live, now)
	if err != nil {
		return authority{}, err
	}
	return ca, c.write(ctx, live, desired)
}

// secret returns nil if there is none. The cache has only davit's own.
func (c *Controller) secret(ctx context.Context, key client.ObjectKey) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	err := c.Cached.Get(ctx, key, secret)
	if apierrors.IsNotFound(err) {
		err = c.Direct.Get(ctx, key, secret)
	}
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return secret, nil
}

func (c *Controller) write(ctx context.Context, live, desired *corev1.Secret) error {
	switch {
	case live == nil:
		return c.Cached.Create(ctx, desired, client.FieldOwner(apply.FieldManager))
	case !equality.Semantic.DeepEqual(live, desired):
		return c.Cached.Update(ctx, desired, client.FieldOwner(apply.FieldManager))
	}
	return nil
}
