package plan

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// bundleSecret is the kind of a Secret's step. OLM's tools take a plain one for a pull secret.
const bundleSecret = "BundleSecret"

// Step is one object to write.
type Step struct {
	render.Object
	// Item is the bundle that it belongs to.
	Item *Item
}

// Render turns the plan's bundles into objects. contents match p.Items.
func (p *Plan) Render(group tenancy.Group, contents []*store.Content) []*render.Operator {
	operators := make([]*render.Operator, len(contents))
	for i, content := range contents {
		operators[i] = render.Bundle(render.Input{
			Package: p.Items[i].Package, Bundle: content.Bundle, Properties: content.Properties, Replaces: p.Items[i].Replaces, Group: group,
			Rollback: p.Items[i].Rollback != nil,
		})
	}
	return operators
}

// Neighbours returns the CSVs of the namespace that the plan leaves in place.
// Until it has started, a CSV that it is to create is someone else's.
func (p *Plan) Neighbours(operators installed.Operators, started bool) []*v1alpha1.ClusterServiceVersion {
	var out []*v1alpha1.ClusterServiceVersion
	for _, op := range operators {
		if !slices.ContainsFunc(p.Items, func(item Item) bool { return op.CSV.Name == item.Replaces || started && op.Has(item.CSV) }) {
			out = append(out, op.CSV)
		}
	}
	return out
}

// Steps orders the objects of a plan: CSVs, which the rest refer to, then CRDs,
// then the rest, and generated Subscriptions last. operators match p.Items.
func (p *Plan) Steps(operators []*render.Operator) []Step {
	var csvs, crds, rest, subscriptions []Step
	for i, op := range operators {
		item := &p.Items[i]
		csvs = append(csvs, Step{render.Object{Resource: op.CSV}, item})
		for _, crd := range op.CRDs {
			crds = append(crds, Step{render.Object{Resource: crd}, item})
		}
		for _, object := range op.Objects {
			rest = append(rest, Step{object, item})
		}
		if item.Generate {
			subscriptions = append(subscriptions, Step{render.Object{Resource: p.subscription(op.CSV.Namespace, item)}, item})
		}
	}
	return slices.Concat(csvs, crds, rest, subscriptions)
}

// Status describes the step for an InstallPlan's status. manifest refers to
// the stored bundle, which may be far larger than an InstallPlan can be.
func (s Step) Status(manifest string) *v1alpha1.Step {
	gvk := s.GetObjectKind().GroupVersionKind()
	if gvk.Kind == "Secret" {
		gvk.Kind = bundleSecret
	}
	return &v1alpha1.Step{
		Resolving: s.Item.CSV,
		Status:    v1alpha1.StepStatusUnknown,
		Resource: v1alpha1.StepResource{
			CatalogSource:          s.Item.Catalog,
			CatalogSourceNamespace: s.Item.CatalogNamespace,
			Group:                  gvk.Group,
			Version:                gvk.Version,
			Kind:                   gvk.Kind,
			Name:                   s.GetName(),
			Manifest:               manifest,
		},
	}
}

func (p *Plan) subscription(namespace string, item *Item) *v1alpha1.Subscription {
	return &v1alpha1.Subscription{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.SubscriptionCRDAPIVersion, Kind: v1alpha1.SubscriptionKind},
		ObjectMeta: metav1.ObjectMeta{
			Name:        item.Subscription,
			Namespace:   namespace,
			Labels:      map[string]string{render.LabelManaged: "true", render.ComponentLabel(item.Package, namespace): ""},
			Annotations: map[string]string{render.AnnotationGeneratedBy: p.Name()},
		},
		Spec: &v1alpha1.SubscriptionSpec{
			CatalogSource:          item.Catalog,
			CatalogSourceNamespace: item.CatalogNamespace,
			Package:                item.Package,
			Channel:                item.Channel,
			StartingCSV:            item.CSV,
			InstallPlanApproval:    v1alpha1.ApprovalAutomatic,
		},
	}
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// GeneratedName names the Subscription for a dependency as OLM does. Where
// that name is taken or invalid, as channel names can make it, a hash stands in.
func GeneratedName(item *Item, taken func(string) bool) string {
	name := strings.Join([]string{item.Package, item.Channel, item.Catalog, item.CatalogNamespace}, "-")
	if len(validation.IsDNS1123Subdomain(name)) == 0 && !taken(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	name = notInLabel.ReplaceAllString(strings.ToLower(name), "-")
	return strings.TrimLeft(fmt.Sprintf("%.200s-%x", name, sum[:4]), "-")
}
