package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func inlineStep(n *rig.Namespace, resolving, manifest string) *v1alpha1.Step {
	n.Helper()
	var head metav1.PartialObjectMetadata
	n.Must(yaml.Unmarshal([]byte(manifest), &head))
	gvk := head.GroupVersionKind()
	return &v1alpha1.Step{Resolving: resolving, Status: v1alpha1.StepStatusUnknown, Resource: v1alpha1.StepResource{
		Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind, Name: head.Name, Manifest: manifest,
	}}
}

// writePlan creates an approved plan and then gives it its steps, as a person has to.
func writePlan(n *rig.Namespace, name string, steps ...*v1alpha1.Step) {
	n.Helper()
	ip := &installPlan{ObjectMeta: n.Meta(name), Spec: v1alpha1.InstallPlanSpec{
		Approval: v1alpha1.ApprovalAutomatic, Approved: true, ClusterServiceVersionNames: []string{},
	}}
	n.Create(ip)
	editPlanStatus(n, name, func(status *v1alpha1.InstallPlanStatus) {
		*status = v1alpha1.InstallPlanStatus{Phase: v1alpha1.InstallPlanPhaseInstalling, CatalogSources: []string{}, Plan: steps}
	})
}

func editPlanStatus(n *rig.Namespace, name string, edit func(*v1alpha1.InstallPlanStatus)) {
	n.Helper()
	n.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		ip := rig.Get[installPlan](n, name)
		edit(&ip.Status)
		return n.Client.Status().Update(n.Context(), ip)
	}))
}

// outlastRetries waits for an error, and then moves the plan's start back by more than errors are retried for.
func outlastRetries(n *rig.Namespace, name string) {
	n.Helper()
	ip := rig.Await(n, name, func(ip *installPlan) bool { return ip.Status.Message != "" })
	rig.Want(n, "the phase while errors are retried", ip.Status.Phase, v1alpha1.InstallPlanPhaseInstalling)
	editPlanStatus(n, name, func(status *v1alpha1.InstallPlanStatus) {
		status.StartTime = new(metav1.NewTime(time.Now().Add(-time.Hour)))
	})
}

func awaitPlanComplete(n *rig.Namespace, name string) *installPlan {
	n.Helper()
	return rig.Await(n, name, func(ip *installPlan) bool { return ip.Status.Phase == v1alpha1.InstallPlanPhaseComplete })
}

func awaitInstalledReason(n *rig.Namespace, name string, reason v1alpha1.InstallPlanConditionReason, fragment string) *installPlan {
	n.Helper()
	return rig.Await(n, name, func(ip *installPlan) bool {
		c := ip.Status.GetCondition(v1alpha1.InstallPlanInstalled)
		return c.Status == corev1.ConditionFalse && c.Reason == reason && strings.Contains(c.Message, fragment)
	})
}

func awaitPlanEvent(n *rig.Namespace, object, reason string) corev1.Event {
	n.Helper()
	var events corev1.EventList
	sandboxtest.Eventually(n.TB, "an Event "+reason, func() error {
		if n.List(&events, client.MatchingFields{"involvedObject.name": object, "reason": reason}); len(events.Items) == 0 {
			return fmt.Errorf("%s has none", object)
		}
		return nil
	})
	return events.Items[0]
}

const plainConfigMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: plain}}"

func Test66_WarningPointsAtItsStep(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	writePlan(n, "by-hand", inlineStep(n, "", plainConfigMap),
		inlineStep(n, "", "{apiVersion: v1, kind: Secret, metadata: {name: odd}, type: kubernetes.io/tls, stringData: {tls.crt: x, tls.key: x}}"))
	awaitPlanComplete(n, "by-hand")
	event := awaitPlanEvent(n, "by-hand", "AppliedWithWarnings")
	rig.Want(n, "the step", event.InvolvedObject.FieldPath, "status.plan[1]")
	rig.Want(n, "the Event names the object and the warning: "+event.Message, strings.Contains(event.Message, "/odd") && strings.Contains(event.Message, "PEM"), true)
}

