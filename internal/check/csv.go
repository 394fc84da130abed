package check

import (
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// The exported functions here also judge CSVs that are already in the cluster.

func supportedCSV(_ *Input, op *render.Operator) []*finding.Finding { return one(Supported(op.CSV)) }

// Supported says why davit cannot run csv, or returns nil.
func Supported(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	if strategy := csv.Spec.InstallStrategy.StrategyName; strategy != v1alpha1.InstallStrategyNameDeployment {
		return finding.New(finding.InvalidInstallStrategy, csv.Name, "has the install strategy %q", strategy).
			WithRemedy("ask its authors to set spec.install.strategy to %q", v1alpha1.InstallStrategyNameDeployment)
	}
	// Each would undo the other's write, for ever.
	declared := map[string]v1alpha1.StrategyDeploymentSpec{}
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		if earlier, repeated := declared[d.Name]; repeated && !equality.Semantic.DeepEqual(earlier, d) {
			return finding.New(finding.InvalidInstallStrategy, csv.Name, "declares two different Deployments named %s", d.Name).
				WithRemedy("ask its authors to rename or remove one")
		}
		declared[d.Name] = d
	}
	return nil
}

func validName(_ *Input, op *render.Operator) []*finding.Finding { return one(Name(op.CSV)) }

// Name says why the name of csv cannot serve as the value of the owner label, or returns nil.
func Name(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	if len(validation.IsDNS1123Subdomain(csv.Name)) == 0 && len(validation.IsValidLabelValue(csv.Name)) == 0 {
		return nil
	}
	return finding.New(finding.InvalidManifest, csv.Name, "is not a usable name for a CSV: it may have up to 63 lower-case letters, digits, dots and dashes").
		WithRemedy("ask its authors to rename it")
}

func installMode(in *Input, op *render.Operator) []*finding.Finding {
	return one(in.Group.Admit(op.CSV, in.others(op)...))
}

func minKubeVersion(in *Input, op *render.Operator) []*finding.Finding {
	return one(MinKubeVersion(op.CSV, in.Facts.KubeVersion))
}

// MinKubeVersion says why csv cannot run on that version of Kubernetes, or returns nil.
func MinKubeVersion(csv *v1alpha1.ClusterServiceVersion, kubeVersion string) *finding.Finding {
	if csv.Spec.MinKubeVersion == "" {
		return nil
	}
	least, err := semver.ParseTolerant(csv.Spec.MinKubeVersion)
	if err != nil {
		return finding.New(finding.InvalidManifest, csv.Name, "has the minKubeVersion %q, which is not a version", csv.Spec.MinKubeVersion).
			WithRemedy("ask its authors to correct it")
	}
	// Vendors append to the version, as in v1.34.2-gke.1; that is no pre-release.
	release, _, _ := strings.Cut(kubeVersion, "-")
	have, err := semver.ParseTolerant(release)
	if err != nil {
		return finding.New(finding.CheckSkipped, csv.Name, "needs Kubernetes %s, and the cluster's version %q cannot be compared with that", least, kubeVersion).AsWarning()
	}
	if have.GTE(least) {
		return nil
	}
	return finding.New(finding.KubernetesTooOld, csv.Name, "needs Kubernetes %s or later (minKubeVersion), and the cluster runs %s", least, kubeVersion).
		WithRemedy("upgrade the cluster, or choose an older version of the operator")
}

func installableManifests(_ *Input, op *render.Operator) []*finding.Finding { return op.Findings }

func noOwnerConflict(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, other := range slices.Concat(in.Neighbours, in.others(op)) {
		out = append(out, one(Conflict(op.CSV, other))...)
	}
	return out
}

// Conflict says why csv cannot share a namespace with an unrelated CSV, or returns nil.
func Conflict(csv, other *v1alpha1.ClusterServiceVersion) *finding.Finding {
	conflict := func(what, name string) *finding.Finding {
		return finding.New(finding.OwnerConflict, csv.Name, "claims the %s %s, which belongs to %s",
			what, name, finding.Ref(v1alpha1.ClusterServiceVersionKind, other.Namespace, other.Name)).
			WithRemedy("remove one of the two, or install them in different namespaces")
	}
	if csv.Name == other.Name {
		return conflict("name", csv.Name)
	}
	for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
		if other.OwnsCRD(crd.Name) {
			return conflict("CRD", crd.Name)
		}
	}
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		same := func(o v1alpha1.StrategyDeploymentSpec) bool { return o.Name == d.Name }
		if slices.ContainsFunc(other.Spec.InstallStrategy.StrategySpec.DeploymentSpecs, same) {
			return conflict("Deployment", d.Name)
		}
	}
	return nil
}
