package installplan

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
)

// record appends the item to its package's history.
func (r *run) record(ctx context.Context, item *plan.Item) error {
	revision := store.Revision{
		CSV:              item.CSV,
		Version:          item.Version,
		Digest:           item.Digest,
		Replaces:         item.Replaces,
		Catalog:          item.Catalog,
		CatalogNamespace: item.CatalogNamespace,
		Channel:          item.Channel,
		Plan:             r.ip.Name,
		PlanUID:          r.ip.UID,
		Time:             metav1.Now(),
		Action:           catalogs.ActionInstall,
	}
	switch {
	case item.Rollback != nil:
		revision.Action = catalogs.ActionRollback
		revision.Undoes = &store.Rejection{CSV: item.From, Version: item.Rollback.Version, Cause: item.Rollback.Cause, Move: item.Rollback.Move}
	case item.From != "":
		revision.Action = catalogs.ActionUpgrade
	}
	return r.Store.Append(ctx, r.ip.Namespace, item.Package, revision)
}

// turnAround has a CSV that comes back replace the one that replaced it. The
// plan does not create a CSV that still exists, so that edge is set here. It is
// set first: CSVs that replace each other replace nothing, and both stay.
func (r *run) turnAround(ctx context.Context) error {
	for _, item := range r.plan.Items {
		if item.From == "" {
			continue
		}
		if item.Rollback != nil {
			if err := r.setReplaces(ctx, item.CSV, func(string) string { return item.From }); err != nil {
				return err
			}
		}
		err := r.setReplaces(ctx, item.From, func(old string) string {
			if old == item.CSV {
				return ""
			}
			return old
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) setReplaces(ctx context.Context, name string, edit func(string) string) error {
	var csv v1alpha1.ClusterServiceVersion
	if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: r.ip.Namespace, Name: name}, &csv); err != nil || edit(csv.Spec.Replaces) == csv.Spec.Replaces {
		return client.IgnoreNotFound(err)
	}
	patch := client.MergeFrom(csv.DeepCopy())
	csv.Spec.Replaces = edit(csv.Spec.Replaces)
	return client.IgnoreNotFound(r.Cached.Patch(ctx, &csv, patch, client.FieldOwner(apply.FieldManager)))
}
