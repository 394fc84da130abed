package render

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"
)

// The labels of a webhook configuration.
const (
	LabelWebhookName = "olm.webhook-description-generate-name"
	LabelWebhookHash = "olm.webhook-description-hash"
)

// Callers renders the webhook configurations and APIServices through which the
// API server calls s.
func (s Server) Callers(in Setting) []Resource {
	ca := in.Certificates[s.Deployment].Bundle()
	var out []Resource
	for _, described := range s.csv.Spec.WebhookDefinitions {
		if described.DeploymentName != s.Deployment {
			continue
		}
		w, selector := described.DeepCopy(), in.Group.NamespaceSelector()
		w.ContainerPort = cmp.Or(w.ContainerPort, defaultPort)
		// A name that is known beforehand cannot be created twice.
		meta := labelled(s.csv, w.GenerateName+"-"+strings.ToLower(hash(s.csv.Namespace, s.csv.Name)[:10]))
		meta.Labels[LabelWebhookName] = cutLabel(w.GenerateName)
		meta.Labels[LabelWebhookHash] = ownHash + hash(w, selector)
		switch version := admissionv1.SchemeGroupVersion.String(); w.Type {
		case v1alpha1.ValidatingAdmissionWebhook:
			out = append(out, &admissionv1.ValidatingWebhookConfiguration{
				TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ValidatingWebhookConfiguration"}, ObjectMeta: meta,
				Webhooks: []admissionv1.ValidatingWebhook{w.GetValidatingWebhook(s.csv.Namespace, selector, ca)},
			})
		case v1alpha1.MutatingAdmissionWebhook:
			out = append(out, &admissionv1.MutatingWebhookConfiguration{
				TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "MutatingWebhookConfiguration"}, ObjectMeta: meta,
				Webhooks: []admissionv1.MutatingWebhook{w.GetMutatingWebhook(s.csv.Namespace, selector, ca)},
			})
		}
	}
	for _, api := range s.csv.Spec.APIServiceDefinitions.Owned {
		// One APIService serves all the kinds of its version.
		if api.DeploymentName == s.Deployment && !slices.ContainsFunc(out, func(r Resource) bool { return r.GetName() == api.GetName() }) {
			out = append(out, s.apiService(api, ca, in.Config))
		}
	}
	return out
}

// Configures reports whether a webhook configuration was made for w.
func Configures(configuration metav1.Object, w v1alpha1.WebhookDescription) bool {
	return configuration.GetLabels()[LabelWebhookName] == cutLabel(w.GenerateName)
}

func (s Server) apiService(api v1alpha1.APIServiceDescription, ca []byte, config *v1alpha1.SubscriptionConfig) Resource {
	service := &apiregistrationv1.APIService{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiregistrationv1.SchemeGroupVersion.String(), Kind: "APIService"},
		ObjectMeta: labelled(s.csv, api.GetName()),
		Spec: apiregistrationv1.APIServiceSpec{
			Group: api.Group, Version: api.Version, GroupPriorityMinimum: 2000, VersionPriority: 15, CABundle: ca,
			Service: &apiregistrationv1.ServiceReference{
				Namespace: s.csv.Namespace, Name: ServiceName(s.Deployment), Port: new(cmp.Or(api.ContainerPort, defaultPort)),
			},
		},
	}
	if config != nil {
		service.Annotations = merged(config.Annotations)
	}
	return service
}

// Converter returns the definition by which csv converts the named CRD, or nil.
func Converter(csv *v1alpha1.ClusterServiceVersion, crd string) *v1alpha1.WebhookDescription {
	for i := range csv.Spec.WebhookDefinitions {
		if w := &csv.Spec.WebhookDefinitions[i]; w.Type == v1alpha1.ConversionWebhook && slices.Contains(w.ConversionCRDs, crd) {
			return w
		}
	}
	return nil
}

// Conversion renders a CRD's stanza for a Converter of a CSV in that namespace.
func Conversion(w *v1alpha1.WebhookDescription, namespace string, ca []byte) *apiextensionsv1.CustomResourceConversion {
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: slices.Clone(w.AdmissionReviewVersions),
			ClientConfig: &apiextensionsv1.WebhookClientConfig{CABundle: ca, Service: &apiextensionsv1.ServiceReference{
				Namespace: namespace, Name: ServiceName(w.DeploymentName),
				Path: new(ptr.Deref(w.WebhookPath, "/")), Port: new(cmp.Or(w.ContainerPort, defaultPort)),
			}},
		},
	}
}

// ConvertedBy returns how crd calls a Service of csv for conversion, or nil if it does not.
func ConvertedBy(crd *apiextensionsv1.CustomResourceDefinition, csv *v1alpha1.ClusterServiceVersion) *apiextensionsv1.WebhookClientConfig {
	w, c := Converter(csv, crd.Name), crd.Spec.Conversion
	if w == nil || c == nil || c.Webhook == nil || c.Webhook.ClientConfig == nil {
		return nil
	}
	if s := c.Webhook.ClientConfig.Service; s == nil || s.Namespace != csv.Namespace || s.Name != ServiceName(w.DeploymentName) {
		return nil
	}
	return c.Webhook.ClientConfig
}

// cutLabel makes text that has only a label's characters short enough for one.
func cutLabel(text string) string {
	return strings.TrimRight(text[:min(len(text), validation.LabelValueMaxLength)], "._-")
}
