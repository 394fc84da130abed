// Package migrate rewrites the objects of a CRD in its storage version where
// an administrator has asked for that, so that an older version can be dropped.
package migrate

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
)

const (
	// settle lets every API server learn the storage version, or one might put an
	// object back in the old. They allow each other as long to learn of a new CRD.
	settle = 5 * time.Second
	// retry is how often a migration that fails tries again. Custom resources are not watched.
	retry = 10 * time.Second
	// next has a migration go on, after whatever else is waiting.
	next = time.Millisecond

	action = "Migrate"
)

type crd = apiextensionsv1.CustomResourceDefinition

// Controller migrates CRDs that have davit.AnnotationMigrate.
type Controller struct {
	// Namespace is the manager's own, where progress is kept.
	Namespace      string
	Cached, Direct client.Client
	REST           rest.Interface
	Events         events.EventRecorder

	metadata metadata.Interface
}

// Setup adds the controller to mgr.
func (c *Controller) Setup(mgr manager.Manager) (err error) {
	if c.metadata, err = metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
		return err
	}
	concerns := func(o client.Object) bool {
		live := o.(*crd)
		return metav1.HasAnnotation(live.ObjectMeta, davit.AnnotationMigrate) || failure(live) != nil
	}
	concerned := predicate.NewPredicateFuncs(concerns)
	concerned.UpdateFunc = func(e event.UpdateEvent) bool { return concerns(e.ObjectOld) || concerns(e.ObjectNew) }
	return builder.ControllerManagedBy(mgr).Named("migrate").WithOptions(wake.Backoff()).For(&crd{}, builder.WithPredicates(concerned)).Complete(c)
}

// Reconcile takes one CRD a step further.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	live := &crd{}
	if err := c.Cached.Get(ctx, req.NamespacedName, live); err != nil || live.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	wanted, malformed := check.MigrationWanted(live)
	if malformed != nil {
		c.Events.Eventf(live, nil, corev1.EventTypeWarning, string(malformed.Code), action, "%s", finding.EventText(malformed.Error()))
	}
	m := &migration{Controller: c, crd: live}
	m.version, _ = apihelpers.GetCRDStorageVersion(live) // The API server requires one.
	m.older = slices.DeleteFunc(slices.Clone(live.Status.StoredVersions), func(name string) bool { return name == m.version })
	if !wanted {
		return wake.Result(0, errors.Join(m.report(ctx, nil), m.forget(ctx)))
	}
	after, err := m.advance(ctx)
	if problem, is := errors.AsType[*finding.Finding](err); is {
		return wake.Result(retry, m.report(ctx, problem))
	}
	return wake.Result(after, err)
}

// migration is one step for one CRD.
type migration struct {
	*Controller
	// crd has no schemas.
	crd *crd
	// version is the storage version, and older are the other stored ones. With
	// none of those, only managedFields may be left to correct.
	version string
	older   []string
	// culprits are what this step has to say of single objects.
	culprits []culprit
}

// advance returns a *finding.Finding where a person has to act.
func (m *migration) advance(ctx context.Context) (time.Duration, error) {
	p, err := m.load(ctx)
	if err != nil {
		return 0, err
	}
	if p.Generation != m.crd.Generation || !slices.Equal(p.Older, m.older) {
		// The storage version may have been another meanwhile.
		p = progress{Format: progressFormat, Generation: m.crd.Generation, Older: m.older, Since: time.Now()}
		if err := m.save(ctx, p); err != nil {
			return 0, err
		}
		if len(m.older) > 0 {
			m.Events.Eventf(m.crd, nil, corev1.EventTypeNormal, "MigrationStarted", action, "rewriting its objects as %s, to be rid of %s", m.version, finding.List(m.older))
		}
	}
	if p.Done {
		return 0, nil
	}
	if left := time.Until(p.Since.Add(settle)); left > 0 {
		return min(left, settle), nil
	}
	if p.Continue == "" {
		if err := m.lossless(ctx); err != nil {
			return 0, err
		}
	}
	count, token, err := m.rewritePage(ctx, p.Continue)
	if err != nil {
		return 0, err
	}
	if p.Seen, p.Continue = p.Seen+count, token; token != "" {
		return next, errors.Join(m.save(ctx, p), m.report(ctx, nil))
	}
	err = m.patchStatus(ctx, func(live *crd) {
		live.Status.StoredVersions = []string{m.version}
		apihelpers.RemoveCRDCondition(live, davit.ConditionMigrationFailed)
	})
	if err != nil {
		return 0, err
	}
	if len(m.older) > 0 {
		m.Events.Eventf(m.crd, nil, corev1.EventTypeNormal, "Migrated", action, "its %d objects are stored as %s, and none as %s", p.Seen, m.version, finding.List(m.older))
	}
	p.Older, p.Done = nil, true
	return 0, m.save(ctx, p)
}

// MoveStorage takes the step that only the next bundle can tell. The controller does the rest.
func MoveStorage(ctx context.Context, direct client.Client, recorder events.EventRecorder, move check.StorageMove) error {
	if err := direct.Update(apply.As(ctx, move.As), move.CRD, client.FieldOwner(apply.FieldManager)); err != nil {
		return err
	}
	recorder.Eventf(move.CRD, nil, corev1.EventTypeNormal, "StorageVersionMoved", action, "its storage version is now %s, as the next version of its operator needs", move.Version)
	return nil
}
