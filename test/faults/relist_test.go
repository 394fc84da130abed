package faults

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/test/rig"
)

// blind keeps the next event of a resource, and all later ones, from the manager's
// cache. mend waits until that has been refused its watch, and then lets it list again.
func (r *run) blind(resource string) (mend func()) {
	var refused atomic.Bool
	r.proxy.watches.Store(&weather{share: 1, kinds: []string{cutWatches}, resource: resource})
	ofCache := func(c *call) bool {
		return c.Resource == resource && c.Method == http.MethodGet && (c.Verb == "watch" || c.URL.Query().Has("resourceVersion"))
	}
	r.proxy.inject(only(ofCache, func(w http.ResponseWriter, c *call, pass func(http.ResponseWriter)) {
		refused.Store(true)
		unavailable(w, c, pass)
	}))
	return func() {
		sandboxtest.Eventually(r.TB, "the watch to break", func() error {
			if !refused.Load() {
				return errors.New("the cache has not asked for another")
			}
			return nil
		})
		r.proxy.watches.Store(nil)
		r.proxy.inject(nil)
	}
}

// The manager reads its own writes, and of this one its cache never hears.
func TestPlanComesAndGoesWhileItsWatchIsBroken(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	r := newRun(t)
	mend := r.blind("installplans")
	r.subscribe()
	sandboxtest.Eventually(t, "a plan", func() error {
		if len(r.Plans()) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	r.Delete(&r.Plans()[0])
	mend()
	r.AwaitOffer(app[0].Package, app[0].Name())
}

// To the cache, a deletion that a namesake follows looks like an update.
func TestDeletedPlanGetsANamesakeWhileItsWatchIsBroken(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	r := newRun(t)
	startAt := func(o fixture.Operator) {
		rig.Edit(r.Namespace, o.Package, func(sub *subscription) { sub.Spec.StartingCSV = o.Name() })
	}
	r.subscribe()
	stale := r.AwaitOffer(app[0].Package, app[0].Name())
	r.settle(subscribing)
	mend := r.blind("installplans")
	startAt(app[1])
	rig.AwaitGone[v1alpha1.InstallPlan](r.Namespace, stale.Name)
	r.Create(&v1alpha1.InstallPlan{ObjectMeta: r.Meta(stale.Name), Spec: v1alpha1.InstallPlanSpec{Approval: v1alpha1.ApprovalManual, ClusterServiceVersionNames: []string{}}})
	mend()
	startAt(app[2])
	r.AwaitOffer(app[2].Package, app[2].Name())
}

// The cache does not wait for a record whose reply was lost, or that the last leader wrote.
func TestBundleStaysForARecordThatTheCacheLacks(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	r := newRun(t)
	r.subscribe()
	r.settle(subscribing)
	mend := r.blind("secrets")
	own := &rig.Namespace{TB: t, Client: r.Client, Name: rig.Global}
	record := &corev1.Secret{ObjectMeta: own.Meta("davit-record-unseen"), StringData: map[string]string{"record": `{"format": 1, "revisions": [{"digest": "a"}]}`}}
	record.Labels = map[string]string{store.LabelStored: store.StoredRecord}
	own.Create(record)
	// A collection goes by name.
	for _, digest := range []string{"a", "z"} {
		chunk := &corev1.Secret{ObjectMeta: own.Meta(store.ChunkName(digest, 0))}
		chunk.Labels, chunk.Annotations = map[string]string{store.LabelStored: store.StoredBundle}, map[string]string{davit.Prefix + "digest": digest}
		own.Create(chunk)
	}
	r.Delete(&r.Plans()[0])
	rig.AwaitGone[corev1.Secret](own, store.ChunkName("z", 0))
	rig.Get[corev1.Secret](own, store.ChunkName("a", 0))
	mend()
}
