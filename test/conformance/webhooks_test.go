package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

type validatingConfiguration = admissionv1.ValidatingWebhookConfiguration

func validatingOperator(n *rig.Namespace) fixture.Operator {
	return operator(n, "hook").WithWebhooks(v1alpha1.ValidatingAdmissionWebhook)
}

// validatingConfigurations returns those of the namespace's CSVs.
func validatingConfigurations(n *rig.Namespace) []validatingConfiguration {
	n.Helper()
	var list admissionv1.ValidatingWebhookConfigurationList
	n.Must(admin.List(n.Context(), &list, client.MatchingLabels{"olm.owner.namespace": n.Name, "olm.owner.kind": "ClusterServiceVersion"}))
	return list.Items
}

// awaitValidating returns the namespace's only configuration, which must be that of o, once o has succeeded.
func awaitValidating(n *rig.Namespace, o fixture.Operator) *validatingConfiguration {
	n.Helper()
	n.AwaitSucceeded(o.Name())
	all := validatingConfigurations(n)
	if len(all) != 1 || all[0].Labels["olm.owner"] != o.Name() || len(all[0].Webhooks) != 1 {
		n.Fatalf("want one configuration of %s with one webhook, got %v", o.Name(), all)
	}
	return &all[0]
}

func Test132_133_134_WebhookFollowsItsGroup(t *testing.T) {
	t.Parallel()
	for name, group := range map[string]func(*rig.Namespace) *metav1.LabelSelector{
		"selector": func(n *rig.Namespace) *metav1.LabelSelector {
			selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: n.Name}}
			n.Create(&operatorGroup{ObjectMeta: n.Meta("group"), Spec: operatorsv1.OperatorGroupSpec{Selector: selector}})
			return selector
		},
		"list": func(n *rig.Namespace) *metav1.LabelSelector {
			label := "olm.operatorgroup.uid/" + string(n.Group("group", n.Name).UID)
			rig.Await(n, n.Name, func(ns *corev1.Namespace) bool { return metav1.HasLabel(ns.ObjectMeta, label) })
			return &metav1.LabelSelector{MatchLabels: map[string]string{label: ""}}
		},
		"global": func(n *rig.Namespace) *metav1.LabelSelector {
			n.Group("group")
			return &metav1.LabelSelector{}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := namespace(t)
			want, o := group(n), validatingOperator(n).WithWebhooks(v1alpha1.MutatingAdmissionWebhook)
			n.ByHand(o)
			rig.Want(n, "the validating namespaceSelector", awaitValidating(n, o).Webhooks[0].NamespaceSelector, want)
			var mutating admissionv1.MutatingWebhookConfigurationList
			n.Must(admin.List(t.Context(), &mutating, client.MatchingLabels(servingOwnerLabels(n.Name, o.Name()))))
			if len(mutating.Items) != 1 {
				t.Fatalf("there are %d mutating configurations", len(mutating.Items))
			}
			rig.Want(n, "the mutating namespaceSelector", mutating.Items[0].Webhooks[0].NamespaceSelector, want)
		})
	}
}

func Test135_136_137_WebhookIsKeptUpToDate(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := validatingOperator(n)
	n.ByHand(o)
	first := awaitValidating(n, o)
	hash := wantServedCertificate(n, o, first.Webhooks[0].ClientConfig.CABundle)
	rig.Want(n, "the label with its name", first.Labels["olm.webhook-description-generate-name"], "validate."+o.Group())

	rig.Edit(n, o.Name(), func(c *csv) {
		c.Spec.WebhookDefinitions[0].Rules[0].Operations = []admissionv1.OperationType{admissionv1.Connect}
	})
	rig.Await(n, first.Name, func(c *validatingConfiguration) bool {
		const label = "olm.webhook-description-hash"
		return slices.Equal(c.Webhooks[0].Rules[0].Operations, []admissionv1.OperationType{admissionv1.Connect}) && c.Labels[label] != first.Labels[label]
	})

	deployment := rig.Get[appsv1.Deployment](n, o.Package)
	n.Delete(deployment)
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.UID != deployment.UID })
	rig.Want(n, "olmcahash after a reinstall", wantServedCertificate(n, o, awaitValidating(n, o).Webhooks[0].ClientConfig.CABundle), hash)

	expireServingCertificate(n, o)
	wantServedCertificate(n, o, awaitValidating(n, o).Webhooks[0].ClientConfig.CABundle)
}

func Test138_139_140_141_142_WebhooksThatAreRefused(t *testing.T) {
	t.Parallel()
	rule := func(group, resource string) func(*csv) {
		return func(c *csv) {
			c.Spec.WebhookDefinitions[0].Rules[0].Rule = admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}}
		}
	}
	for name, c := range map[string]struct {
		edit  func(*csv)
		cause string
	}{
		"repeated name":       {func(c *csv) { c.Spec.WebhookDefinitions = slices.Repeat(c.Spec.WebhookDefinitions, 2) }, "repeats"},
		"all groups":          {rule("*", "widgets"), "all API groups"},
		"OLM's group":         {rule("operators.coreos.com", "widgets"), "operators.coreos.com"},
		"configurations":      {rule(admissionv1.GroupName, "ValidatingWebhookConfiguration"), "webhook configurations"},
		"all of their group":  {rule(admissionv1.GroupName, "*"), "webhook configurations"},
		"more of their group": {rule(admissionv1.GroupName, "widgets"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			o := validatingOperator(n).Edited(c.edit)
			if n.ByHand(o); c.cause == "" {
				awaitValidating(n, o)
				return
			}
			wantRefusedWebhook(n, o, c.cause)
			rig.Want(n, "configurations", len(validatingConfigurations(n)), 0)
		})
	}
}

