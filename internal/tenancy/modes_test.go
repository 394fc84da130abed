package tenancy

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestEveryShapeOfTargetsAgainstEverySetOfModes(t *testing.T) {
	// The bits are those of allModes.
	const own, single, multi, all = 1, 2, 4, 8
	for targets, needed := range map[string]int{"ns": own, "x": single, "x,y": multi, "ns,x": multi | own, "": all} {
		group := Group{Namespace: "ns", Targets: strings.Split(targets, ",")}
		for supported := range 16 {
			csv := &v1alpha1.ClusterServiceVersion{}
			var lacking []string
			for i, mode := range allModes {
				csv.Spec.InstallModes = append(csv.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: supported&(1<<i) != 0})
				if needed&^supported&(1<<i) != 0 {
					lacking = append(lacking, string(mode))
				}
			}
			slices.Sort(lacking)
			f := group.Admit(csv)
			if (f == nil) != (lacking == nil) || f != nil && !strings.Contains(f.Message, "mode "+strings.Join(lacking, " and ")+",") {
				t.Errorf("targets %q, modes %04b: got %v, want it to lack %v", targets, supported, f, lacking)
			}
			if way := Fitting("ns", csv); (way == "") != (supported == 0) {
				t.Errorf("modes %04b: the fitting group is %q", supported, way)
			}
		}
	}
}

// Webhooks are scoped by NamespaceSelector, and roles by Targets.
func TestSelectorAndTargetsAgree(t *testing.T) {
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 1))
		tiers, negated := some(r, []string{"gold", "iron"}, 2), r.IntN(2) == 0
		object := &operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{UID: "uid"}}
		object.Spec = operatorsv1.OperatorGroupSpec{TargetNamespaces: some(r, world, 8), Selector: &metav1.LabelSelector{}}
		if len(tiers) > 0 {
			operator := map[bool]metav1.LabelSelectorOperator{false: metav1.LabelSelectorOpIn, true: metav1.LabelSelectorOpNotIn}[negated]
			object.Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "tier", Operator: operator, Values: tiers}}
		}
		var namespaces []corev1.Namespace
		for _, i := range r.Perm(len(world)) {
			tier := map[string]string{"tier": []string{"gold", "iron", "tin"}[r.IntN(3)]}
			namespaces = append(namespaces, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: world[i], Labels: tier}})
		}
		group, invalid := Read(object, namespaces)
		selector, err := metav1.LabelSelectorAsSelector(group.NamespaceSelector())
		if invalid != nil || err != nil {
			t.Fatalf("seed %d: %v, %v", seed, invalid, err)
		}
		for _, namespace := range namespaces {
			want := len(tiers) == 0 || slices.Contains(tiers, namespace.Labels["tier"]) != negated
			if listed := object.Spec.TargetNamespaces; len(listed) > 0 {
				want = slices.Contains(listed, namespace.Name)
			}
			if want {
				namespace.Labels[group.Label()] = ""
			}
			if selected := group.NamespaceSelector() == nil || selector.Matches(labels.Set(namespace.Labels)); group.Covers(namespace.Name) != want || selected != want {
				t.Fatalf("seed %d: %+v and its selector %v disagree with %t on %v", seed, group, selector, want, namespace.ObjectMeta)
			}
		}
	}
}
