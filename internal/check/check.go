// Package check is preflight: what must hold before a plan writes anything.
// It is pure; what it needs to know of the cluster comes in as Facts.
package check

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Input is a plan and where it is to run.
type Input struct {
	Group     tenancy.Group
	Operators []*render.Operator
	// Neighbours are the CSVs of the namespace that the plan neither creates nor replaces.
	Neighbours []*v1alpha1.ClusterServiceVersion
	// Steps are what the group's account, if it names one, must be able to write.
	Steps []plan.Step
	// HandWritten plans have their CSVs judged only once those exist, like any that is applied by hand.
	HandWritten bool
	// Immediate plans run straight after the check that let them be offered.
	Immediate bool
	Facts     Facts
}

// Facts is what the cluster answered.
type Facts struct {
	KubeVersion string
	// Kinds has an answer for each kind that Kinds returned.
	Kinds map[schema.GroupVersionKind]Served
	// CRDs are those that exist, of the ones that the plan ships, owns or requires.
	CRDs map[string]*LiveCRD
	// APIServices are those that exist, of the ones that the plan owns.
	APIServices map[string]metav1.Object
	// Providers are the groups that hold one of the APIs that the plan owns.
	Providers []tenancy.Group
	// Scope is zero unless the group names an account.
	Scope Scope
	// Fit is what package fit finds in the objects of Batch, by CSV.
	Fit map[string][]*finding.Finding
	// Images has an answer for each that Images returned, if they are looked up.
	Images map[string]Image
}

// Served is discovery's answer for one kind.
type Served struct {
	Yes bool
	// Err is why there is no answer.
	Err error
}

// A rule looks at one operator of the plan.
type rule func(in *Input, op *render.Operator) []*finding.Finding

var rules = []rule{
	supportedCSV,
	validName,
	installMode,
	minKubeVersion,
	installableManifests,
	servedKinds,
	servedCRDs,
	validServers,
	noOwnerConflict,
	freeAPIServices,
	unclaimedAPIs,
	noReservedCRD,
	noShadowingCRD,
	safeCRDUpdates,
	withinAccount,
	planSize,
	objectsFit,
	imagesExist,
}

var handWrittenRules = []rule{servedKinds, noReservedCRD, noShadowingCRD, safeCRDUpdates, withinAccount, objectsFit}

// Run applies every rule, and returns all findings for each of in.Operators.
func Run(in Input) [][]*finding.Finding {
	out := make([][]*finding.Finding, len(in.Operators))
	applied := rules
	if in.HandWritten {
		applied = handWrittenRules
	}
	for i, op := range in.Operators {
		for _, rule := range applied {
			out[i] = append(out[i], rule(&in, op)...)
		}
	}
	return out
}

func one(f *finding.Finding) []*finding.Finding {
	if f == nil {
		return nil
	}
	return []*finding.Finding{f}
}

// others returns the CSVs of the plan but for op's.
func (in *Input) others(op *render.Operator) []*v1alpha1.ClusterServiceVersion {
	var out []*v1alpha1.ClusterServiceVersion
	for _, other := range in.Operators {
		if other != op {
			out = append(out, other.CSV)
		}
	}
	return out
}
