// Package csv runs ClusterServiceVersions. It alone writes their status,
// Deployments, webhooks and certificates, always from the live CSV, so that edits to one hold.
package csv

import (
	"context"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/heal"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/metrics"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// retry is for causes that no watch covers, such as the verdict of a webhook.
const retry = 10 * time.Second

// Controller runs CSVs.
type Controller struct {
	Cached    client.Client
	Writer    apply.Writer
	Store     *store.Store
	Discovery cluster.Discovery
	Events    events.EventRecorder
	Counters  *metrics.Counters
	Healer    *heal.Healer

	lookout *wake.Lookout
	proxy   clusterProxy
	// recorded has the namespaced permissions of stored bundles, by digest.
	recorded *lru.Cache
	// released has the UIDs of CSVs that went with their finalizer. That write
	// gets no resource version, so the cache may show them a moment longer.
	released *lru.Cache
}

// surroundings is a CSV, which may be changed, and its namespace, which may not.
type surroundings struct {
	csv        *v1alpha1.ClusterServiceVersion
	operator   *installed.Operator
	operators  installed.Operators
	csvs       []v1alpha1.ClusterServiceVersion
	plans      []v1alpha1.InstallPlan
	subs       []v1alpha1.Subscription
	conditions []operatorsv2.OperatorCondition
	group      tenancy.Group
	// noGroup is why group is not usable.
	noGroup *finding.Finding
	now     metav1.Time
	// changes are the phases and reasons that this pass has gone through.
	changes []v1alpha1.ClusterServiceVersionCondition
}

// Reconcile takes one CSV through every phase that needs no wait.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	s, err := c.observe(ctx, req.NamespacedName)
	switch {
	case err != nil:
		return reconcile.Result{}, err
	case s == nil:
		c.Healer.Forget(req.NamespacedName)
		c.lookout.Keep(req)
		return wake.Result(0, c.cleanUpAfter(ctx, req.NamespacedName))
	}
	after, err := c.pass(ctx, req, s)
	c.Healer.Notices.NoteError(s.csv, err)
	return wake.Result(after, err)
}

// pass returns when to look again.
func (c *Controller) pass(ctx context.Context, req reconcile.Request, s *surroundings) (time.Duration, error) {
	if s.csv.DeletionTimestamp != nil {
		return 0, c.cleanUp(ctx, s)
	}
	if problem := cluster.Malformed(s.csv); problem != nil {
		return 0, c.reportMalformed(ctx, s, problem)
	}
	var namespace corev1.Namespace
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: req.Namespace}, &namespace); err != nil || namespace.DeletionTimestamp != nil {
		return 0, err
	}
	if err := c.keepMetadata(ctx, s); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	saved := s.csv.Status.DeepCopy()
	after, err := c.advance(ctx, s)
	c.lookout.Keep(req, s.interests()...)
	// Without a phase, the CSV only waits a moment for its predecessor.
	if s.phase() != v1alpha1.CSVPhaseNone && !equality.Semantic.DeepEqual(saved, &s.csv.Status) {
		if saveErr := c.Cached.Status().Update(ctx, s.csv); saveErr != nil {
			return 0, client.IgnoreNotFound(saveErr)
		}
		c.announce(s)
	}
	switch {
	case err != nil:
	case s.phase() == v1alpha1.CSVPhaseDeleting:
		err = client.IgnoreNotFound(c.Cached.Delete(ctx, s.csv, client.Preconditions{UID: &s.csv.UID}))
	case s.phase() == v1alpha1.CSVPhaseSucceeded && s.operator.CSV.Name == s.csv.Name:
		var again time.Duration
		again, err = c.moveStorage(ctx, s)
		after = wake.Sooner(after, again)
	}
	return after, err
}

