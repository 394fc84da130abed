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
	if csv.OwnsCRD(next.Name) {
		render.DeferStorage(next, live, key)
	}
	if ends, err := r.endsConversion(ctx, next, live, item); err != nil {
		return err
	} else if ends {
		// Apply would leave the rotated CA bundle behind, which is invalid by itself.
		return r.Writer.Replace(ctx, next)
	}
	return r.Writer.Apply(ctx, next)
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

// endsConversion reports whether the replaced CSV converts the CRD and the new bundle wants none.
func (r *run) endsConversion(ctx context.Context, next, live *crd, item *plan.Item) (bool, error) {
	if item.From == "" || next.Spec.Conversion != nil && next.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter {
		return false, nil
	}
	var old v1alpha1.ClusterServiceVersion
	if err := r.Cached.Get(ctx, client.ObjectKey{Namespace: r.ip.Namespace, Name: item.From}, &old, client.UnsafeDisableDeepCopy); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return render.ConvertedBy(live, &old) != nil, nil
}
