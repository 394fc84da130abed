// Package copies shows each operator in the namespaces that it serves, as a
// copy of its CSV, and reports on OLMConfig whether that is turned off.
package copies

import (
	"context"
	"fmt"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/tenancy"
)

// Controller reconciles one name in one namespace at a time.
type Controller struct {
	Cached, Direct client.Client
	Events         events.EventRecorder
	// Protected namespaces keep their copies while OLMConfig turns them off.
	Protected []string

	// copies reads from a cache of their metadata, as slim leaves it.
	copies client.Client
	// templates are keyed by the UID of their original.
	templates *lru.Cache
}

// Reconcile makes, repairs or removes one copy.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	after, err := c.reconcile(ctx, req.NamespacedName)
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, nil
	}
	if err != nil {
		err = fmt.Errorf("keeping the copy %s: %w", finding.Ref(v1alpha1.ClusterServiceVersionKind, req.Namespace, req.Name), err)
	}
	return wake.Result(after, err)
}

func (c *Controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	live, taken, err := c.occupant(ctx, key)
	if err != nil || taken {
		return 0, err
	}
	if live != nil && live.DeletionTimestamp != nil {
		return 0, c.release(ctx, live)
	}
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: key.Namespace}, &namespace, client.UnsafeDisableDeepCopy); err != nil || namespace.DeletionTimestamp != nil {
		return 0, err
	}
	shown, err := c.shown(ctx, key)
	switch {
	case err != nil || shown == nil && live == nil:
		return 0, err
	case shown == nil:
		return 0, c.Direct.Delete(ctx, metadata(key), client.Preconditions{ResourceVersion: &live.ResourceVersion})
	case cluster.Malformed(shown.csv) != nil || live == nil && !shown.copiable():
		return 0, nil
	}
	if wait := shown.unsettled(time.Now()); wait > 0 {
		return wait, nil
	}
	if live == nil {
		return 0, c.create(ctx, key.Namespace, c.template(shown.csv))
	}
	return 0, c.repair(ctx, live, c.template(shown.csv))
}

// occupant returns the copy of that name, if any, or reports that a real CSV has the name.
func (c *Controller) occupant(ctx context.Context, key client.ObjectKey) (live *metav1.ObjectMeta, taken bool, _ error) {
	var unlabelled csv
	err := c.Cached.Get(ctx, key, &unlabelled, client.UnsafeDisableDeepCopy)
	if err == nil && strayed(&unlabelled) {
		m := unlabelled.ObjectMeta
		m.GenerateName = "" // It has no fingerprint.
		return &m, false, nil
	}
	if client.IgnoreNotFound(err) != nil || err == nil {
		return nil, err == nil, err
	}
	labelled := metadata(key)
	if err := c.copies.Get(ctx, key, labelled, client.UnsafeDisableDeepCopy); err != nil {
		return nil, false, client.IgnoreNotFound(err)
	}
	return &labelled.ObjectMeta, false, nil
}

// shown returns the original of which key is to be a copy, or nil.
func (c *Controller) shown(ctx context.Context, key client.ObjectKey) (*original, error) {
	var plans v1alpha1.InstallPlanList
	// A copy makes way for the real thing.
	if err := c.Cached.List(ctx, &plans, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy); err != nil || plan.Holding(plans.Items, key.Name) != nil {
		return nil, err
	}
	config, err := c.config(ctx)
	if err != nil {
		return nil, err
	}
	namesakes, err := c.originals(ctx, client.MatchingFields{byName: key.Name})
	return c.policy(config).choose(namesakes, key.Namespace), err
}

// originals returns those in scope. They share memory with the cache.
func (c *Controller) originals(ctx context.Context, scope ...client.ListOption) ([]original, error) {
	var csvs v1alpha1.ClusterServiceVersionList
	if err := c.Cached.List(ctx, &csvs, append(scope, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, err
	}
	var out []original
	for i := range csvs.Items {
		o := original{csv: &csvs.Items[i]}
		if o.IsCopied() {
			continue
		}
		var groups operatorsv1.OperatorGroupList
		if err := c.Cached.List(ctx, &groups, client.InNamespace(o.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		for j := range groups.Items {
			o.groups = append(o.groups, tenancy.Published(&groups.Items[j]))
		}
		out = append(out, o)
	}
	return out, nil
}

// config returns nil if there is none.
func (c *Controller) config(ctx context.Context) (*operatorsv1.OLMConfig, error) {
	config := &operatorsv1.OLMConfig{}
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: cluster.OLMConfigName}, config); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return config, nil
}

func (c *Controller) policy(config *operatorsv1.OLMConfig) policy {
	return policy{disabled: !config.CopiedCSVsAreEnabled(), protected: c.Protected}
}

func (c *Controller) template(original *csv) *template {
	if known, found := c.templates.Get(original.UID); found && known.(*template).original.ResourceVersion == original.ResourceVersion {
		return known.(*template)
	}
	t := newTemplate(original)
	c.templates.Add(original.UID, t)
	return t
}
