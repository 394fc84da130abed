package lint

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// servers follows the Services that the Deployments of a CSV get.
type servers struct {
	*subject
	names    []string
	declared sets.Set[string]
	targets  map[servicePort]intstr.IntOrString
}

type servicePort struct {
	deployment string
	port       int32
}

func webhooks(s *subject) {
	all := servers{subject: s, targets: map[servicePort]intstr.IntOrString{}}
	for _, d := range s.deployments() {
		all.names = append(all.names, d.Name)
	}
	all.declared = sets.New(all.names...)
	for i, api := range s.bundle.CSV.Spec.APIServiceDefinitions.Owned {
		all.add(s.csv.at("spec.apiservicedefinitions.owned[%d]", i), "the APIService "+api.GetName(), api.DeploymentName, api.ContainerPort, nil)
	}
	named, owned := sets.New[string](), sets.New[string]()
	for _, crd := range s.bundle.CSV.Spec.CustomResourceDefinitions.Owned {
		owned.Insert(crd.Name)
	}
	types := []string{string(v1alpha1.ValidatingAdmissionWebhook), string(v1alpha1.MutatingAdmissionWebhook), string(v1alpha1.ConversionWebhook)}
	for i, w := range s.bundle.CSV.Spec.WebhookDefinitions {
		at := s.csv.at("spec.webhookdefinitions[%d]", i)
		all.add(at, "the webhook "+w.GenerateName, w.DeploymentName, w.ContainerPort, w.TargetPort)
		if named.Has(w.GenerateName) {
			s.fail(at.at("generateName"), finding.InvalidWebhookDescription, "two webhooks have the generateName %.300q", w.GenerateName)
		}
		named.Insert(w.GenerateName)
		if w.SideEffects == nil || w.AdmissionReviewVersions == nil {
			s.fail(at, finding.InvalidWebhookDescription, "the webhook %s needs sideEffects and admissionReviewVersions", w.GenerateName)
		}
		switch {
		case !slices.Contains(types, string(w.Type)):
			s.fail(at.at("type"), finding.InvalidWebhookDescription, "the type %.100q of a webhook is none of %s", w.Type, finding.List(types))
		case w.Type == v1alpha1.ConversionWebhook:
			s.conversionWebhook(at, w, owned)
		default:
			s.admissionWebhook(at, w)
		}
		s.webhookRules(at, w)
	}
}

func (all servers) add(at place, what, deployment string, port int32, target *intstr.IntOrString) {
	if !all.declared.Has(deployment) {
		all.fail(at.at("deploymentName"), finding.InvalidWebhookDescription, "%s is served by the Deployment %.300q, which the CSV does not have%s", what, deployment, all.hint(deployment, all.names))
		return
	}
	if name := render.ServiceName(deployment); !isLabel(name) {
		all.fail(at.at("deploymentName"), finding.InvalidWebhookDescription, "%s needs the Service %s, whose name is not %s", what, name, aLabel).next("shorten the Deployment's name")
	}
	if port < 0 || port > 65535 {
		all.fail(at.at("containerPort"), finding.InvalidWebhookDescription, "%d is not a port", port)
	}
	key, to := servicePort{deployment, cmp.Or(port, 443)}, ptr.Deref(target, intstr.IntOrString{})
	if to.StrVal == "" && to.IntVal == 0 {
		to = intstr.FromInt32(key.port)
	}
	if earlier, found := all.targets[key]; found && earlier != to {
		all.fail(at.at("targetPort"), finding.InvalidWebhookDescription, "port %d of the Deployment %s leads to both %s and %s", key.port, deployment, earlier.String(), to.String())
	}
	all.targets[key] = to
}

func (s *subject) conversionWebhook(at place, w v1alpha1.WebhookDescription, owned sets.Set[string]) {
	if len(w.ConversionCRDs) == 0 {
		s.fail(at, finding.InvalidWebhookDescription, "the conversion webhook %s has no conversionCRDs", w.GenerateName)
	}
	for i, crd := range w.ConversionCRDs {
		if !owned.Has(crd) {
			s.fail(at.at("conversionCRDs[%d]", i), finding.InvalidWebhookDescription, "the webhook %s converts the CRD %.300q, which the CSV does not own", w.GenerateName, crd)
		}
	}
	if slices.ContainsFunc(s.bundle.CSV.Spec.InstallModes, func(m v1alpha1.InstallMode) bool {
		return m.Supported && m.Type != v1alpha1.InstallModeTypeAllNamespaces
	}) {
		s.fail(at, finding.InvalidWebhookDescription, "the webhook %s converts, so the CSV may support no install mode but AllNamespaces", w.GenerateName)
	}
}

func (s *subject) admissionWebhook(at place, w v1alpha1.WebhookDescription) {
	if !isSubdomain(w.GenerateName) || strings.Count(w.GenerateName, ".") < 2 {
		s.fail(at.at("generateName"), finding.InvalidWebhookDescription, "the generateName %.300q is not a domain of three parts or more, such as check.shop.example.com", w.GenerateName)
	}
	if effects := ptr.Deref(w.SideEffects, admissionv1.SideEffectClassNone); effects != admissionv1.SideEffectClassNone && effects != admissionv1.SideEffectClassNoneOnDryRun {
		s.fail(at.at("sideEffects"), finding.InvalidWebhookDescription, "sideEffects is %.100q, and has to be None or NoneOnDryRun", effects)
	}
	if versions := w.AdmissionReviewVersions; versions != nil && !slices.Contains(versions, "v1") && !slices.Contains(versions, "v1beta1") {
		s.fail(at.at("admissionReviewVersions"), finding.InvalidWebhookDescription, "admissionReviewVersions has neither v1 nor v1beta1")
	}
	if seconds := ptr.Deref(w.TimeoutSeconds, 1); seconds < 1 || seconds > 30 {
		s.fail(at.at("timeoutSeconds"), finding.InvalidWebhookDescription, "timeoutSeconds is %d, and has to be from 1 to 30", seconds)
	}
}

// webhookRules keeps a webhook from standing in the way of its own removal.
func (s *subject) webhookRules(at place, w v1alpha1.WebhookDescription) {
	for i, rule := range w.Rules {
		for j, group := range rule.APIGroups {
			if OffLimits(group, rule.Resources) {
				s.fail(at.at("rules[%d].apiGroups[%d]", i, j), finding.InvalidWebhookDescription, "a webhook may not intercept the group %s, with which it could prevent its own removal", group)
			}
		}
	}
}

// OffLimits reports whether a CSV's webhook may not intercept those resources of an API group.
func OffLimits(group string, resources []string) bool {
	return group == "*" || group == v1alpha1.GroupName ||
		group == admissionv1.GroupName && sets.New(resources...).HasAny("*", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
}
