package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

const defaultPort = 443

// service is a Service of the manifests, and how the API server calls it.
type service struct {
	object *object
	corev1.Service
	// deployment is set once a caller has led to it.
	deployment string
	called     map[int32]bool
}

// endpoint is where the API server's call ends up.
type endpoint struct {
	deployment string
	port       int32
	target     intstr.IntOrString
}

// servers folds what makes the API server call the operator.
type servers struct {
	*folder
	services map[string]*service
	webhooks []v1alpha1.WebhookDescription
}

func (f *folder) foldServers() {
	s := &servers{folder: f, services: map[string]*service{}}
	for _, o := range f.of(serviceKind) {
		if one := (&service{object: o, called: map[int32]bool{}}); o.decode(&one.Service, f.report) && f.isHome(one.Namespace) {
			s.services[o.Name] = one
		}
	}
	for _, o := range f.of(validatingKind, mutatingKind) {
		s.foldWebhooks(o)
	}
	for _, o := range f.of(crdKind) {
		s.foldConversion(o)
	}
	for _, o := range f.of(apiServiceKind) {
		s.foldAPIService(o)
	}
	defined := &f.CSV.Spec.WebhookDefinitions
	*defined = append(slices.DeleteFunc(*defined, func(old v1alpha1.WebhookDescription) bool { return s.named(old.GenerateName) }), s.webhooks...)
	s.takeCertificates()
	s.takeServices()
}

func (s *servers) named(name string) bool {
	return slices.ContainsFunc(s.webhooks, func(w v1alpha1.WebhookDescription) bool { return w.GenerateName == name })
}

// follow finds the Deployment behind a Service, and reports if there is not just one.
func (s *servers) follow(o *object, caller string, ref *admissionv1.ServiceReference) (endpoint, bool) {
	fail := func(format string, args ...any) (endpoint, bool) {
		s.invalid(o.File, "%s has no Deployment: %s", caller, fmt.Sprintf(format, args...)).
			WithRemedy("give it a Service that selects one Deployment of the manifests")
		return endpoint{}, false
	}
	if ref == nil {
		return fail("it names no Service, and a CSV cannot hold a URL")
	}
	via := s.services[ref.Name]
	if via == nil {
		return fail("its Service %s is not among the manifests of the operator's namespace", ref.Name)
	}
	var selected []string
	for _, d := range s.deployments() {
		if len(via.Spec.Selector) > 0 && labels.SelectorFromSet(via.Spec.Selector).Matches(labels.Set(d.Spec.Template.Labels)) {
			selected = append(selected, d.Name)
		}
	}
	if i := slices.IndexFunc(selected, func(name string) bool { return render.ServiceName(name) == ref.Name }); i >= 0 {
		selected = selected[i : i+1]
	}
	if len(selected) != 1 {
		return fail("the Deployments that its Service %s selects are %s", ref.Name, finding.List(selected))
	}
	e := endpoint{deployment: selected[0], port: ptr.Deref(ref.Port, defaultPort)}
	i := slices.IndexFunc(via.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == e.port })
	if i < 0 {
		return fail("its Service %s has no port %d", ref.Name, e.port)
	}
	if e.target = via.Spec.Ports[i].TargetPort; e.target == (intstr.IntOrString{}) {
		e.target = intstr.FromInt32(e.port)
	}
	via.deployment, via.called[e.port] = e.deployment, true
	return e, true
}

func (s *servers) foldWebhooks(o *object) {
	o.taken = true
	// The mutating kind has all the fields of the validating one.
	var configuration admissionv1.MutatingWebhookConfiguration
	if !o.decodeWhole(&configuration, s.report) {
		return
	}
	kind, prefix := v1alpha1.MutatingAdmissionWebhook, "mutating."
	if o.is(validatingKind) {
		kind, prefix = v1alpha1.ValidatingAdmissionWebhook, "validating."
	}
	for _, w := range configuration.Webhooks {
		caller := fmt.Sprintf("the webhook %s of %s", w.Name, o)
		e, found := s.follow(o, caller, w.ClientConfig.Service)
		if !found {
			continue
		}
		if w.SideEffects == nil || len(w.AdmissionReviewVersions) == 0 {
			s.invalid(o.File, "%s needs sideEffects and admissionReviewVersions", caller)
		}
		if n := w.NamespaceSelector; n != nil && len(n.MatchLabels)+len(n.MatchExpressions) > 0 && !o.labelled(render.LabelWebhookHash) {
			s.leftOut(o.File, "%s loses its namespaceSelector: it is called for all namespaces of the OperatorGroup", caller)
		}
		if len(w.MatchConditions) > 0 {
			s.leftOut(o.File, "%s loses its matchConditions, for which a CSV has no place", caller)
		}
		if s.named(w.Name) {
			w.Name = prefix + w.Name
			s.doubtful(o.File, "%s is renamed to %s, because all webhooks of a CSV need different names", caller, w.Name)
		}
		s.webhooks = append(s.webhooks, v1alpha1.WebhookDescription{
			Type: kind, GenerateName: w.Name, DeploymentName: e.deployment, ContainerPort: e.port, TargetPort: &e.target,
			WebhookPath: w.ClientConfig.Service.Path, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
			ObjectSelector: w.ObjectSelector, SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds,
			AdmissionReviewVersions: w.AdmissionReviewVersions, ReinvocationPolicy: w.ReinvocationPolicy,
		})
	}
}

