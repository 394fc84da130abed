package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/operator-framework/api/crds"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
)

// OLMGroup is the API group that davit serves in OLM's place.
const OLMGroup = "operators.coreos.com"

// olmKinds are OLM's CRDs. Each is parsed only if it has to be created.
var olmKinds = []struct {
	kind, version, plural string
	load                  func() *apiextensionsv1.CustomResourceDefinition
}{
	{"CatalogSource", "v1alpha1", "catalogsources", crds.CatalogSource},
	{"ClusterServiceVersion", "v1alpha1", "clusterserviceversions", crds.ClusterServiceVersion},
	{"InstallPlan", "v1alpha1", "installplans", crds.InstallPlan},
	{"OLMConfig", "v1", "olmconfigs", crds.OLMConfig},
	{"Operator", "v1", "operators", crds.Operator},
	{"OperatorCondition", "v2", "operatorconditions", crds.OperatorCondition},
	{"OperatorGroup", "v1", "operatorgroups", crds.OperatorGroup},
	{"Subscription", "v1alpha1", "subscriptions", crds.Subscription},
}

// Bootstrap creates the CRDs, OLM's default objects and the given namespaces where
// they are missing, and returns once the kinds are served. It changes only an older CRD of davit's own.
func Bootstrap(ctx context.Context, c client.Client, namespaces ...string) error {
	if err := createNamespaces(ctx, c, namespaces); err != nil {
		return err
	}
	if err := installAddonCRD(ctx, c); err != nil {
		return err
	}
	for _, k := range olmKinds {
		gvk := apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
		if err := createMissing(ctx, c, gvk, k.plural+"."+OLMGroup, func() client.Object { return k.load().DeepCopy() }); err != nil {
			return err
		}
	}
	for _, k := range olmKinds {
		if err := awaitServed(ctx, c, schema.GroupVersionKind{Group: OLMGroup, Version: k.version, Kind: k.kind}); err != nil {
			return err
		}
	}
	if err := awaitServed(ctx, c, davit.GroupVersion.WithKind(davit.AddonKind)); err != nil {
		return err
	}
	return createDefaults(ctx, c)
}

func createNamespaces(ctx context.Context, c client.Client, namespaces []string) error {
	for _, name := range namespaces {
		gvk := corev1.SchemeGroupVersion.WithKind("Namespace")
		err := createMissing(ctx, c, gvk, name, func() client.Object {
			return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func awaitServed(ctx context.Context, c client.Client, gvk schema.GroupVersionKind) error {
	// Discovery cannot be watched. Without the version, the mapper would look
	// only at those that the group had when it first saw it.
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, err := c.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
		if meta.IsNoMatchError(err) {
			return false, nil
		}
		return err == nil, err
	})
	if err != nil {
		return fmt.Errorf("waiting for the cluster to serve %s: %w", gvk.GroupKind(), err)
	}
	return nil
}

func createMissing(ctx context.Context, c client.Client, gvk schema.GroupVersionKind, name string, build func() client.Object) error {
	existing := &metav1.PartialObjectMetadata{}
	existing.SetGroupVersionKind(gvk)
	err := c.Get(ctx, client.ObjectKey{Name: name}, existing)
	if apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(c.Create(ctx, build()))
	}
	if err != nil {
		return fmt.Errorf("ensuring %s %s: %w", gvk.Kind, name, err)
	}
	return nil
}
