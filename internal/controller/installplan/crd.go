package installplan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
)

type crd = apiextensionsv1.CustomResourceDefinition

// errNoConverter ends a pass until the CSV controller has made the Service and
// the certificate that a CRD's conversion needs. A change of either resumes it.
var errNoConverter = errors.New("its conversion webhook has no Service or certificate yet")

// writeCRD marks the CRD as installed with the item's CSV and with those that
// still exist, and updates it, as far as preflight allows either.
func (r *run) writeCRD(ctx context.Context, next *crd, existing metav1.Object, item *plan.Item) error {
	key := types.NamespacedName{Namespace: r.ip.Namespace, Name: item.CSV}
	owners := []types.NamespacedName{key}
	live, _ := existing.(*crd)
	if live != nil {
		others, err := cluster.LiveOwners(ctx, r.Cached, live)
		if err != nil {
			return err
		}
		owners = append(owners, others...)
		if err := r.cancelStorageMove(ctx, live, item); err != nil {
			return err
		}
	}
	how := r.checked.CRDWrite(next, item.CSV)
	// What a tenant may do with the manager's rights depends on what preflight saw.
	borrowed := how == check.CRDByManager && r.checked.Group.Account != ""
	if known := r.checked.Facts.CRDs[next.Name]; borrowed && ((known == nil) != (live == nil) || known != nil && known.CRD.UID != live.UID) {
		return errors.New("it was created or deleted during the last check")
	}
	switch how {
	case check.CRDByManager:
	case check.CRDByAccount:
		ctx = apply.As(ctx, r.checked.Group)
	case check.CRDUntouched:
		return nil
	case check.CRDMarked:
		kept := &crd{ObjectMeta: metav1.ObjectMeta{Name: next.Name}}
		patch := client.MergeFrom(kept.DeepCopy())
		render.MarkCRD(kept, next, owners)
		return r.Cached.Patch(ctx, kept, patch, client.FieldOwner(apply.FieldManager))
	}
	var csv v1alpha1.ClusterServiceVersion
	// If it is gone, the next step that it should own says so.
	if err := r.Cached.Get(ctx, key, &csv, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return err
	}
	if err := r.convert(ctx, next, &csv); err != nil {
		return err
	}
	if live == nil {
		render.MarkCRD(next, next, owners)
		if borrowed {
			return r.Cached.Create(ctx, next, client.FieldOwner(apply.FieldManager))
		}
		return r.Writer.Apply(ctx, next)
	}
	render.MarkCRD(next, live, owners)
	// A version that comes back may have no way to convert to the newer storage version.
	if csv.OwnsCRD(next.Name) && item.Rollback == nil {
		render.DeferStorage(next, live, key)
	}
	if known := r.checked.Facts.CRDs[next.Name]; known != nil && known.Whole(next) {
		return r.Writer.Replace(ctx, next)
	}
	return r.Writer.Apply(ctx, next)
}

// cancelStorageMove takes back the move that the replaced CSV was to make once
// it had succeeded. Neither a CRD that is kept nor one that is replaced whole
// would lose that mark, which would take effect should that CSV ever run again.
func (r *run) cancelStorageMove(ctx context.Context, live *crd, item *plan.Item) error {
	if _, deferred := render.DeferredStorage(live, types.NamespacedName{Namespace: r.ip.Namespace, Name: item.From}); !deferred {
		return nil
	}
	cleared := live.DeepCopy()
	delete(cleared.Annotations, render.AnnotationStorage)
	return r.Cached.Patch(ctx, cleared, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}), client.FieldOwner(apply.FieldManager))
}

// convert points next at the CSV's conversion webhook, if it has one for it.
func (r *run) convert(ctx context.Context, next *crd, csv *v1alpha1.ClusterServiceVersion) error {
	converter := render.Converter(csv, next.Name)
	// A hand-written plan does not hold its CSV back, which then sets up conversion by itself.
	if converter == nil || r.plan == nil {
		return nil
	}
	var secret corev1.Secret
	for name, object := range map[string]client.Object{
		render.SecretName(converter.DeploymentName): &secret, render.ServiceName(converter.DeploymentName): &corev1.Service{},
	} {
		if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: name}, object); client.IgnoreNotFound(err) != nil {
			return err
		}
		if !slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == csv.UID }) {
			if csv.Status.Phase == v1alpha1.CSVPhaseFailed {
				return fmt.Errorf("its conversion webhook cannot be set up: %s", csv.Status.Message)
			}
			return errNoConverter
		}
	}
	next.Spec.Conversion = render.Conversion(converter, csv.Namespace, render.Rotation(&secret).Bundle())
	return nil
}
