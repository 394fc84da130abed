// Package csv runs ClusterServiceVersions. It alone writes their status and
// their Deployments, always from the live CSV, so that edits to one hold.
package csv

import (
	"context"
	"errors"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// retry is for causes that no watch covers, such as a native API or a quota.
const retry = 10 * time.Second

// Controller runs CSVs.
type Controller struct {
	Cached    client.Client
	Writer    apply.Writer
	Store     *store.Store
	Discovery cluster.Discovery

	// recorded has the namespaced permissions of stored bundles, by digest.
	recorded *lru.Cache
}

// surroundings is a CSV, which may be changed, and its namespace, which may not.
type surroundings struct {
	csv       *v1alpha1.ClusterServiceVersion
	operator  *installed.Operator
	operators installed.Operators
	plans     []v1alpha1.InstallPlan
	subs      []v1alpha1.Subscription
	groups    []operatorsv1.OperatorGroup
	now       metav1.Time
}

// Reconcile takes one CSV through every phase that needs no wait.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	s, err := c.observe(ctx, req.NamespacedName)
	if s == nil {
		return reconcile.Result{}, err
	}
	if s.csv.DeletionTimestamp != nil {
		return wake.Result(0, c.cleanUp(ctx, s.csv))
	}
	if problem := cluster.Malformed(s.csv); problem != nil {
		return wake.Result(0, c.reportMalformed(ctx, s, problem))
	}
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: req.Namespace}, &namespace); err != nil || namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, err
	}
	if err := c.keepMetadata(ctx, s); err != nil {
		return wake.Result(0, client.IgnoreNotFound(err))
	}
	saved := s.csv.Status.DeepCopy()
	after, err := c.advance(ctx, s)
	if !equality.Semantic.DeepEqual(saved, &s.csv.Status) {
		err = errors.Join(err, client.IgnoreNotFound(c.Cached.Status().Update(ctx, s.csv)))
	}
	if err == nil && s.csv.Status.Phase == v1alpha1.CSVPhaseDeleting {
		err = client.IgnoreNotFound(c.Cached.Delete(ctx, s.csv, client.Preconditions{UID: &s.csv.UID}))
	}
	return wake.Result(after, err)
}

func (c *Controller) reportMalformed(ctx context.Context, s *surroundings, problem *finding.Finding) error {
	before := s.csv.DeepCopy()
	if s.fail(v1alpha1.CSVReasonInvalidStrategy, problem); equality.Semantic.DeepEqual(before.Status, s.csv.Status) {
		return nil
	}
	return client.IgnoreNotFound(cluster.PatchMalformed(ctx, c.Writer.Direct, s.csv, "status", client.MergeFrom(before)))
}

// observe returns nil if the CSV is gone or a copy.
func (c *Controller) observe(ctx context.Context, key client.ObjectKey) (*surroundings, error) {
	var (
		plans  v1alpha1.InstallPlanList
		csvs   v1alpha1.ClusterServiceVersionList
		subs   v1alpha1.SubscriptionList
		groups operatorsv1.OperatorGroupList
	)
	// CSVs come first: the plan that made one is then seen too.
	for _, list := range []client.ObjectList{&csvs, &plans, &subs, &groups} {
		if err := c.Cached.List(ctx, list, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	s := &surroundings{operators: installed.Survey(csvs.Items), plans: plans.Items, subs: subs.Items, groups: groups.Items, now: metav1.Now()}
	s.operator = s.operators.Find(key.Name)
	for i := range csvs.Items {
		if csvs.Items[i].Name == key.Name && s.operator != nil {
			s.csv = csvs.Items[i].DeepCopy()
			return s, nil
		}
	}
	return nil, nil
}

// advance reads as the life of a CSV: the first thing that is not in order
// decides its phase.
func (c *Controller) advance(ctx context.Context, s *surroundings) (time.Duration, error) {
	if s.giveWay() {
		return 0, nil
	}
	if ip := plan.Holding(s.plans, s.csv.Name); ip != nil {
		s.awaitPlan(ip)
		return 0, nil
	}
	group, noGroup := tenancy.Of(s.csv.Namespace, s.groups)
	if s.narrowed() {
		if err := c.promote(ctx, s.csv, nil); err != nil {
			return 0, err
		}
	}
	if reason, problem := s.admission(group, noGroup); problem != nil {
		s.fail(reason, problem)
		return 0, nil
	}
	facts, err := c.gather(ctx, s.csv)
	if err != nil {
		return 0, err
	}
	if unmet := s.meetRequirements(facts); unmet != nil {
		s.awaitRequirements(unmet)
		return retry, nil
	}
	if s.awaitPredecessor() {
		return 0, nil
	}
	rollout, err := c.install(ctx, s, group)
	if err != nil {
		return s.installFailed(err)
	}
	return s.rollOut(rollout), nil
}