// announce makes an Event of each change of phase or reason.
func (c *Controller) announce(s *surroundings) {
	for _, change := range s.changes {
		kind := corev1.EventTypeNormal
		if change.Phase == v1alpha1.CSVPhaseFailed || change.Reason == v1alpha1.CSVReasonRequirementsNotMet {
			kind = corev1.EventTypeWarning
		}
		c.Events.Eventf(s.csv, nil, kind, string(change.Reason), string(change.Phase), "%s", finding.EventText(change.Message))
		if change.Phase == v1alpha1.CSVPhaseReplacing {
			c.Counters.Upgrades.Inc()
		}
	}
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
		plans      v1alpha1.InstallPlanList
		csvs       v1alpha1.ClusterServiceVersionList
		subs       v1alpha1.SubscriptionList
		conditions operatorsv2.OperatorConditionList
	)
	if key.Namespace == "" {
		return nil, nil // Labels may name no namespace, and a list would take that for all.
	}
	// CSVs come first: the plan that made one is then seen too.
	for _, list := range []client.ObjectList{&csvs, &plans, &subs, &conditions} {
		if err := c.Cached.List(ctx, list, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	s := &surroundings{operators: installed.Survey(csvs.Items), csvs: csvs.Items, plans: plans.Items, subs: subs.Items, conditions: conditions.Items, now: metav1.Now()}
	i := slices.IndexFunc(csvs.Items, func(csv v1alpha1.ClusterServiceVersion) bool { return csv.Name == key.Name })
	if s.operator = s.operators.Find(key.Name); s.operator == nil {
		return nil, nil
	}
	s.csv = csvs.Items[i].DeepCopy()
	var err error
	s.group, s.noGroup, err = cluster.Group(ctx, c.Cached, key.Namespace)
	return s, err
}

// advance reads as the life of a CSV: the first thing that is not in order
// decides its phase.
func (c *Controller) advance(ctx context.Context, s *surroundings) (time.Duration, error) {
	// Even a CSV that is stuck or being replaced loses what its group no longer reaches.
	if s.group.Name != "" {
		if err := c.withdraw(ctx, s.csv, func(o render.Resource) bool { return s.group.Covers(o.GetNamespace()) }); err != nil {
			return 0, err
		}
	}
	if s.giveWay() {
		return 0, c.dropDeadWebhooks(ctx, s)
	}
	if ip := plan.Holding(s.plans, s.csv.Name); ip != nil {
		// Once the plan has failed, the old version has its Services back.
		if s.noGroup == nil && ip.Status.Phase != v1alpha1.InstallPlanPhaseFailed {
			if err := c.prepareConverters(apply.As(ctx, s.group), s); err != nil {
				return s.installFailed(err)
			}
		}
		s.awaitPlan(ip)
		return 0, nil
	}
	if admitted, after, err := c.admit(ctx, s); !admitted {
		return after, err
	}
	facts, err := c.gather(ctx, s.csv)
	if err != nil {
		return 0, err
	}
	// After gathering, so that nothing counts as missing which could have been restored.
	healing := c.heal(ctx, s)
	if healing.Restored {
		return time.Millisecond, nil
	}
	if unmet := s.meetRequirements(facts); unmet != nil {
		s.awaitRequirements(s.unhealed(unmet, healing))
		return wake.Sooner(retry, healing.After), nil
	}
	if s.awaitPredecessor() {
		return healing.After, nil
	}
	rollout, after, err := c.install(ctx, s)
	if err != nil {
		return s.installFailed(err)
	}
	return wake.Sooner(wake.Sooner(after, healing.After), s.rollOut(rollout)), nil
}

// admit reports whether the CSV may run in its namespace and have its APIs.
func (c *Controller) admit(ctx context.Context, s *surroundings) (admitted bool, after time.Duration, _ error) {
	if s.noGroup == nil && !s.group.Settled {
		return false, s.awaitGroup(), nil
	}
	if problem := s.admission(); problem != nil {
		s.refuse(problem)
		return false, 0, nil
	}
	providers, err := cluster.Holders(ctx, c.Cached, tenancy.APIs(s.csv))
	if err != nil {
		return false, 0, err
	}
	if problem := s.group.Claim(s.csv, providers); problem != nil {
		s.refuse(problem)
		return false, 0, c.stop(ctx, s)
	}
	if !s.group.Provides(tenancy.APIs(s.csv)...) {
		return false, s.awaitGroup(), nil
	}
	problem, err := c.claimedAPIService(ctx, s)
	if problem != nil {
		s.refuse(problem)
	}
	return problem == nil && err == nil, 0, err
}
