// Package succession keeps the manager from writing while OLM runs, and clears
// away what OLM left before any controller starts.
package succession

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/takeover"
)

const (
	// poll is the pace of a trial, which lasts minutes at most, and of retries.
	poll = 500 * time.Millisecond
	// suspicion is how often a scaled-up Deployment with OLM's label and without
	// its rights is looked at. They may come after it.
	suspicion = 5 * time.Second
	// lastWords bounds the withdrawing of the manager's APIs.
	lastWords = 10 * time.Second
)

var selector, _ = labels.Parse(takeover.Selector) // It is a constant.

// Guard stands between a manager and OLM.
type Guard struct {
	Direct                     client.Client
	Namespace, GlobalNamespace string
	// Service is the one in Namespace that the manager's APIServices point at.
	Service string
	Log     logr.Logger

	// trial is the one that was asked for when this process started. A pod with
	// earlier settings must not answer for a later one.
	trial   string
	cached  client.Client
	sources *source.Set
	// clear is closed once OLM has been seen stopped, and open once the controllers may write.
	clear, open chan struct{}
}

// Admit fails beside a live OLM, unless setup has asked for a trial.
func (g *Guard) Admit(ctx context.Context) error {
	g.clear, g.open = make(chan struct{}), make(chan struct{})
	olm, _, err := g.find(ctx)
	if err != nil {
		return fmt.Errorf("looking for OLM: %w", err)
	}
	_, ledger, err := g.ledger(ctx)
	if _, unreadable := errors.AsType[*finding.Finding](err); err != nil && !unreadable {
		return err
	}
	switch g.trial = ledger.Trial; {
	case !olm.Live():
		close(g.clear)
	case g.trial == "":
		return g.Yield(ctx, olm.Refusal())
	default:
		g.Log.Info("OLM runs, so only reading catalogs until it has stopped")
	}
	return nil
}

// Yield takes the error with which the manager ends. If that is for OLM's sake,
// it removes the manager's APIServices: OLM needs one of them, and no namespace
// can be deleted while either has no server.
func (g *Guard) Yield(ctx context.Context, cause error) error {
	if f, is := errors.AsType[*finding.Finding](cause); !is || f.Code != finding.OLMRunning {
		return cause
	}
	ctx, cancel := context.WithTimeout(ctx, lastWords)
	defer cancel()
	var apis apiregistrationv1.APIServiceList
	errs := []error{cause, g.Direct.List(ctx, &apis)}
	for _, api := range apis.Items {
		if s := api.Spec.Service; s != nil && s.Namespace == g.Namespace && s.Name == g.Service {
			errs = append(errs, client.IgnoreNotFound(g.Direct.Delete(ctx, &api, client.Preconditions{UID: &api.UID})))
		}
	}
	return errors.Join(errs...)
}

// Setup has mgr end once OLM comes back. It returns the manager that the
// controllers are to be added to, which starts those that write only after the takeover.
func (g *Guard) Setup(mgr manager.Manager, sources *source.Set) (manager.Manager, error) {
	g.cached, g.sources = mgr.GetClient(), sources
	// The manager's cache has only the Deployments of operators.
	own, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(),
		DefaultLabelSelector: selector, DefaultTransform: cache.TransformStripManagedFields(),
	})
	if err != nil {
		return nil, err
	}
	watch := func(ctx context.Context) error { return g.watch(ctx, own) }
	return gated{mgr, g.open}, errors.Join(mgr.Add(everyReplica(own.Start)), mgr.Add(everyReplica(watch)), mgr.Add(manager.RunnableFunc(g.succeed)))
}

type everyReplica func(context.Context) error

func (r everyReplica) Start(ctx context.Context) error { return r(ctx) }
func (everyReplica) NeedLeaderElection() bool          { return false }

// gated holds back what only a leader runs, which is all that writes.
type gated struct {
	manager.Manager
	open <-chan struct{}
}

func (m gated) Elected() <-chan struct{} { return m.open }

func (m gated) Add(r manager.Runnable) error {
	if says, is := r.(manager.LeaderElectionRunnable); is && !says.NeedLeaderElection() {
		return m.Manager.Add(r)
	}
	return m.Manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-m.open:
			return r.Start(ctx)
		case <-ctx.Done():
			return nil
		}
	}))
}

// watch runs the trial, if there is one, and then fails as soon as OLM is live.
func (g *Guard) watch(ctx context.Context, informers cache.Informers) error {
	changed := make(chan struct{}, 1)
	tell := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	informer, err := informers.GetInformer(ctx, &appsv1.Deployment{}, cache.BlockUntilSynced(false))
	if err == nil {
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: tell, UpdateFunc: func(_, d any) { tell(d) }})
	}
	if err != nil {
		return err
	}
	for {
		var again <-chan time.Time
		switch olm, suspect, err := g.find(ctx); {
		case err != nil:
			again = time.After(suspicion)
		case olm.Live() && closed(g.clear):
			return olm.Refusal()
		case olm.Live():
			g.note(ctx, g.report(ctx), "Cannot report on the catalogs")
			again = time.After(poll)
		default:
			if !closed(g.clear) {
				close(g.clear)
			}
			if suspect {
				again = time.After(suspicion)
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (g *Guard) note(ctx context.Context, err error, message string) {
	if err != nil && ctx.Err() == nil {
		g.Log.Error(err, message)
	}
}

// find returns OLM's controllers. suspect is set if something else has their label and is scaled up.
func (g *Guard) find(ctx context.Context) (olm takeover.OLM, suspect bool, _ error) {
	var deployments appsv1.DeploymentList
	if err := g.Direct.List(ctx, &deployments, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, false, err
	}
	for i := range deployments.Items {
		d := &deployments.Items[i]
		review := takeover.Credential(d)
		if err := g.Direct.Create(ctx, review); err != nil {
			return nil, false, err
		}
		if !review.Status.Allowed {
			suspect = suspect || takeover.NewController(d, nil).Live()
			continue
		}
		var pods corev1.PodList
		if err := g.Direct.List(ctx, &pods, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return nil, false, err
		}
		olm = append(olm, takeover.NewController(d, pointers(pods.Items)))
	}
	return olm, suspect, nil
}

func pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}

// ledger returns a ConfigMap without a resource version if there is none.
func (g *Guard) ledger(ctx context.Context) (*corev1.ConfigMap, takeover.Ledger, error) {
	cm := &corev1.ConfigMap{}
	if err := g.Direct.Get(ctx, types.NamespacedName{Namespace: g.Namespace, Name: takeover.LedgerName}, cm); client.IgnoreNotFound(err) != nil {
		return nil, takeover.Ledger{}, err
	}
	cm.Namespace, cm.Name = g.Namespace, takeover.LedgerName
	ledger, err := takeover.ReadLedger(cm)
	return cm, ledger, err
}
