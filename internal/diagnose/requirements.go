package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
)

func (n *inquiry) unmetRequirements(op *operator, csv *v1alpha1.ClusterServiceVersion) []*finding.Finding {
	restore := "create what the CSV's bundle ships and its permissions list, which a CSV does not create by itself"
	if op.sub != nil {
		restore = "OLM does not restore what a plan has made: create it again, or " + op.startOver()
	}
	var out []*finding.Finding
	for _, r := range csv.Status.RequirementStatus {
		if r.Status == v1alpha1.RequirementStatusReasonPresent || r.Status == "DeploymentFound" {
			continue
		}
		f := finding.New(finding.RequirementsNotMet, r.Kind+" "+r.Name, "%s", unmet(r))
		switch {
		case r.Kind == kindCSV:
			f.Code, f.Object, f.Message = finding.KubernetesTooOld, "", cmp.Or(r.Message, f.Message)
			f.Remedy = "upgrade Kubernetes, or choose a version of the operator that runs on this one"
		case r.Kind == "ServiceAccount" || r.Kind == kindCRD && csv.OwnsCRD(r.Name):
			f.Remedy = restore
		default:
			f.Remedy = "install what provides " + r.Name
		}
		out = append(out, f)
	}
	return out
}

func unmet(r v1alpha1.RequirementStatus) string {
	var lacking []string
	for _, d := range r.Dependents {
		if d.Status != v1alpha1.DependentStatusReasonSatisfied {
			lacking = append(lacking, d.Message)
		}
	}
	switch {
	case r.Status == v1alpha1.RequirementStatusReasonNotPresent && r.Kind == "ServiceAccount":
		return "does not exist"
	case len(lacking) > 0:
		return "has no role and binding for " + finding.List(lacking)
	}
	return strings.TrimSuffix(fmt.Sprintf("is %s: %s", r.Status, r.Message), ": ")
}
