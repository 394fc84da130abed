// Package heal keeps installed operators whole. It restores deleted objects
// from the record, records operators that have none, and notices hand edits.
// It is no reconciler: the CSV and Subscription controllers call it.
package heal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

const (
	// soon is when to try again after an error that passes by itself.
	soon = 2 * time.Second
	// unwatched is how often to look for an object that has lost the label by which it is watched.
	unwatched = time.Minute
)

// Healer restores what plans wrote. It must not be called for one CSV twice at once.
type Healer struct {
	Writer  apply.Writer
	Store   *store.Store
	Events  events.EventRecorder
	Notices *Notices
	// Lookout must be a source of the calling controller, whose requests name CSVs.
	Lookout *wake.Lookout

	mu   sync.Mutex
	csvs map[client.ObjectKey]*memory
}

// memory saves reading again what has not changed.
type memory struct {
	// Healer.mu guards these, since neighbours read them.
	install store.Install
	parts   []part

	streaks map[ref]streak
	drift   map[string]edits
}

// Install is an operator and its namespace. None of it is changed.
type Install struct {
	// CSV is the one that is being reconciled.
	CSV *v1alpha1.ClusterServiceVersion
	// Chain has it and those that it replaces or is replaced by, newest first.
	Chain         []*v1alpha1.ClusterServiceVersion
	Neighbours    []v1alpha1.ClusterServiceVersion
	Subscriptions []v1alpha1.Subscription
	Group         tenancy.Group
}

// Outcome is how an install stands.
type Outcome struct {
	// Restored is set if the cluster has changed since the caller looked at it.
	Restored bool
	// Recorded is set if the CSV has a record.
	Recorded bool
	// Problem is why something stays deleted.
	Problem *finding.Finding
	// After is when to call again, or zero.
	After time.Duration
}

// pass is one look at an install.
type pass struct {
	*Healer
	Install
	Outcome
	installs map[types.UID]store.Install
	problems []*finding.Finding
	// refused is set once the API server has turned an object down.
	refused bool
	// rendered has the objects of the bundles that this pass has read, by CSV.
	rendered map[types.UID][]render.Object
}

// need is a part, and the newest CSV that has it.
type need struct {
	part
	csv *v1alpha1.ClusterServiceVersion
}

// Heal restores what is missing. Its trouble never stops the operator, and so is no error.
func (h *Healer) Heal(ctx context.Context, in Install) Outcome {
	p := &pass{Healer: h, Install: in, rendered: map[types.UID][]render.Object{}}
	if err := p.run(ctx); err != nil {
		// Nothing was learnt, so the last notice stands.
		p.After = soon
		p.Problem, _ = h.Notices.Get(in.CSV, davit.ConditionCannotHeal)
		return p.Outcome
	}
	p.Problem = finding.Join(p.problems)
	h.Notices.post(in.CSV, davit.ConditionCannotHeal, p.Problem)
	return p.Outcome
}

// Forget is for a CSV that is gone.
func (h *Healer) Forget(csv client.ObjectKey) {
	h.Lookout.Keep(reconcile.Request{NamespacedName: csv})
	h.Notices.forget(csv)
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.csvs, csv)
}

func (h *Healer) memory(csv metav1.Object) *memory {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.csvs == nil {
		h.csvs = map[client.ObjectKey]*memory{}
	}
	if h.csvs[keyOf(csv)] == nil {
		h.csvs[keyOf(csv)] = &memory{streaks: map[ref]streak{}}
	}
	return h.csvs[keyOf(csv)]
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.installs, err = p.Store.Installs(ctx, p.CSV.Namespace); err != nil {
		return err
	}
	_, p.Recorded = p.installs[p.CSV.UID]
	needs, err := p.needs(ctx)
	if err != nil {
		return err
	}
	var interests []wake.Interest
	var missing []need
	for _, n := range needs {
		if p.watched(n) {
			interests = append(interests, wake.Interest{Scope: managed(n.ref), Gone: n.key})
		}
		if whole, err := p.whole(ctx, n); err != nil {
			return err
		} else if !whole {
			missing = append(missing, n)
		}
	}
	if len(missing) > 0 {
		err = p.restoreAll(ctx, missing)
	}
	if p.refused {
		interests = append(interests, wake.Admission(p.CSV.Namespace)...)
	}
	p.Lookout.Keep(reconcile.Request{NamespacedName: keyOf(p.CSV)}, interests...)
	return err
}

