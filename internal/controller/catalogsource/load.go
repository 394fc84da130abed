package catalogsource

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// loadController keeps a job running for each source. It writes nothing to the cluster.
type loadController struct {
	cached      client.Reader
	directories map[types.NamespacedName]string
	jobs        *jobs

	marketplacePoll time.Duration
}

func (c *loadController) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	cs := &v1alpha1.CatalogSource{}
	err := c.cached.Get(ctx, req.NamespacedName, cs)
	if apierrors.IsNotFound(err) {
		c.jobs.forget(req.NamespacedName)
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	if awaitsImage(cs) {
		return reconcile.Result{}, nil
	}
	o := originOf(cs)
	versions, err := c.configMapVersions(ctx, o)
	if err != nil {
		return reconcile.Result{}, err
	}
	watch := ""
	if o.sourceType == davit.SourceTypeDirectory {
		watch = c.directories[o.key]
	}
	poll, _ := pollInterval(cs) // The status reports a bad one.
	rev := revision{configMaps: versions, refresh: cs.Annotations[davit.AnnotationRefresh], poll: poll}
	if o.sourceType == davit.SourceTypeMarketplace {
		rev.token, rev.poll = cs.Annotations[davit.AnnotationTokenVersion], c.marketplacePoll
	}
	c.jobs.ensure(o, rev, watch)
	return reconcile.Result{}, nil
}

// configMapVersions changes whenever a ConfigMap of the source does.
func (c *loadController) configMapVersions(ctx context.Context, o origin) (string, error) {
	var versions []string
	for _, name := range o.configMaps() {
		cm := configMapMetadata(metav1.ObjectMeta{})
		if err := c.cached.Get(ctx, client.ObjectKey{Namespace: o.key.Namespace, Name: name}, cm); client.IgnoreNotFound(err) != nil {
			return "", err
		}
		versions = append(versions, cm.ResourceVersion)
	}
	return strings.Join(versions, ","), nil
}

// readersOf returns the sources whose content comes from a ConfigMap.
func (c *loadController) readersOf(ctx context.Context, cm client.Object) []reconcile.Request {
	var sources v1alpha1.CatalogSourceList
	if err := c.cached.List(ctx, &sources, client.InNamespace(cm.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list CatalogSources")
	}
	var requests []reconcile.Request
	for i := range sources.Items {
		if o := originOf(&sources.Items[i]); slices.Contains(o.configMaps(), cm.GetName()) {
			requests = append(requests, reconcile.Request{NamespacedName: o.key})
		}
	}
	return requests
}

// enqueueCached has the sources that were deleted while no manager ran removed from disk.
func (c *loadController) enqueueCached(_ context.Context, q queue) error {
	for _, key := range c.jobs.cache.keys() {
		q.Add(reconcile.Request{NamespacedName: key})
	}
	return nil
}

func configMapMetadata(meta metav1.ObjectMeta) *metav1.PartialObjectMetadata {
	cm := &metav1.PartialObjectMetadata{ObjectMeta: *meta.DeepCopy()}
	cm.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	return cm
}
