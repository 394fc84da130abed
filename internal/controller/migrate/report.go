package migrate

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/finding"
)

// maxCulprits is how many objects get an Event of their own for one failure.
const maxCulprits = 10

// findCulprits is a remedy. The Events are in their objects' namespaces, whereas
// the CRD's condition is passed on to any Subscription that ships the CRD.
const findCulprits = "`kubectl get events --all-namespaces --field-selector reason=" + string(finding.MigrationFailed) + "` names them"

type culprit struct {
	object *corev1.ObjectReference
	why    string
}

func (m *migration) blame(object metav1.Object, why string) {
	if len(m.culprits) < maxCulprits {
		m.culprits = append(m.culprits, culprit{why: why, object: &corev1.ObjectReference{
			APIVersion: m.apiVersion(m.version), Kind: m.crd.Spec.Names.Kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		}})
	}
}

func (m *migration) apiVersion(version string) string { return m.crd.Spec.Group + "/" + version }

func failure(live *crd) *apiextensionsv1.CustomResourceDefinitionCondition {
	return apihelpers.FindCRDCondition(live, davit.ConditionMigrationFailed)
}

// report sets or clears the CRD's condition, and makes Events of a new problem.
func (m *migration) report(ctx context.Context, problem *finding.Finding) error {
	if problem == nil {
		return m.patchStatus(ctx, func(live *crd) { apihelpers.RemoveCRDCondition(live, davit.ConditionMigrationFailed) })
	}
	message := finding.StatusText(problem.Error())
	if known := failure(m.crd); known != nil && known.Message == message {
		return nil
	}
	err := m.patchStatus(ctx, func(live *crd) {
		apihelpers.SetCRDCondition(live, apiextensionsv1.CustomResourceDefinitionCondition{
			Type: davit.ConditionMigrationFailed, Status: apiextensionsv1.ConditionTrue, Reason: string(problem.Code), Message: message,
		})
	})
	if err != nil {
		return err
	}
	m.Events.Eventf(m.crd, nil, corev1.EventTypeWarning, string(problem.Code), action, "%s", finding.EventText(message))
	for _, c := range m.culprits {
		m.Events.Eventf(c.object, nil, corev1.EventTypeWarning, string(problem.Code), action, "%s", finding.EventText(c.why))
	}
	return nil
}

// patchStatus fails if the CRD has changed since it was read.
func (m *migration) patchStatus(ctx context.Context, edit func(*crd)) error {
	edited := m.crd.DeepCopy()
	if edit(edited); equality.Semantic.DeepEqual(edited.Status, m.crd.Status) {
		return nil
	}
	return m.Cached.Status().Patch(ctx, edited, client.MergeFromWithOptions(m.crd, client.MergeFromWithOptimisticLock{}), client.FieldOwner(apply.FieldManager))
}
