package cluster

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/render"
)

// storedTimeout bounds the check of one CRD's objects. Each has a limit on the
// cost of a bundle's rules, but there may be any number of objects.
const storedTimeout = time.Minute

var errStoredTimeout = errors.New("that takes longer than a minute")

func (i *Inspector) shippedCRD(ctx context.Context, in *check.Input, op *render.Operator, next *apiextensionsv1.CustomResourceDefinition) error {
	live := &check.LiveCRD{CRD: &apiextensionsv1.CustomResourceDefinition{}}
	if err := i.Direct.Get(ctx, client.ObjectKey{Name: next.Name}, live.CRD); err != nil {
		delete(in.Facts.CRDs, next.Name)
		return client.IgnoreNotFound(err)
	}
	owners, err := LiveOwners(ctx, i.Cached, live.CRD)
	if err != nil {
		return err
	}
	live.Owners = slices.DeleteFunc(owners, func(owner types.NamespacedName) bool {
		return owner.Namespace == in.Group.Namespace &&
			!slices.ContainsFunc(in.Neighbours, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == owner.Name })
	})
	if in.Group.Account != "" {
		if live.Foreign, err = ForeignCRD(ctx, i.Cached, live.CRD, in.Group.Namespace); err != nil {
			return err
		}
	}
	if err := i.converters(ctx, op, live, next); err != nil {
		return err
	}
	limited, cancel := context.WithTimeoutCause(ctx, storedTimeout, errStoredTimeout)
	defer cancel()
	in.Examine(limited, op, live, next, func(version string) iter.Seq2[*unstructured.Unstructured, error] {
		return Resources{Client: i.Discovery.Client, CRD: live.CRD, Version: version}.All(limited)
	})
	in.Facts.CRDs[next.Name] = live
	return ctx.Err()
}

// converters finds who converts the CRD now, and who would as the bundle has it.
func (i *Inspector) converters(ctx context.Context, op *render.Operator, live *check.LiveCRD, next *apiextensionsv1.CustomResourceDefinition) (err error) {
	if name := op.CSV.Spec.Replaces; name != "" {
		replaced := &v1alpha1.ClusterServiceVersion{}
		if err := i.Cached.Get(ctx, client.ObjectKey{Namespace: op.CSV.Namespace, Name: name}, replaced, client.UnsafeDisableDeepCopy); err == nil {
			live.Replaced = replaced
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	if live.Converter, err = i.backend(ctx, check.ConversionService(live.CRD), live.Replaced); err != nil || render.Converter(op.CSV, next.Name) != nil {
		return err
	}
	live.Shipped, err = i.backend(ctx, check.ConversionService(next), live.Replaced)
	return err
}

func (i *Inspector) backend(ctx context.Context, ref *apiextensionsv1.ServiceReference, replaced *v1alpha1.ClusterServiceVersion) (check.Backend, error) {
	if ref == nil {
		return check.Backend{}, nil
	}
	// A bundle may name anything.
	if len(validation.IsDNS1123Label(ref.Namespace))+len(validation.IsDNS1123Label(ref.Name)) > 0 {
		return check.Backend{Missing: true}, nil
	}
	var service corev1.Service
	if err := i.Direct.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, &service); err != nil {
		return check.Backend{Missing: true}, client.IgnoreNotFound(err)
	}
	backend := check.Backend{Replaced: replaced != nil && slices.ContainsFunc(service.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == replaced.UID })}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return backend, nil
	}
	var behind discoveryv1.EndpointSliceList
	err := i.Direct.List(ctx, &behind, client.InNamespace(ref.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: ref.Name})
	backend.Unready = !slices.ContainsFunc(behind.Items, func(slice discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) })
	})
	return backend, err
}
