package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

func noReservedCRD(_ *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, crd := range op.CRDs {
		if _, group, _ := strings.Cut(crd.Name, "."); davitsOwn(group) {
			out = append(out, finding.New(finding.ReservedCRD, op.CSV.Name, "ships the CRD %s, whose group is davit's to manage", crd.Name).
				WithRemedy("ask its authors to leave that CRD out"))
		}
	}
	return out
}

func davitsOwn(group string) bool {
	return slices.Contains([]string{"operators.coreos.com", "packages.operators.coreos.com", "davit.dev"}, group) || strings.HasSuffix(group, ".davit.dev")
}

// Keep reports whether the live CRD must stay as it is, because next would
// take something from another install. Installs of the same CSV lose nothing.
func (live *LiveCRD) Keep(next *apiextensionsv1.CustomResourceDefinition, csv string) bool {
	shared := slices.ContainsFunc(live.Owners, func(owner types.NamespacedName) bool { return owner.Name != csv })
	return shared && narrows(live.CRD, next)
}

func safeCRDUpdates(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, next := range op.CRDs {
		switch live := in.Facts.CRDs[next.Name]; {
		case live == nil:
		case live.Keep(next, op.CSV.Name):
			out = append(out, sharedCRD(op, live))
		default:
			out = append(out, one(storedVersionsKept(op, live.CRD, next))...)
			out = append(out, one(storedObjectsValid(op, live.Stored, next))...)
		}
	}
	return out
}

// sharedCRD names the other owner even if it is in another namespace: anyone
// who may read CRDs can read that from the annotations.
func sharedCRD(op *render.Operator, live *LiveCRD) *finding.Finding {
	var owners []string
	for _, owner := range live.Owners {
		owners = append(owners, owner.String())
	}
	f := finding.New(finding.SharedCRD, op.CSV.Name, "would narrow the CRD %s, which also belongs to %s", live.CRD.Name, finding.List(owners))
	for _, owned := range op.CSV.Spec.CustomResourceDefinitions.Owned {
		if owned.Name == live.CRD.Name && !apihelpers.HasServedCRDVersion(live.CRD, owned.Version) {
			f.Message += fmt.Sprintf(", and as it is the CRD does not serve %s", owned.Version)
			return f.WithRemedy("uninstall the other owner, or choose a version whose CRD keeps what it has")
		}
	}
	f.Message += ", so the CRD stays as it is"
	return f.AsWarning()
}

func storedVersionsKept(op *render.Operator, live, next *apiextensionsv1.CustomResourceDefinition) *finding.Finding {
	dropped := slices.DeleteFunc(slices.Clone(live.Status.StoredVersions), func(name string) bool { return version(next, name) != nil })
	if len(dropped) == 0 {
		return nil
	}
	return finding.New(finding.StoredVersionRemoved, op.CSV.Name, "drops %s from the CRD %s, where objects may still be stored in it: risk of data loss",
		finding.List(dropped), live.Name).
		WithRemedy("rewrite every object in a version that stays, then take %s out of the CRD's status.storedVersions", finding.List(dropped))
}

func storedObjectsValid(op *render.Operator, stored Stored, next *apiextensionsv1.CustomResourceDefinition) *finding.Finding {
	if stored.Rejected == 0 {
		if stored.Err == nil {
			return nil
		}
		return finding.New(finding.CheckSkipped, op.CSV.Name, "changes the schema of the CRD %s, whose objects cannot be checked: %v", next.Name, stored.Err).AsWarning()
	}
	named := slices.Clone(stored.Named)
	if rest := stored.Rejected - len(named); rest > 0 {
		named = append(named, fmt.Sprintf("%d not named here", rest))
	}
	f := finding.New(finding.StoredObjectsInvalid, op.CSV.Name, "has a schema for the CRD %s that rejects %d of its objects: %s",
		next.Name, stored.Rejected, strings.Join(named, ", ")).
		WithRemedy("change or delete those objects")
	// The new version's own converter may make them valid.
	f.Warning = hasWebhook(next)
	return f
}

func version(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	for i := range crd.Spec.Versions {
		if crd.Spec.Versions[i].Name == name {
			return &crd.Spec.Versions[i]
		}
	}
	return nil
}
