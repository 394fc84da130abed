package addon

import (
	"cmp"
	"context"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
)

// leftover is an object that the status lists and the set does not.
type leftover struct {
	entry davit.AddonObject
	// live is nil if it could not be read.
	live *unstructured.Unstructured
	// gone is set if it does not exist, or is not the add-on's any more.
	gone bool
}

// left returns the stored entries that a set, which may be nil, does not have.
func (p *pass) left(set *addon.Set) (entries []davit.AddonObject) {
	for _, entry := range p.stored.Status.Objects {
		if set.Find(addon.Listed(entry)) == nil {
			if !addon.Left(entry) {
				entry = judged(entry, davit.ObjectPruning, nil)
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

// leftovers decides for each whether it is to be deleted, and returns them in that order.
func (p *pass) leftovers(ctx context.Context, set *addon.Set) []*leftover {
	var all []*leftover
	for _, entry := range p.left(set) {
		all = append(all, &leftover{entry: entry})
	}
	each(all, func(l *leftover) { p.look(ctx, l) })
	all = slices.DeleteFunc(all, func(l *leftover) bool { return l.gone })
	slices.SortStableFunc(all, func(a, b *leftover) int { return cmp.Compare(b.rank(), a.rank()) })

	staying := p.peers.Staying(p.addon.Name)
	if set != nil {
		for _, o := range set.Objects {
			staying = append(staying, o.Key())
		}
	}
	for _, l := range all {
		if l.entry.State == davit.ObjectPruning && l.live != nil && slices.ContainsFunc(staying, l.holds) {
			l.entry = judged(l.entry, davit.ObjectKept, finding.New("", "", "it holds objects that stay"))
		}
		if l.entry.State == davit.ObjectKept {
			staying = append(staying, addon.Listed(l.entry))
		}
	}
	return all
}

func (l *leftover) rank() addon.Rank { return addon.RankOf(addon.Listed(l.entry).GroupKind) }

// holds reports whether deleting it would take another object along.
func (l *leftover) holds(other addon.Key) bool {
	switch addon.Listed(l.entry).GroupKind {
	case addon.NamespaceKind:
		return other.Namespace == l.entry.Name
	case addon.CRDKind:
		group, _, _ := unstructured.NestedString(l.live.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(l.live.Object, "spec", "names", "kind")
		return other.GroupKind == schema.GroupKind{Group: group, Kind: kind}
	}
	return false
}

// look takes both the status and the label to call an object the add-on's, and lets go of one that another wants.
func (p *pass) look(ctx context.Context, l *leftover) {
	key := addon.Listed(l.entry)
	live, err := p.read(ctx, schema.FromAPIVersionAndKind(l.entry.APIVersion, l.entry.Kind), key)
	if meta.IsNoMatchError(err) || live == nil && err == nil {
		live, err = p.read(ctx, key.WithVersion(""), key) // Its version may have been retired.
	}
	var owners []string
	if live != nil {
		owners, err = p.Inspector.Owners(ctx, p.addon.Name, live)
	}
	switch l.live = nil; {
	case err != nil && !meta.IsNoMatchError(err):
		l.entry = judged(l.entry, davit.ObjectPruning, finding.New(finding.StepFailed, "", "it cannot be read: %v", err))
	case live == nil || addon.Owner(live) != p.addon.Name || len(owners)+len(p.wanted[key]) > 0:
		l.gone = true
	default:
		l.live, l.entry = live, judged(l.entry, davit.ObjectPruning, nil)
		annotations := live.GetAnnotations()
		if annotations[davit.AnnotationPrune] == string(davit.PruneAlways) {
			_, annotations = apply.ForeignMetadata(live) // A manifest may have taken it back without a write.
		}
		if why := addon.Kept(l.entry, annotations, p.addon.Spec.Prune, p.Namespace); why != "" {
			l.entry = judged(l.entry, davit.ObjectKept, finding.New("", "", "%s", why))
		}
	}
}

// prune deletes what has left the set, if allowed, and returns the entries of what remains.
// Each rank waits until the one before it is gone: a custom resource may need its operator to the last.
func (p *pass) prune(ctx context.Context, set *addon.Set, allowed bool) (entries []davit.AddonObject) {
	all := p.leftovers(ctx, set)
	var hold *finding.Finding
	switch {
	case p.addon.Spec.Paused:
		hold = finding.New(finding.Paused, "", "it is not deleted while the add-on is paused")
	case !allowed:
		hold = finding.New("", "", "it is deleted once the rest is healthy")
	}
	for rank := addon.RankCustom; rank >= addon.RankDefinition; rank-- {
		due := slices.DeleteFunc(slices.Clone(all), func(l *leftover) bool { return l.rank() != rank || l.entry.State != davit.ObjectPruning })
		each(due, func(l *leftover) { p.discard(ctx, l, hold) })
		if n := slices.IndexFunc(due, func(l *leftover) bool { return !l.gone }); n >= 0 && hold == nil {
			hold = finding.New("", "", "it is deleted after %s", addon.Listed(due[n].entry))
		}
	}
	for _, l := range all {
		if !l.gone {
			entries = append(entries, l.entry)
		}
	}
	return entries
}

func (p *pass) discard(ctx context.Context, l *leftover, hold *finding.Finding) {
	if l.live != nil && l.live.GetDeletionTimestamp() == nil {
		if hold != nil {
			l.entry = judged(l.entry, davit.ObjectPruning, hold)
			return
		}
		switch err := p.delete(apply.As(ctx, p.group()), l.live); {
		case err == nil:
			p.look(ctx, l)
		case apply.Passing(err):
			l.entry = judged(l.entry, davit.ObjectPruning, finding.New(finding.StepFailed, "", "its deletion is tried again: %v", err))
		default:
			l.entry = judged(l.entry, davit.ObjectPruning, finding.New(finding.PruneRefused, "", "the API server refuses to delete it: %v", err).
				WithRemedy("remove the cause, or annotate it with %s=%s", davit.AnnotationPrune, davit.PruneNever))
		}
	}
	if l.live != nil && l.live.GetDeletionTimestamp() != nil {
		l.entry = judged(l.entry, davit.ObjectPruning, terminating(l.live))
	}
}

// remove prunes all of a deleted Addon, and reports whether nothing is left to do.
func (p *pass) remove(ctx context.Context) (done bool, _ error) {
	// Deleting the CRD deletes every Addon, and asks for none of their objects to go.
	var crd apiextensionsv1.CustomResourceDefinition
	err := p.Direct.Get(ctx, client.ObjectKey{Name: "addons." + davit.GroupVersion.Group}, &crd)
	if err != nil || crd.DeletionTimestamp != nil {
		return err == nil || apierrors.IsNotFound(err), err
	}
	status := &p.addon.Status
	status.Refused = nil
	if p.addon.Spec.Prune != davit.PruneNone {
		if p.refusal = p.peers.Needed(p.addon.Name); p.refusal != nil {
			return false, nil
		}
	}
	status.Objects = p.prune(ctx, nil, true)
	if slices.ContainsFunc(status.Objects, func(o davit.AddonObject) bool { return o.State == davit.ObjectPruning }) {
		return false, nil
	}
	err = p.collect(ctx)
	return err == nil, err
}
