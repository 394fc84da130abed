package cluster

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// annotationSchema numbers the editions of a CRD of davit's own.
const annotationSchema = davit.Prefix + "schema"

// installAddonCRD never goes back to an older edition, since replicas of two releases may run at once.
func installAddonCRD(ctx context.Context, c client.Client) error {
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(davit.AddonCRD, crd); err != nil {
		return err
	}
	edition := func(o metav1.Object) int {
		n, _ := strconv.Atoi(o.GetAnnotations()[annotationSchema]) // Without one, it is the oldest.
		return n
	}
	writer := apply.Writer{Direct: c}
	live, err := writer.Existing(ctx, crd)
	if err == nil && (live == nil || edition(live) < edition(crd)) {
		err = writer.Apply(ctx, crd)
	}
	if err != nil {
		return fmt.Errorf("ensuring CustomResourceDefinition %s: %w", crd.GetName(), err)
	}
	return nil
}

// Owners names the operators and the controller that a live object belongs to, for an add-on that wants it.
func (i *Inspector) Owners(ctx context.Context, addon string, live metav1.Object) ([]string, error) {
	rivals := (&fit.Batch{Addon: addon}).Rivals(live)
	for _, key := range render.Alongside(live) {
		rivals = append(rivals, fit.Owner{GroupVersionKind: fit.CSVKind, Namespace: key.Namespace, Name: key.Name})
	}
	owners, err := i.existing(ctx, rivals)
	var names []string
	for _, o := range owners {
		names = append(names, finding.Ref(o.Kind, o.Namespace, o.Name))
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// CRDChange holds the stored objects of a CRD against the one that an add-on has for it.
func (i *Inspector) CRDChange(ctx context.Context, subject string, live, next *apiextensionsv1.CustomResourceDefinition, successor bool) []*finding.Finding {
	ctx, cancel := context.WithTimeoutCause(ctx, storedTimeout, errStoredTimeout)
	defer cancel()
	return check.CRDChange(ctx, subject, live, next, successor, func(version string) iter.Seq2[*unstructured.Unstructured, error] {
		return Resources{Client: i.Discovery.Client, CRD: live, Version: version}.All(ctx)
	})
}