func Test67_68_StepErrorPersistsOrClears(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "late")
	ownedBy := func(name, csv string) *v1alpha1.Step {
		return inlineStep(n, "", fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, ownerReferences: "+
			"[{apiVersion: operators.coreos.com/v1alpha1, kind: ClusterServiceVersion, name: %s}]}}", name, csv))
	}
	writePlan(n, "persists", ownedBy("orphan", "never"))
	writePlan(n, "clears", ownedBy("adopted", o.Name()))
	outlastRetries(n, "persists")
	rig.Await(n, "clears", func(ip *installPlan) bool { return strings.Contains(ip.Status.Message, o.Name()) })

	owner := n.ByHand(o)
	awaitPlanComplete(n, "clears")
	rig.Want(n, "the owner", rig.Get[corev1.ServiceAccount](n, "adopted").OwnerReferences[0].UID, owner.UID)
	failed := awaitInstalledReason(n, "persists", v1alpha1.InstallPlanReasonComponentFailed, "never")
	rig.Want(n, "the phase", failed.Status.Phase, v1alpha1.InstallPlanPhaseFailed)
	awaitPlanEvent(n, "persists", string(v1alpha1.InstallPlanReasonComponentFailed))
}

func Test69_KindThatIsNotServed(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	writePlan(n, "unserved", inlineStep(n, "", plainConfigMap), inlineStep(n, "", "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: old}}"))
	outlastRetries(n, "unserved")
	failed := awaitInstalledReason(n, "unserved", v1alpha1.InstallPlanReasonComponentFailed, "PodDisruptionBudget of policy/v1beta1")
	rig.Want(n, "the first step", failed.Status.Plan[0].Status, v1alpha1.StepStatusUnknown)

	writePlan(n, "unsupported", inlineStep(n, "", "{apiVersion: v1, kind: Pod, metadata: {name: stray}}"))
	failed = awaitInstalledReason(n, "unsupported", v1alpha1.InstallPlanReasonComponentFailed, "Pod stray")
	rig.Want(n, "the step", failed.Status.Plan[0].Status, v1alpha1.StepStatusUnsupportedResource)
}

func Test76_PlanWaitsForAnOperatorGroup(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	o := operator(n, "manual")
	role := rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role"},
		ObjectMeta: metav1.ObjectMeta{Name: "widgets", Namespace: "elsewhere"}, Rules: o.CSV().Spec.InstallStrategy.StrategySpec.Permissions[0].Rules,
	}
	var steps []*v1alpha1.Step
	for _, manifest := range []string{
		string(fixture.YAML(t, o.CSV())), string(fixture.YAML(t, o.CRD())), string(fixture.YAML(t, role)), plainConfigMap,
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + o.Package + "}}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: widgets}, roleRef: {kind: Role, name: widgets}, " +
			"subjects: [{kind: ServiceAccount, name: " + o.Package + "}]}",
	} {
		steps = append(steps, inlineStep(n, o.Name(), manifest))
	}
	writePlan(n, "by-hand", steps...)
	waiting := awaitInstalledReason(n, "by-hand", v1alpha1.InstallPlanReasonInstallCheckFailed, "no OperatorGroup")
	rig.Want(n, "the phase", waiting.Status.Phase, v1alpha1.InstallPlanPhaseInstalling)

	n.Group("group", n.Name)
	done := awaitPlanComplete(n, "by-hand")
	rig.Want(n, "Installed", done.Status.GetCondition(v1alpha1.InstallPlanInstalled).Status, corev1.ConditionTrue)
	for _, step := range done.Status.Plan {
		rig.Want(n, step.Resource.Kind, step.Status, v1alpha1.StepStatusCreated)
	}
	running := n.AwaitSucceeded(o.Name())
	rig.Want(n, "the ConfigMap's owner", rig.Get[corev1.ConfigMap](n, "settings").OwnerReferences[0].UID, running.UID)
}