// needs returns each part of the chain once.
func (p *pass) needs(ctx context.Context) ([]need, error) {
	var needs []need
	seen := map[ref]bool{}
	for _, csv := range p.Chain {
		parts, err := p.parts(ctx, csv)
		if lost, is := errors.AsType[*finding.Finding](err); is {
			p.problems = append(p.problems, lost.WithRemedy("restore that Secret from a backup; until then, or until the next upgrade, nothing of %s is healed", csv.Name))
		} else if err != nil {
			return nil, err
		}
		for _, part := range parts {
			if !seen[part.ref] {
				needs, seen[part.ref] = append(needs, need{part, csv}), true
			}
		}
	}
	return needs, nil
}

// parts returns none for a CSV that has no record, or is on its way out.
func (p *pass) parts(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]part, error) {
	install, recorded := p.installs[csv.UID]
	if !recorded || csv.DeletionTimestamp != nil || csv.Status.Phase == v1alpha1.CSVPhaseDeleting {
		return nil, nil
	}
	m := p.memory(csv)
	p.mu.Lock()
	known, parts := m.install, m.parts
	p.mu.Unlock()
	if known.Digest == install.Digest && known.Action == install.Action {
		return parts, nil
	}
	objects, err := p.objects(ctx, csv)
	if err != nil {
		return nil, err
	}
	parts = partsOf(objects, install.Action == catalogs.ActionAdopt)
	p.mu.Lock()
	defer p.mu.Unlock()
	m.install, m.parts = install, parts
	return parts, nil
}

func (p *pass) objects(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]render.Object, error) {
	if objects, read := p.rendered[csv.UID]; read {
		return objects, nil
	}
	install := p.installs[csv.UID]
	content, err := p.Store.Get(ctx, install.Digest)
	if err != nil {
		return nil, err
	}
	p.rendered[csv.UID] = objectsOf(content, install.Package, csv.Namespace)
	return p.rendered[csv.UID], nil
}

// watched leaves out what wakes the CSV anyway: the accounts and RBAC of its
// namespace, and the cluster roles and bindings that bear its name.
func (p *pass) watched(n need) bool {
	return !n.cached || n.key.Namespace == "" && (!n.generated || n.csv.UID != p.CSV.UID)
}

// managed is where a part is watched. The label only says where to look: what
// is not seen there is read before it counts as missing.
func managed(r ref) wake.Scope {
	return wake.Scope{Kind: r.kind, Labels: render.LabelManaged + "=true"}
}

// whole reports whether a part exists, or is not needed.
func (p *pass) whole(ctx context.Context, n need) (bool, error) {
	if n.grant != nil {
		// A missing account comes back first.
		account, err := cluster.ReadAccount(ctx, p.Writer.Cached, client.ObjectKey{Namespace: p.CSV.Namespace, Name: n.grant.account})
		if account == nil || n.grant.heldBy(account) {
			return true, err
		}
	}
	seen := p.Lookout.Sees(managed(n.ref), n.key)
	if seen && !n.cached {
		return true, nil
	}
	found, err := p.exists(ctx, n.part)
	if found && !seen && p.watched(n) {
		p.After = wake.Sooner(p.After, unwatched)
	}
	return found, err
}

func (p *pass) exists(ctx context.Context, part part) (bool, error) {
	if !part.cached {
		live, err := lookUp(ctx, p.Writer.Direct, part.ref)
		return live != nil, err
	}
	blank, err := p.Writer.Cached.Scheme().New(part.kind)
	if err == nil {
		err = p.Writer.Cached.Get(ctx, part.key, blank.(client.Object), client.UnsafeDisableDeepCopy)
	}
	return err == nil, client.IgnoreNotFound(err)
}

// lookUp asks the API server for an object's metadata, and returns nil if there is none.
func lookUp(ctx context.Context, direct client.Reader, r ref) (*metav1.PartialObjectMetadata, error) {
	live := &metav1.PartialObjectMetadata{}
	live.SetGroupVersionKind(r.kind)
	if err := direct.Get(ctx, r.key, live); meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// subscribers returns the Subscriptions that may pause the install.
func (p *pass) subscribers() []*v1alpha1.Subscription {
	var out []*v1alpha1.Subscription
	for i := range p.Subscriptions {
		sub := &p.Subscriptions[i]
		if slices.ContainsFunc(p.Chain, func(csv *v1alpha1.ClusterServiceVersion) bool {
			return sub.Status.InstalledCSV == csv.Name || sub.Spec != nil && sub.Spec.Package == p.installs[csv.UID].Package
		}) {
			out = append(out, sub)
		}
	}
	return out
}
