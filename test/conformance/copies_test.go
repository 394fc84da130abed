package conformance

import (
	"context"
	"fmt"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// awaitCopyOf returns the copy in n once it shows that the CSV in origin has succeeded.
func awaitCopyOf(n, origin *rig.Namespace, name string) *csv {
	n.Helper()
	return rig.Await(n, name, func(c *csv) bool {
		return c.Labels["olm.copiedFrom"] == origin.Name && c.Status.Phase == v1alpha1.CSVPhaseSucceeded && c.Status.Reason == v1alpha1.CSVReasonCopied
	})
}

func Test163_166_167_CopiesFollowTheirOriginal(t *testing.T) {
	t.Parallel()
	n, a, b := namespace(t), namespace(t), namespace(t)
	n.Group("group", a.Name, b.Name)
	o := anyModeOperator(n, "copied")
	original := install(n, o)
	copied := awaitCopyOf(a, n, o.Name())
	awaitCopyOf(b, n, o.Name())
	_, hasTargets := copied.Annotations["olm.targetNamespaces"]
	rig.Want(n, "the copy shows the targets", hasTargets, false)
	rig.Want(n, "the operator's namespace", copied.Annotations["olm.operatorNamespace"], n.Name)
	rig.Want(n, "labels", copied.Labels, map[string]string{"olm.copiedFrom": n.Name, "olm.managed": "true"})
	rig.Want(n, "finalizers and owners", len(copied.Finalizers)+len(copied.OwnerReferences), 0)
	rig.Want(n, "the spec is the same", equality.Semantic.DeepEqual(copied.Spec, original.Spec), true)
	rig.Want(n, "the message names the namespace", strings.Contains(copied.Status.Message, n.Name), true)

	rig.Edit(n, o.Name(), func(c *csv) { c.Spec.DisplayName = "Renamed" })
	rig.Await(a, o.Name(), func(c *csv) bool { return c.Spec.DisplayName == "Renamed" })
	rig.Edit(n, o.Name(), func(c *csv) { supportOnly(c, v1alpha1.InstallModeTypeSingleNamespace) })
	a.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonCopied)

	retargetGroup(n, a.Name)
	rig.AwaitGone[csv](b, o.Name())
	rig.Want(n, "the copy that stays", awaitCopyOf(a, n, o.Name()).UID, copied.UID)

	n.Delete(rig.Get[subscription](n, o.Package))
	n.Delete(original)
	rig.AwaitGone[csv](a, o.Name())
}

func Test164_CopiesOfAGlobalOperator(t *testing.T) {
	t.Parallel()
	n, earlier := namespace(t), namespace(t)
	n.Group("group")
	o := operator(n, "global")
	n.ByHand(o)
	awaitCopyOf(earlier, n, o.Name())
	awaitCopyOf(&rig.Namespace{TB: t, Client: admin, Name: "default"}, n, o.Name())
	awaitCopyOf(namespace(t), n, o.Name())
	n.WantCSVs(o.Name())
}

func Test165_168_EditsToACopyAreReverted(t *testing.T) {
	t.Parallel()
	n, target := namespace(t), namespace(t)
	n.Group("group", target.Name)
	o := anyModeOperator(n, "edited")
	n.ByHand(o)
	want := awaitCopyOf(target, n, o.Name())
	// It is untyped, since one edit leaves it in a state that its Go type cannot hold.
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
	live.SetNamespace(target.Name)
	live.SetName(o.Name())
	for _, edit := range []string{
		`{"status":{"phase":"Failed"}}`,
		`{"status":{"reason":"InstallSucceeded"}}`,
		`{"status":{"conditions":null}}`,
		`{"status":null}`,
		`{"spec":{"displayName":"Mine"}}`,
		`{"spec":{"description":null}}`,
		`{"spec":{"version":"one"}}`,
		`{"metadata":{"annotations":{"olm.operatorNamespace":"wrong"}}}`,
		`{"metadata":{"labels":{"olm.copiedFrom":null}}}`,
		`{"metadata":{"labels":{"olm.copiedFrom":"wrong"}}}`,
		`{"metadata":{"finalizers":["example.com/mine"]}}`,
	} {
		if patch := client.RawPatch(types.MergePatchType, []byte(edit)); strings.HasPrefix(edit, `{"status"`) {
			n.Must(admin.Status().Patch(t.Context(), live, patch))
		} else {
			n.Must(admin.Patch(t.Context(), live, patch))
		}
		rig.Await(target, o.Name(), func(c *csv) bool {
			return equality.Semantic.DeepEqual([]any{c.Spec, c.Status, c.Labels, c.Finalizers}, []any{want.Spec, want.Status, want.Labels, want.Finalizers}) &&
				c.Annotations["olm.operatorNamespace"] == n.Name
		})
	}
	n.Delete(want)
	rig.Await(target, o.Name(), func(c *csv) bool { return c.UID != want.UID && c.Status.Reason == v1alpha1.CSVReasonCopied })

	orphan := operator(n, "orphan").CSV()
	orphan.Namespace, orphan.Labels, orphan.Annotations = target.Name, map[string]string{"olm.copiedFrom": "wrong"}, map[string]string{"olm.operatorNamespace": "wrong"}
	n.Create(orphan)
	rig.AwaitGone[csv](target, orphan.Name)
}

