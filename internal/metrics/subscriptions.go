package metrics

import (
	"context"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
)

var (
	subscriptionCount = describe("subscription_count", "Subscriptions.")
	subscriptionSyncs = describe("subscription_sync_total", "Changes to a Subscription, each of which has it reconciled.",
		"name", "installed", "channel", "package", "approval")

	subscriptionReady   = describe("davit_subscription_ready", "Whether a Subscription's installed version runs.", "namespace", "name", "package")
	subscriptionBlocked = describe("davit_subscription_blocked", "A Subscription whose install or upgrade cannot proceed.", "namespace", "name", "package", "code")
	subscriptionHeld    = describe("davit_subscription_held", "A Subscription for which a newer version waits.", "namespace", "name", "package", "reason")
)

// subscriptions counts the changes to each Subscription.
type subscriptions struct {
	mu      sync.Mutex
	changes map[toolscache.ObjectName]float64
}

func newSubscriptions(ctx context.Context, c cache.Informers) (*subscriptions, error) {
	informer, err := c.GetInformer(ctx, &v1alpha1.Subscription{})
	if err != nil {
		return nil, err
	}
	s := &subscriptions{changes: map[toolscache.ObjectName]float64{}}
	_, err = informer.AddEventHandler(s)
	return s, err
}

// OnAdd has nothing to note: read counts the first sight itself.
func (*subscriptions) OnAdd(any, bool) {}

func (s *subscriptions) OnUpdate(_, object any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes[toolscache.MetaObjectToName(object.(*v1alpha1.Subscription))]++
}

func (s *subscriptions) OnDelete(object any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
		delete(s.changes, name)
	}
}

func (s *subscriptions) syncs(sub *v1alpha1.Subscription) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 1 + s.changes[toolscache.MetaObjectToName(sub)]
}

func (s *subscriptions) read(ctx context.Context, r client.Reader, out samples) error {
	var subs v1alpha1.SubscriptionList
	if err := r.List(ctx, &subs, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	out.gauge(subscriptionCount, float64(len(subs.Items)))
	// OLM's series has no namespace, so twins in several share one.
	syncs := map[[5]string]float64{}
	for i := range subs.Items {
		sub, spec := &subs.Items[i], v1alpha1.SubscriptionSpec{}
		if sub.Spec != nil {
			spec = *sub.Spec
		}
		syncs[[...]string{sub.Name, sub.Status.InstalledCSV, spec.Channel, spec.Package, string(spec.InstallPlanApproval)}] += s.syncs(sub)
		out.gauge(subscriptionReady, oneIf(sub.Status.GetCondition(davit.ConditionReady).Status == corev1.ConditionTrue), sub.Namespace, sub.Name, spec.Package)
		if c := sub.Status.GetCondition(davit.ConditionBlocked); c.Status == corev1.ConditionTrue {
			out.gauge(subscriptionBlocked, 1, sub.Namespace, sub.Name, spec.Package, c.Reason)
		}
		if c := sub.Status.GetCondition(davit.ConditionUpgradeHeld); c.Status == corev1.ConditionTrue {
			out.gauge(subscriptionHeld, 1, sub.Namespace, sub.Name, spec.Package, c.Reason)
		}
	}
	for labels, count := range syncs {
		out.counter(subscriptionSyncs, count, labels[:]...)
	}
	return nil
}
