package csv

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/rbac"
	"github.com/davit/davit/internal/render"
)

type requirement = v1alpha1.RequirementStatus

const (
	present      = v1alpha1.RequirementStatusReasonPresent
	notPresent   = v1alpha1.RequirementStatusReasonNotPresent
	notSatisfied = v1alpha1.RequirementStatusReasonPresentNotSatisfied
	notAvailable = v1alpha1.RequirementStatusReasonNotAvailable

	deploymentFound    v1alpha1.StatusReason = "DeploymentFound"
	deploymentNotFound v1alpha1.StatusReason = "DeploymentNotFound"
)

// meetRequirements fills in status.requirementStatus, and returns what is
// unmet or nil. It is pure.
func (s *surroundings) meetRequirements(f *facts) *finding.Finding {
	all := slices.Concat(s.versionRequirement(f), s.crdRequirements(f), s.apiRequirements(f), s.accountRequirements(f))
	s.csv.Status.RequirementStatus = all
	var unmet []string
	for _, r := range all {
		if r.Status != present && r.Status != deploymentFound {
			unmet = append(unmet, fmt.Sprintf("%s %s %s", r.Kind, r.Name, r.Message))
		}
	}
	if len(unmet) == 0 {
		return nil
	}
	return finding.New(finding.RequirementsNotMet, "", "%s", finding.List(unmet)).
		WithRemedy("provide what is missing, or delete this CSV and install the operator again")
}

func (s *surroundings) versionRequirement(f *facts) []requirement {
	if s.csv.Spec.MinKubeVersion == "" {
		return nil
	}
	r := requirement{
		Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.ClusterServiceVersionKind, Name: s.csv.Name,
		Status: present, Message: "has its minKubeVersion met",
	}
	if problem := check.MinKubeVersion(s.csv, f.kubeVersion); problem != nil && !problem.Warning {
		r.Status, r.Message = notSatisfied, problem.Message
	}
	return []requirement{r}
}

func (s *surroundings) crdRequirements(f *facts) []requirement {
	var out []requirement
	crds := s.csv.Spec.CustomResourceDefinitions
	for _, name := range s.csv.GetAllCRDDescriptions() {
		r := requirement{Group: apiextensionsv1.GroupName, Version: "v1", Kind: "CustomResourceDefinition", Name: name.Name}
		crd := f.crds[r.Name]
		if crd == nil {
			r.Status, r.Message = notPresent, "does not exist"
			out = append(out, r)
			continue
		}
		described := slices.Concat(crds.Owned, crds.Required)
		unserved := slices.IndexFunc(described, func(d v1alpha1.CRDDescription) bool {
			return d.Name == crd.Name && !apihelpers.HasServedCRDVersion(crd, d.Version)
		})
		r.Status, r.Message, r.UUID = present, "is established", string(crd.UID)
		switch {
		case unserved >= 0:
			r.Status, r.Message = notPresent, "does not serve "+described[unserved].Version
		case !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established):
			r.Status, r.Message = notAvailable, "is not established"
		case s.csv.OwnsCRD(crd.Name) && s.onlyForPredecessors(crd):
			r.Status, r.Message = notSatisfied, "is still the one that was installed with the replaced CSV"
		}
		out = append(out, r)
	}
	return out
}

func (s *surroundings) onlyForPredecessors(crd metav1.Object) bool {
	predecessor := false
	for _, owner := range render.Alongside(crd) {
		if owner.Namespace != s.csv.Namespace {
			continue
		}
		if owner.Name == s.csv.Name {
			return false
		}
		predecessor = predecessor || s.operator.Replaces(owner.Name)
	}
	return predecessor
}

func (s *surroundings) apiRequirements(f *facts) []requirement {
	var out []requirement
	add := func(r requirement, gvk schema.GroupVersionKind) {
		r.Status, r.Message = present, "is served"
		if !f.kinds[gvk].Yes {
			r.Status, r.Message = notPresent, "is not served"
		}
		out = append(out, r)
	}
	for _, api := range s.csv.Spec.APIServiceDefinitions.Required {
		add(requirement{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService", Name: api.GetName()},
			schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: api.Kind})
	}
	servers := render.Servers(s.csv)
	for _, api := range s.csv.Spec.APIServiceDefinitions.Owned {
		r := requirement{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService", Name: api.GetName(), Status: deploymentFound}
		if !slices.ContainsFunc(servers, func(s render.Server) bool { return s.Deployment == api.DeploymentName && s.Spec != nil }) {
			r.Status, r.Message = deploymentNotFound, fmt.Sprintf("names the Deployment %q, which the CSV does not declare", api.DeploymentName)
		}
		out = append(out, r)
	}
	for _, api := range s.csv.Spec.NativeAPIs {
		gvk := schema.GroupVersionKind(api)
		add(requirement{Group: api.Group, Version: api.Version, Kind: api.Kind, Name: gvk.GroupVersion().String()}, gvk)
	}
	return out
}

func (s *surroundings) accountRequirements(f *facts) []requirement {
	var out []requirement
	strategy := s.csv.Spec.InstallStrategy.StrategySpec
	for _, name := range render.Accounts(s.csv) {
		r := requirement{Version: "v1", Kind: rbacv1.ServiceAccountKind, Name: name, Status: present}
		switch a := f.accounts[name]; {
		case a == nil:
			r.Status, r.Message = notPresent, "does not exist"
		case s.onlyOthersOwn(a):
			r.Status, r.Message = notSatisfied, "belongs to another CSV"
		default:
			addRules(&r, "namespaced rule:", strategy.Permissions, a.InNamespace)
			addRules(&r, "cluster rule:", strategy.ClusterPermissions, a.Everywhere)
		}
		out = append(out, r)
	}
	return out
}

// onlyOthersOwn reports whether the account would go with other CSVs alone.
func (s *surroundings) onlyOthersOwn(a *cluster.Account) bool {
	others := false
	for _, ref := range a.OwnerReferences {
		if ref.UID == s.csv.UID {
			return false
		}
		others = others || ref.Kind == v1alpha1.ClusterServiceVersionKind
	}
	return others
}

// addRules notes, for each rule that the account of r needs, whether it is held.
func addRules(r *requirement, scope string, needed permissions, held []rbacv1.PolicyRule) {
	for _, entry := range needed {
		if entry.ServiceAccountName != r.Name {
			continue
		}
		for _, rule := range entry.Rules {
			text, _ := json.Marshal(rule) // Lists of strings always encode.
			dependent := v1alpha1.DependentStatus{
				Group: rbacv1.GroupName, Version: "v1", Kind: "PolicyRule", Status: v1alpha1.DependentStatusReasonSatisfied, Message: scope + string(text),
			}
			if !rbac.Covers(held, rule) {
				dependent.Status = v1alpha1.DependentStatusReasonNotSatisfied
				if r.Status == present {
					r.Status, r.Message = notSatisfied, "lacks the "+dependent.Message
				}
			}
			r.Dependents = append(r.Dependents, dependent)
		}
	}
}
