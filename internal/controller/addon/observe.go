package addon

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/diff"
	"github.com/davit/davit/internal/finding"
)

const (
	// width is how many requests one Addon has under way.
	width = 16
	// worthListing is how many objects of one kind and namespace are read with one request.
	worthListing = 4
)

// work is a revision, with what the cluster has of it.
type work struct {
	*addon.Set
	// items match Objects.
	items    []*item
	byObject map[*addon.Object]*item
}

// item is one object of a revision.
type item struct {
	*addon.Object
	// live is nil if there is none, or if unread says why that is not known.
	live   *unstructured.Unstructured
	unread error
	action catalogs.AddonAction
	// conflict is set for an object that is someone else's, and would change.
	conflict *finding.Finding
	entry    davit.AddonObject
	// retry is set if nothing but another try will tell when it can be written.
	retry bool
	// pods selects those that it waits for.
	pods string
	// changes are known only in a preview.
	changes []diff.Field
}

func (i *item) unhealthy() bool {
	return i.entry.State != davit.ObjectReady && i.entry.State != davit.ObjectSkipped
}

// due reports whether it is yet to be written.
func (i *item) due() bool { return i.action != catalogs.AddonKeep }

func (w *work) entries() []davit.AddonObject {
	entries := make([]davit.AddonObject, len(w.items))
	for n, i := range w.items {
		entries[n] = i.entry
	}
	return entries
}

// each works on several values at once. A panic comes back to the caller, whose recovery keeps the manager running.
func each[T any](values []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(width)
	for _, value := range values {
		group.Go(func() (err error) {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("%v\n%s", cause, debug.Stack())
				}
			}()
			do(value)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		panic(err)
	}
}

// kinds asks about each kind once, since the mapper goes to the API server for every one that it lacks.
type kinds struct {
	mapper meta.RESTMapper
	known  sync.Map
}

func (k *kinds) mapping(kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	ask, _ := k.known.LoadOrStore(kind, sync.OnceValues(func() (*meta.RESTMapping, error) {
		if kind.Version == "" {
			return k.mapper.RESTMapping(kind.GroupKind())
		}
		return k.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	}))
	return ask.(func() (*meta.RESTMapping, error))()
}

func (k *kinds) namespaced(kind schema.GroupVersionKind) (namespaced, known bool) {
	mapping, err := k.mapping(kind)
	return err == nil && mapping.Scope.Name() == meta.RESTScopeNameNamespace, err == nil
}

func (p *pass) render(ctx context.Context, content *addon.Content, namespace string) (*addon.Set, error) {
	target := addon.Target{Addon: p.addon.Name, Namespace: namespace, Namespaced: p.kinds.namespaced}
	if content.WantsAddress() {
		var err error
		if target.FirstAddress, err = p.firstAddress(ctx); err != nil {
			return nil, err
		}
	}
	return addon.Render(content, target)
}

// observe reads the live objects of a revision, and decides what each needs.
func (p *pass) observe(ctx context.Context, content *addon.Content, namespace string) (*work, error) {
	set, err := p.render(ctx, content, namespace)
	if err != nil {
		return nil, err
	}
	w := &work{Set: set, byObject: map[*addon.Object]*item{}}
	for _, o := range set.Objects {
		i, last := &item{Object: o, entry: o.Entry()}, p.last[o.Key()]
		// A run is forgotten once another manifest is admitted, so that a rollback is a change like any other.
		if i.entry.Fields = last.Fields; last.Ran == o.Hash {
			i.entry.Ran = last.Ran
		}
		w.items, w.byObject[o] = append(w.items, i), i
	}
	p.listOwn(ctx, w)
	applied := addon.Revision(&p.addon.Status, p.addon.Status.AppliedRevision)
	healing := applied != nil && applied.Completed && applied.Digest == content.Digest && applied.Namespace == namespace
	each(w.items, func(i *item) {
		if i.live == nil {
			i.live, i.unread = p.read(ctx, i.GroupVersionKind(), i.Key())
		}
		i.action = i.Action(i.live, i.entry, apply.FieldManager)
		if healing && i.action == catalogs.AddonRecreate && i.HoldsData() {
			i.action = catalogs.AddonUpdate // Its manifest has not changed: it has only lost its annotation.
		}
		if i.live != nil && i.action != catalogs.AddonKeep && addon.Owner(i.live) != p.addon.Name {
			p.contest(ctx, i)
		}
	})
	return w, ctx.Err()
}

// listOwn finds most objects of a settled add-on with few requests. The rest are then read one by one.
func (p *pass) listOwn(ctx context.Context, w *work) {
	type scope struct {
		kind      schema.GroupVersionKind
		namespace string
	}
	counts := map[scope]int{}
	var scopes []scope
	for _, i := range w.items {
		if s := (scope{i.GroupVersionKind(), i.GetNamespace()}); i.entry.Fields != "" {
			if counts[s]++; counts[s] == worthListing {
				scopes = append(scopes, s)
			}
		}
	}
	each(scopes, func(s scope) {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(s.kind.GroupVersion().WithKind(s.kind.Kind + "List"))
		if p.Direct.List(ctx, list, client.InNamespace(s.namespace), client.MatchingLabels{davit.LabelAddon: p.addon.Name}) != nil {
			return
		}
		for n := range list.Items {
			if i := w.byObject[w.Find(addon.KeyOf(&list.Items[n]))]; i != nil && i.GroupVersionKind() == s.kind {
				i.live = &list.Items[n]
			}
		}
	})
}

// read returns nil if there is no such object.
func (p *pass) read(ctx context.Context, kind schema.GroupVersionKind, key addon.Key) (*unstructured.Unstructured, error) {
	mapping, err := p.kinds.mapping(kind)
	if err != nil {
		return nil, err
	}
	if namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace; namespaced != (key.Namespace != "") {
		return nil, nil // It was listed before the scope of its kind was known.
	}
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := p.Direct.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: key.Name}, live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// contest looks at a live object that the add-on has not written. One that is
// nobody's is adopted, and another's is shared if it is as the manifest wants.
func (p *pass) contest(ctx context.Context, i *item) {
	owners, err := p.Inspector.Owners(ctx, p.addon.Name, i.live)
	if other := addon.Owner(i.live); slices.Contains(p.wanted[i.Key()], other) {
		owners = append(owners, addon.Ref(other))
	}
	if fit.BuiltIn(fit.Key(i.Key()), i.live) {
		owners = append(owners, "Kubernetes")
	}
	if i.unread = err; err != nil || len(owners) == 0 {
		return
	}
	var paths []string
	for _, field := range i.Changes(i.live, nil) {
		paths = append(paths, strings.TrimPrefix(field.Path, "."))
	}
	if len(paths) == 0 {
		i.action, i.entry.Shared = catalogs.AddonKeep, true
		return
	}
	i.conflict = p.about(finding.OwnerConflict, i, "which belongs to %s, and would change in %s", finding.List(owners), finding.List(paths)).
		WithRemedy("take it out of one of the two, or make both agree")
}

// about starts a finding about one object, in the words of package fit.
func (p *pass) about(code finding.Code, i *item, format string, args ...any) *finding.Finding {
	return finding.New(code, addon.Ref(p.addon.Name), "has %s, "+format, append([]any{i.Key()}, args...)...)
}
