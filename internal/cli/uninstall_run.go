package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// indexPatience is how long the garbage collector gets to empty an Operator object.
const indexPatience = 15 * time.Second

// remove carries a removal out. Every step can be repeated.
func (a *app) remove(ctx context.Context, r *removal) error {
	for _, d := range r.Operators {
		for _, c := range d.CustomResources {
			if len(c.doomed) == 0 {
				continue
			}
			a.say("Deleting %s of %s", count(len(c.doomed), "custom resource"), c.CRD)
			if err := a.deleteAll(ctx, c.client, c.doomed, c.held); err != nil {
				return err
			}
		}
	}
	reminders, err := a.leaveReminders(ctx, r)
	if err != nil {
		return err
	}
	// All Subscriptions go before any operator, or one could bring back another.
	for _, d := range r.Operators {
		for _, sub := range d.subs {
			if err := ignoreMissing(a.client.Subscriptions.Delete(ctx, sub)); err != nil {
				return err
			}
		}
	}
	for _, d := range r.Operators {
		a.say("Removing %s", d.Package)
		if err := a.removeOperator(ctx, r.Namespace, d); err != nil {
			return err
		}
		for _, o := range d.lasting {
			if err := a.deleteObject(ctx, o); err != nil {
				return err
			}
		}
	}
	for _, d := range r.Operators {
		if err := a.removeIndex(ctx, r.Namespace, d.Package); err != nil {
			a.report("warning: the Operator object of "+d.Package+" stays: ", finding.From(err, "", ""))
		}
	}
	return a.dropReminders(ctx, reminders)
}

// removeOperator begins with the CSVs that were shown: one that names no package is
// nobody's without its Subscription. It then asks until none is left, since a plan
// that was running may add one.
func (a *app) removeOperator(ctx context.Context, namespace string, d *departure) error {
	for csvs := d.csvs; ; {
		// The oldest goes first, or it would take over from its successor.
		for _, name := range slices.Backward(csvs) {
			if err := a.deleteObject(ctx, csvObject(namespace, name)); err != nil {
				return err
			}
		}
		install, err := a.client.Installs.Get(ctx, namespace, d.Package)
		if err != nil || len(install.Status.CSVs) == 0 {
			return ignoreMissing(err)
		}
		csvs = install.Status.CSVs
	}
}

func csvObject(namespace, name string) catalogs.Object {
	return catalogs.Object{Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.ClusterServiceVersionKind, Namespace: namespace, Name: name}
}

func (a *app) deleteObject(ctx context.Context, o catalogs.Object) error {
	client := kube.Holding[metadata](a.client, o)
	live, err := client.Find(ctx, o.Namespace, o.Name)
	if live == nil {
		return err
	}
	return a.deleteAll(ctx, client, []*metadata{live}, func(m *metadata) *finding.Finding {
		return finding.New("", ref(o), "still has the finalizers %s", finding.List(m.Finalizers))
	})
}

// deleteAll deletes objects of one kind, and waits until they are gone. held tells of one that is not.
func (a *app) deleteAll(ctx context.Context, client kube.Resource[metadata], objects []*metadata, held func(*metadata) *finding.Finding) error {
	deletions, deleting := errgroup.WithContext(ctx)
	deletions.SetLimit(parallelReads)
	left := map[types.UID]*metadata{}
	for _, o := range objects {
		deletions.Go(func() error { return ignoreMissing(client.Delete(deleting, o)) })
		// The API server gives a CRD its finalizer only now, and a namespace has it in its spec.
		if kind := client.Type().Kind; len(o.Finalizers) > 0 || kind == crdKind || kind == "Namespace" {
			left[o.UID] = o
		}
	}
	if err := deletions.Wait(); err != nil || len(left) == 0 {
		return err
	}
	var query kube.Query
	if len(objects) == 1 {
		query = kube.Query{Namespace: objects[0].Namespace, Name: objects[0].Name}
	}
	err := await(ctx, a, client, query, func(live map[types.UID]*metadata) bool {
		for uid := range left {
			if left[uid] = live[uid]; left[uid] == nil {
				delete(left, uid)
			}
		}
		return len(left) == 0
	})
	if ctx.Err() != nil && len(left) > 0 {
		return refusal("%v with %s left", context.Cause(ctx), count(len(left), "object")).Because(held(left[slices.Min(slices.Collect(maps.Keys(left)))]))
	}
	return err
}

// removeIndex deletes the Operator object, which comes back for as long as anything has its label.
func (a *app) removeIndex(ctx context.Context, namespace, pkg string) error {
	label := render.ComponentLabel(pkg, namespace)
	name := strings.TrimPrefix(label, render.ComponentPrefix)
	operators := kube.Of[operatorsv1.Operator](a.client, operatorsv1.GroupVersion.WithKind("Operator"), "operators")
	index, err := operators.Find(ctx, "", name)
	if index == nil {
		return err
	}
	for _, o := range components(index) {
		if o.Kind != crdKind && o.Kind != v1alpha1.InstallPlanKind {
			continue // The garbage collector takes it.
		}
		target := &metadata{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name}}
		if _, err := kube.Holding[metadata](a.client, o).Patch(ctx, target, kube.Patch{Labels: map[string]*string{label: nil}}); ignoreMissing(err) != nil {
			return err
		}
	}
	waiting, cancel := context.WithTimeout(ctx, indexPatience)
	defer cancel()
	err = await(waiting, a, operators, kube.Query{Name: name}, func(live map[types.UID]*operatorsv1.Operator) bool {
		if now := live[index.UID]; now != nil {
			index = now
			return len(components(now)) == 0
		}
		return true
	})
	if waiting.Err() != nil {
		return refusal("these have its label %s: %s", label, finding.List(collect(components(index), ref)))
	} else if err != nil {
		return err
	}
	return ignoreMissing(operators.Delete(ctx, index))
}

func components(index *operatorsv1.Operator) []catalogs.Object {
	if index.Status.Components == nil {
		return nil
	}
	return collect(index.Status.Components.Refs, func(r operatorsv1.RichReference) catalogs.Object {
		gvk := r.GroupVersionKind()
		return catalogs.Object{Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind, Namespace: r.Namespace, Name: r.Name}
	})
}

// await returns once done is true of what q selects.
func await[T any](ctx context.Context, a *app, client kube.Resource[T], q kube.Query, done func(map[types.UID]*T) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates := client.Watch(ctx, q)
	var trouble string
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case update := <-updates:
			if err := a.watchTrouble(update.Err, &trouble); err != nil || update.Err == nil && done(update.Objects) {
				return err
			}
		}
	}
}

// ignoreMissing passes over an object that is gone. A wrong UID is a Conflict.
func ignoreMissing(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
