package rig

import (
	"context"
	"errors"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

// Refusal is what the policies of Require and RefuseWrites answer.
const Refusal = "not in this namespace"

// RefuseWrites makes a fault that preflight cannot know of: the API server
// refuses to write a resource, or those names of it, but lets dry runs pass.
func (n *Namespace) RefuseWrites(group, resource string, names ...string) (allow func()) {
	n.Helper()
	return n.Require("request.dryRun", group, resource, names...)
}

// Require has the API server refuse writes in the namespace for which a CEL
// expression is false. It returns once that is in force.
func (n *Namespace) Require(expression, group, resource string, names ...string) (allow func()) {
	n.Helper()
	return n.RequireWith(Refusal, expression, group, resource, names...)
}

// RequireWith is Require with another answer.
func (n *Namespace) RequireWith(refusal, expression, group, resource string, names ...string) (allow func()) {
	n.Helper()
	rule := func(group, resource string, names ...string) admissionv1.NamedRuleWithOperations {
		return admissionv1.NamedRuleWithOperations{ResourceNames: names, RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
		}}
	}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{GenerateName: "rig-"}, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: n.Name}},
			ResourceRules:     []admissionv1.NamedRuleWithOperations{rule(group, resource, names...), rule("", "configmaps", "rig-probe")},
		},
		Validations: []admissionv1.Validation{{Expression: "request.name != 'rig-probe' && (" + expression + ")", Message: refusal}},
	}}
	n.Create(policy)
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: policy.Name}, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	n.Create(binding)
	allow = func() {
		for _, object := range []client.Object{binding, policy} {
			n.Must(client.IgnoreNotFound(n.Client.Delete(context.Background(), object)))
		}
	}
	n.Cleanup(allow)
	sandboxtest.Eventually(n.TB, "the policy to be in force", func() error {
		err := n.Client.Create(n.Context(), &corev1.ConfigMap{ObjectMeta: n.Meta("rig-probe")}, client.DryRunAll)
		if err == nil || !strings.Contains(err.Error(), refusal) {
			return errors.Join(errors.New("the probe is not refused"), err)
		}
		return nil
	})
	return allow
}