func (s *servers) foldConversion(o *object) {
	var crd definition
	if !o.decode(&crd, s.report) || crd.Spec.Conversion.Strategy != "Webhook" {
		return
	}
	webhook := crd.Spec.Conversion.Webhook
	ref := webhook.ClientConfig.Service
	switch {
	case ref == nil:
		return // A URL works as it is.
	case render.Converter(s.CSV, o.Name) != nil:
		// The base has the last word, but the Service is spoken for.
	case o.labelled(render.LabelManaged) && (s.services[ref.Name] == nil || !s.services[ref.Name].object.labelled(render.LabelOwner)):
		s.doubtful(o.File, "%s is converted by the Service %s, which its bundle left to others", o, ref.Name)
		return
	default:
		e, found := s.follow(o, "the conversion webhook of "+o.String(), ref)
		if !found {
			return
		}
		s.webhooks = append(s.webhooks, v1alpha1.WebhookDescription{
			Type: v1alpha1.ConversionWebhook, GenerateName: "convert." + o.Name, ConversionCRDs: []string{o.Name},
			DeploymentName: e.deployment, ContainerPort: e.port, TargetPort: &e.target, WebhookPath: ref.Path,
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: webhook.Versions,
		})
	}
	// An install supplies the CA, which an injector would overwrite.
	unstructured.RemoveNestedField(o.fields.Object, "spec", "conversion", "webhook", "clientConfig", "caBundle")
	annotations := o.fields.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "cert-manager.io/inject-") || strings.HasSuffix(key, ".openshift.io/inject-cabundle")
	})
	o.fields.SetAnnotations(annotations)
}

func (s *servers) foldAPIService(o *object) {
	o.taken = true
	var api struct {
		Spec struct {
			Group   string                        `json:"group"`
			Version string                        `json:"version"`
			Service *admissionv1.ServiceReference `json:"service"`
		} `json:"spec"`
	}
	if !o.decode(&api, s.report) {
		return
	}
	e, found := s.follow(o, o.String(), api.Spec.Service)
	if !found {
		return
	}
	// A CSV has one port here, for both the Service and the pod.
	port := e.target.IntVal
	for _, c := range containers(s.deployment(e.deployment)) {
		if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == e.target.StrVal }); i >= 0 {
			port = cmp.Or(port, c.Ports[i].ContainerPort)
		}
	}
	if port == 0 {
		s.invalid(o.File, "%s leads to the port %s, which the Deployment %s does not have", o, e.target.StrVal, e.deployment)
	}
	described := false
	for _, owned := range pointers(s.CSV.Spec.APIServiceDefinitions.Owned) {
		if owned.Group == api.Spec.Group && owned.Version == api.Spec.Version {
			owned.DeploymentName, owned.ContainerPort, described = e.deployment, port, true
		}
	}
	if !described {
		s.invalid(o.File, "%s does not say which kinds it serves, and a CSV must", o).
			WithRemedy("list each with its name, group, version and kind in spec.apiservicedefinitions.owned of a base")
	}
}

// takeServices leaves out what an install makes for each Deployment that it calls.
func (s *servers) takeServices() {
	made, accounts := map[string]bool{}, map[string]bool{}
	for _, server := range render.Servers(s.CSV) {
		if server.Spec == nil {
			continue
		}
		made["Service "+render.ServiceName(server.Deployment)] = true
		accounts[accountOf(s.deployment(server.Deployment))] = true
		for _, resource := range server.RBAC() {
			made[resource.GetObjectKind().GroupVersionKind().Kind+" "+resource.GetName()] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		one := s.services[name]
		uncalled := slices.ContainsFunc(one.Spec.Ports, func(p corev1.ServicePort) bool { return !one.called[p.Port] })
		switch o := one.object; {
		case made[o.String()] && uncalled && !o.labelled(render.LabelOwner):
			s.leftOut(o.File, "%s loses the ports that the API server does not call, because an install makes a Service of that name", o).
				WithRemedy("move them to a Service of another name")
		case made[o.String()]:
		case one.deployment != "" && !uncalled:
			s.leftOut(o.File, "%s is left out: an install makes %s in its place", o, render.ServiceName(one.deployment))
		default:
			continue
		}
		one.object.taken = true
	}
	for _, o := range s.of(roleKind, bindingKind, clusterBinding) {
		o.taken = made[o.String()] && o.labelled(render.LabelOwner)
	}
	for _, b := range s.bindings() {
		if b.RoleRef.Name == "extension-apiserver-authentication-reader" && len(b.Subjects) == 1 && accounts[b.Subjects[0].Name] {
			b.object.taken = true
			s.leftOut(b.object.File, "%s is left out: an install makes its like", b.object)
		}
	}
}