func wantRefusedWebhook(n *rig.Namespace, o fixture.Operator, cause string) {
	n.Helper()
	failed := n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInvalidWebhookDescription)
	if !strings.Contains(failed.Status.Message, cause) {
		n.Errorf("the message lacks %q: %s", cause, failed.Status.Message)
	}
}

func Test143_UpgradeRemovesTheOldConfiguration(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	list := versions(n, "hook", "1.0.0", "1.1.0")
	old, next := list[0].WithWebhooks(v1alpha1.ValidatingAdmissionWebhook), list[1].WithWebhooks(v1alpha1.ValidatingAdmissionWebhook)
	install(n, old)
	hash := wantServedCertificate(n, old, awaitValidating(n, old).Webhooks[0].ClientConfig.CABundle)
	n.Publish(old, next)
	n.AwaitLatest(next.Package, next.Name())
	rig.AwaitGone[csv](n, old.Name())
	rig.Want(n, "olmcahash after the upgrade", wantServedCertificate(n, next, awaitValidating(n, next).Webhooks[0].ClientConfig.CABundle), hash)
}

func Test144_SameWebhookInTwoNamespaces(t *testing.T) {
	t.Parallel()
	both := []*rig.Namespace{tenant(t), tenant(t)}
	o := validatingOperator(both[0])
	for _, n := range both {
		n.ByHand(o)
	}
	wantOwn := func(n *rig.Namespace) {
		called := awaitValidating(n, o).Webhooks[0].ClientConfig
		rig.Want(n, "the Service's namespace", called.Service.Namespace, n.Name)
		wantServedCertificate(n, o, called.CABundle)
		var bindings rbacv1.ClusterRoleBindingList
		n.Must(admin.List(t.Context(), &bindings, client.MatchingLabels(servingOwnerLabels(n.Name, o.Name()))))
		if len(bindings.Items) != 1 || bindings.Items[0].Subjects[0].Namespace != n.Name {
			t.Errorf("%s lacks an auth-delegator binding of its own: %v", n.Name, bindings.Items)
		}
	}
	wantOwn(both[0])
	wantOwn(both[1])
	both[0].Delete(&csv{ObjectMeta: both[0].Meta(o.Name())})
	rig.AwaitGone[csv](both[0], o.Name())
	rig.Want(both[0], "configurations left", len(validatingConfigurations(both[0])), 0)
	wantOwn(both[1])
}

func convertingOperator(n *rig.Namespace) fixture.Operator {
	return operator(n, "convert").WithWebhooks(v1alpha1.ConversionWebhook)
}

func Test146_UninstallingTurnsConversionOff(t *testing.T) {
	t.Parallel()
	n := namespace(t)
	n.Group("group")
	o := convertingOperator(n)
	installed := install(n, o)
	conversion := rig.Get[crd](n, o.CRD().Name).Spec.Conversion
	rig.Want(n, "the conversion", conversion, &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{ConversionReviewVersions: []string{"v1"}, ClientConfig: &apiextensionsv1.WebhookClientConfig{
			CABundle: servingSecret(n, o).Data["olmCAKey"],
			Service: &apiextensionsv1.ServiceReference{
				Namespace: n.Name, Name: o.Package + "-service", Path: new("/convert"), Port: new(int32(fixture.ServingPort)),
			},
		}},
	})
	n.Delete(&subscription{ObjectMeta: n.Meta(o.Package)})
	n.Delete(installed)
	sandboxtest.Eventually(t, "conversion to end", func() error {
		if c := rig.Get[crd](n, o.CRD().Name).Spec.Conversion; c.Strategy != apiextensionsv1.NoneConverter || c.Webhook != nil {
			return fmt.Errorf("its strategy is %s", c.Strategy)
		}
		return nil
	})
}

func Test147_148_ConversionThatIsRefused(t *testing.T) {
	t.Parallel()
	for cause, edit := range map[string]func(*csv){
		"does not own": func(c *csv) { c.Spec.CustomResourceDefinitions.Owned = nil },
		"besides AllNamespaces": func(c *csv) {
			c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: v1alpha1.InstallModeTypeOwnNamespace, Supported: true})
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			n := namespace(t)
			n.Group("group")
			o := convertingOperator(n).Edited(edit)
			n.ByHand(o)
			wantRefusedWebhook(n, o, cause)
			rig.Want(n, "the strategy", rig.Get[crd](n, o.CRD().Name).Spec.Conversion.Strategy, apiextensionsv1.NoneConverter)
		})
	}
}
