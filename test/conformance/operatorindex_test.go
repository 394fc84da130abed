package conformance

import (
	"context"
	"fmt"
	"slices"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// indexOf returns the name and the label of a package's Operator, which goes with the test.
func indexOf(n *rig.Namespace, pkg string) (name, label string) {
	name = pkg + "." + n.Name
	n.Cleanup(func() {
		n.Must(client.IgnoreNotFound(admin.Delete(context.Background(), &operatorsv1.Operator{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	})
	return name, "operators.coreos.com/" + name
}

// awaitIndexed returns an Operator once its references, as "Kind name", pass ok.
func awaitIndexed(n *rig.Namespace, name string, ok func(refs []string) bool) *operatorsv1.Operator {
	n.Helper()
	var index *operatorsv1.Operator
	sandboxtest.Eventually(n.TB, "the components of "+name, func() error {
		index = &operatorsv1.Operator{}
		if err := admin.Get(n.Context(), client.ObjectKey{Name: name}, index); err != nil || index.Status.Components == nil {
			return fmt.Errorf("it has no status; error: %w", err)
		}
		var refs []string
		for _, ref := range index.Status.Components.Refs {
			refs = append(refs, ref.Kind+" "+ref.Name)
		}
		if !ok(refs) {
			return fmt.Errorf("they are %q", refs)
		}
		return nil
	})
	return index
}

func refsAre(want ...string) func([]string) bool {
	return func(refs []string) bool { return slices.Equal(refs, want) }
}

func refsInclude(want ...string) func([]string) bool {
	return func(refs []string) bool {
		return !slices.ContainsFunc(want, func(ref string) bool { return !slices.Contains(refs, ref) })
	}
}

func Test173_174_175_OperatorFollowsItsLabel(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	name, label := indexOf(n, "mine")
	n.Create(&operatorsv1.Operator{ObjectMeta: metav1.ObjectMeta{Name: name}})
	rig.Want(n, "the selector", awaitIndexed(n, name, refsAre()).Status.Components.LabelSelector, &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: label, Operator: metav1.LabelSelectorOpExists}},
	})

	secret, settings, account := &corev1.Secret{ObjectMeta: n.Meta("a")}, &corev1.ConfigMap{ObjectMeta: n.Meta("b")}, &corev1.ServiceAccount{ObjectMeta: n.Meta("c")}
	for _, object := range []client.Object{secret, settings, account} {
		object.SetLabels(map[string]string{label: "", "olm.managed": "true"})
		n.Create(object)
	}
	rig.Edit(n, n.Name, func(ns *corev1.Namespace) { ns.Labels[label] = "" })
	awaitIndexed(n, name, refsAre("ConfigMap b", "Namespace "+n.Name, "Secret a", "ServiceAccount c"))

	rig.Edit(n, n.Name, func(ns *corev1.Namespace) { delete(ns.Labels, label) })
	rig.Edit(n, "a", func(s *corev1.Secret) { delete(s.Labels, label) })
	n.Delete(settings)
	first := awaitIndexed(n, name, refsAre("ServiceAccount c"))

	n.Delete(first)
	second := awaitIndexed(n, name, refsAre("ServiceAccount c"))
	rig.Want(n, "it is a new object", second.UID != first.UID, true)

	n.Delete(account)
	n.Delete(awaitIndexed(n, name, refsAre()))
	// By the time that a later change has been indexed, it would be back.
	later, laterLabel := indexOf(n, "later")
	rig.Edit(n, "a", func(s *corev1.Secret) { s.Labels[laterLabel] = "" })
	awaitIndexed(n, later, refsAre("Secret a"))
	rig.AwaitGone[operatorsv1.Operator](n, name)
}

func Test176_InstallIsAdopted(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "indexed", "1.0.0", "2.0.0")
	pkg := v[0].Package
	name, label := indexOf(n, pkg)
	install(n, v[0])
	first := n.Plans()[0].Name
	awaitIndexed(n, name, refsInclude("Subscription "+pkg, "InstallPlan "+first, "ClusterServiceVersion "+v[0].Name(), "ServiceAccount "+pkg,
		"CustomResourceDefinition "+v[0].CRD().Name, "Deployment "+pkg, "OperatorCondition "+v[0].Name()))
	rig.Await(n, name, func(index *operatorsv1.Operator) bool {
		var conditions []string
		for _, ref := range index.Status.Components.Refs {
			for _, c := range ref.Conditions {
				conditions = append(conditions, fmt.Sprintf("%s %s=%s", ref.Kind, c.Type, c.Status))
			}
		}
		return refsInclude("ClusterServiceVersion Succeeded=True", "Deployment Available=True", "CustomResourceDefinition Established=True")(conditions)
	})

	n.Publish(v...)
	second := n.AwaitLatest(pkg, v[1].Name()).Status.InstallPlanRef.Name
	awaitIndexed(n, name, func(refs []string) bool {
		return slices.Contains(refs, "InstallPlan "+second) && !slices.Contains(refs, "InstallPlan "+first)
	})
	var selected v1alpha1.SubscriptionList
	n.List(&selected, client.HasLabels{label})
	rig.Want(n, "Subscriptions that the label selects", len(selected.Items), 1)
}

func Test176_HandAppliedOperatorIsAdopted(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "found")
	name, _ := indexOf(n, o.Package)
	n.ByHand(o)
	owner := n.AwaitSucceeded(o.Name())
	owned := &corev1.ConfigMap{ObjectMeta: n.Meta("owned")}
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind, Name: owner.Name, UID: owner.UID}}
	n.Create(owned)
	install(n, o)
	awaitIndexed(n, name, refsAre("ClusterServiceVersion "+o.Name(), "ConfigMap owned", "CustomResourceDefinition "+o.CRD().Name,
		"Deployment "+o.Package, "OperatorCondition "+o.Name(), "Subscription "+o.Package))
}

func Test177_CopiesAreNeverAdopted(t *testing.T) {
	t.Parallel()
	n, target := namespace(t), namespace(t)
	n.Group("group", target.Name)
	o := anyModeOperator(n, "copied")
	name, label := indexOf(n, o.Package)
	install(n, o)
	awaitCopyOf(target, n, o.Name())

	// Once a later change has been indexed, the copy would be too.
	later := &corev1.ConfigMap{ObjectMeta: n.Meta("later")}
	later.Labels = map[string]string{label: ""}
	n.Create(later)
	for _, ref := range awaitIndexed(n, name, refsInclude("ConfigMap later", "ClusterServiceVersion "+o.Name())).Status.Components.Refs {
		if ref.Namespace == target.Name {
			t.Errorf("%s %s of the target namespace is a component", ref.Kind, ref.Name)
		}
	}
	_, labelled := rig.Get[csv](target, o.Name()).Labels[label]
	rig.Want(n, "the copy has the label", labelled, false)
}
