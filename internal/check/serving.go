package check

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

func validServers(_ *Input, op *render.Operator) []*finding.Finding {
	out := Webhooks(op.CSV)
	for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
		if !slices.ContainsFunc(render.Servers(op.CSV), func(s render.Server) bool { return s.Deployment == api.DeploymentName && s.Spec != nil }) {
			out = append(out, invalidWebhook(op.CSV, "has the APIService %s served by the Deployment %q, which it does not declare", api.GetName(), api.DeploymentName))
		}
	}
	return out
}

func invalidWebhook(csv *v1alpha1.ClusterServiceVersion, format string, args ...any) *finding.Finding {
	return finding.New(finding.InvalidWebhookDescription, csv.Name, format, args...).WithRemedy("ask its authors to correct it")
}

// Webhooks says why the webhooks of csv, or the Services for them, cannot be set up.
func Webhooks(csv *v1alpha1.ClusterServiceVersion) []*finding.Finding {
	var out []*finding.Finding
	servers, named := render.Servers(csv), map[string]bool{}
	for _, w := range csv.Spec.WebhookDefinitions {
		var faults []string
		if named[w.GenerateName] {
			faults = append(faults, "repeats the generateName of another")
		}
		named[w.GenerateName] = true
		if slices.ContainsFunc(servers, func(s render.Server) bool { return s.Deployment == w.DeploymentName && s.Spec == nil }) {
			faults = append(faults, fmt.Sprintf("is served by the Deployment %q, which it does not declare", w.DeploymentName))
		}
		for _, fault := range slices.Concat(faults, ruleFaults(w.Rules), conversionFaults(csv, w)) {
			out = append(out, invalidWebhook(csv, "has a webhook %s that %s", w.GenerateName, fault))
		}
	}
	for _, s := range servers {
		if name := render.ServiceName(s.Deployment); s.Spec != nil && len(validation.IsDNS1123Label(name)) > 0 {
			out = append(out, invalidWebhook(csv, "needs the Service %s, which is not a valid name of up to 63 characters", name))
		}
		for i, port := range s.Ports {
			if slices.ContainsFunc(s.Ports[:i], func(p corev1.ServicePort) bool { return p.Port == port.Port }) {
				out = append(out, invalidWebhook(csv, "sends port %d of the Deployment %s to two different target ports", port.Port, s.Deployment))
			}
		}
	}
	return out
}

// ruleFaults keeps a webhook from standing in the way of its own removal.
func ruleFaults(rules []admissionv1.RuleWithOperations) []string {
	var faults []string
	for _, rule := range rules {
		configurations := slices.ContainsFunc(rule.Resources, func(r string) bool {
			return r == "*" || r == "MutatingWebhookConfiguration" || r == "ValidatingWebhookConfiguration"
		})
		switch {
		case slices.Contains(rule.APIGroups, "*"):
			faults = append(faults, "intercepts all API groups")
		case slices.Contains(rule.APIGroups, v1alpha1.GroupName):
			faults = append(faults, "intercepts the group "+v1alpha1.GroupName)
		case slices.Contains(rule.APIGroups, admissionv1.GroupName) && configurations:
			faults = append(faults, "intercepts webhook configurations")
		}
	}
	return slices.Compact(faults)
}

func conversionFaults(csv *v1alpha1.ClusterServiceVersion, w v1alpha1.WebhookDescription) []string {
	if w.Type != v1alpha1.ConversionWebhook {
		return nil
	}
	var faults []string
	// A CRD has one converter, so there can be only one install.
	if slices.ContainsFunc(csv.Spec.InstallModes, func(m v1alpha1.InstallMode) bool {
		return m.Supported && m.Type != v1alpha1.InstallModeTypeAllNamespaces
	}) {
		faults = append(faults, "converts, although the CSV supports install modes besides AllNamespaces")
	}
	if len(w.ConversionCRDs) == 0 {
		faults = append(faults, "has no conversionCRDs")
	}
	for _, crd := range w.ConversionCRDs {
		if !csv.OwnsCRD(crd) {
			faults = append(faults, "converts the CRD "+crd+", which the CSV does not own")
		}
	}
	return faults
}

func freeAPIServices(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	seen := map[string]bool{}
	for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
		if live := in.Facts.APIServices[api.GetName()]; live != nil && !seen[live.GetName()] {
			seen[live.GetName()] = true
			out = append(out, one(APIServiceConflict(op.CSV, live, func(owner string) bool {
				return !slices.ContainsFunc(in.Neighbours, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == owner })
			}))...)
		}
	}
	return out
}

// APIServiceConflict says why csv may not take a live APIService, or returns
// nil. yields tells whether a CSV of its namespace hands over to it.
func APIServiceConflict(csv *v1alpha1.ClusterServiceVersion, live metav1.Object, yields func(csv string) bool) *finding.Finding {
	owner, labelled := render.LabelledOwner(live)
	switch {
	case !labelled:
		return finding.New(finding.OwnerConflict, csv.Name, "claims the APIService %s, which exists and belongs to no CSV", live.GetName()).
			WithRemedy("remove what provides that API")
	case owner.Namespace == csv.Namespace && (owner.Name == csv.Name || yields(owner.Name)):
		return nil
	}
	return finding.New(finding.OwnerConflict, csv.Name, "claims the APIService %s, which belongs to %s",
		live.GetName(), finding.Ref(v1alpha1.ClusterServiceVersionKind, owner.Namespace, owner.Name)).WithRemedy("remove one of the two")
}

func unclaimedAPIs(in *Input, op *render.Operator) []*finding.Finding {
	return one(in.Group.Claim(op.CSV, in.Facts.Providers))
}
