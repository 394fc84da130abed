package installplan

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/store"
)

// record appends the item to its package's history.
func (r *run) record(ctx context.Context, item *plan.Item) error {
	var csv v1alpha1.ClusterServiceVersion
	if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: r.ip.Namespace, Name: item.CSV}, &csv, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return err
	}
	revision := store.Revision{
		CSV:              item.CSV,
		CSVUID:           csv.UID,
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
		if back := item.Rollback; !back.Along {
			revision.Undoes = &store.Rejection{CSV: item.From, Version: back.Version, Cause: back.Cause, Automatic: back.Automatic, Move: back.Move}
		}
	case item.From != "":
		revision.Action = catalogs.ActionUpgrade
	}
	return r.Store.Append(ctx, r.ip.Namespace, item.Package, revision)
}

// turnAround makes each CSV of the plan the newest of its install, where an
// earlier upgrade or rollback has left a CSV that claims to replace it. The CSV
// itself may still exist, and its step then leaves it as it is.
func (r *run) turnAround(ctx context.Context, steps []plan.Step) error {
	for i, step := range steps {
		if _, isCSV := step.Resource.(*v1alpha1.ClusterServiceVersion); !isCSV || step.Item.From == "" || !unwritten(r.ip.Status.Plan[i]) {
			continue
		}
		var csvs v1alpha1.ClusterServiceVersionList
		if err := r.Cached.List(ctx, &csvs, client.InNamespace(r.ip.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		for _, edge := range installed.Promote(csvs.Items, step.Item.CSV, step.Item.From) {
			csv := edge.CSV.DeepCopy()
			csv.Spec.Replaces = edge.Replaces
			if err := r.Cached.Patch(ctx, csv, client.MergeFrom(edge.CSV), client.FieldOwner(apply.FieldManager)); err != nil {
				return err
			}
		}
	}
	return nil
}