func TestARealCSVComesBeforeACopy(t *testing.T) {
	t.Parallel()
	n, before, after := namespace(t), tenant(t), tenant(t)
	// With an API, the two installs would be in conflict.
	o := anyModeOperator(n, "namesake", func(c *csv) { c.Spec.CustomResourceDefinitions.Owned = nil })
	own := before.ByHand(o)
	n.Group("group", before.Name, after.Name)
	n.ByHand(o)
	awaitCopyOf(after, n, o.Name())
	rig.Want(n, "the real CSV", before.AwaitSucceeded(o.Name()).UID, own.UID)

	rig.Want(n, "a plan installs a copy", install(after, o).IsCopied(), false)
	before.Delete(own)
	awaitCopyOf(before, n, o.Name())
}

// It is not parallel, since it turns off every test's copies.
func Test169_170_DisableCopiedCSVs(t *testing.T) {
	n, listed, target := namespace(t), namespace(t), namespace(t)
	n.Group("group")
	listed.Group("group", target.Name)
	global, narrow := anyModeOperator(n, "global"), anyModeOperator(n, "narrow")
	n.ByHand(global)
	listed.ByHand(narrow)
	awaitCopyOf(target, n, global.Name())
	kept := awaitCopyOf(target, listed, narrow.Name())
	disable := func(ctx context.Context, disabled bool) {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"features":{"disableCopiedCSVs":%t}}}`, disabled))
		n.Must(admin.Patch(ctx, &operatorsv1.OLMConfig{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}}, patch))
	}
	awaitCondition := func(status metav1.ConditionStatus, reason string) {
		t.Helper()
		rig.Await(n, "cluster", func(config *operatorsv1.OLMConfig) bool {
			c := meta.FindStatusCondition(config.Status.Conditions, "DisabledCopiedCSVs")
			return c != nil && c.Status == status && c.Reason == reason
		})
	}
	t.Cleanup(func() { disable(context.Background(), false) })

	disable(t.Context(), true)
	awaitCondition(metav1.ConditionTrue, "CopiedCSVsDisabled")
	var copies v1alpha1.ClusterServiceVersionList
	target.List(&copies, client.MatchingLabels{"olm.copiedFrom": n.Name})
	rig.Want(n, "copies of the global operator", len(copies.Items), 0)
	rig.Want(n, "the other operator's copy", rig.Get[csv](target, narrow.Name()).UID, kept.UID)
	sandboxtest.Eventually(t, "a warning", func() error {
		var events corev1.EventList
		if n.List(&events, client.MatchingFields{"reason": "DisabledCopiedCSVs", "type": "Warning", "involvedObject.name": global.Name()}); len(events.Items) != 1 {
			return fmt.Errorf("there are %d", len(events.Items))
		}
		return nil
	})
	// Promotion does not depend on copies.
	listsWidgets(n, global, target.Name).await(n, true)
	retargetGroup(n, listed.Name)
	listsWidgets(n, global, target.Name).await(n, false)
	retargetGroup(n)
	rig.AwaitGone[csv](listed, global.Name())

	disable(t.Context(), false)
	awaitCondition(metav1.ConditionFalse, "CopiedCSVsEnabled")
	awaitCopyOf(target, n, global.Name())
}
