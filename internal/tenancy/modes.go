package tenancy

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
)

const (
	howAll     = "with an empty spec (all namespaces)"
	howSingle  = "with one other namespace in spec.targetNamespaces"
	howSeveral = "with several other namespaces in spec.targetNamespaces"
)

func howOwn(namespace string) string {
	return "with spec.targetNamespaces: [" + namespace + "] (its own namespace)"
}

// Fitting describes an OperatorGroup that suits all of csvs, or returns "".
func Fitting(namespace string, csvs ...*v1alpha1.ClusterServiceVersion) string {
	suits := func(targets ...string) bool {
		group := Group{Namespace: namespace, Targets: targets}
		return !slices.ContainsFunc(csvs, func(csv *v1alpha1.ClusterServiceVersion) bool { return !group.suits(csv) })
	}
	var ways []string
	if suits(corev1.NamespaceAll) {
		ways = append(ways, howAll)
	}
	if suits(namespace) {
		ways = append(ways, howOwn(namespace))
	}
	switch {
	case len(ways) > 0:
		return strings.Join(ways, " or ")
	case suits(namespace + "-1"):
		return howSingle
	case suits(namespace+"-1", namespace+"-2"):
		return howSeveral
	}
	return ""
}

// modes returns the install modes that the group's targets ask for.
func (g Group) modes() []v1alpha1.InstallModeType {
	switch own := g.Covers(g.Namespace); {
	case g.Global():
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces}
	case len(g.Targets) == 1 && own:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeOwnNamespace}
	case len(g.Targets) == 1:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeSingleNamespace}
	case own:
		return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeOwnNamespace}
	}
	return []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeMultiNamespace}
}

func (g Group) suits(csv *v1alpha1.ClusterServiceVersion) bool {
	modes, err := v1alpha1.NewInstallModeSet(csv.Spec.InstallModes)
	return err == nil && modes.Supports(g.Namespace, g.Targets) == nil
}

// Admit says why csv cannot run in the group, or returns nil. The remedy suits
// its companions too.
func (g Group) Admit(csv *v1alpha1.ClusterServiceVersion, companions ...*v1alpha1.ClusterServiceVersion) *finding.Finding {
	modes, err := v1alpha1.NewInstallModeSet(csv.Spec.InstallModes)
	if err != nil {
		return finding.New(finding.InvalidInstallModes, csv.Name, "lists an install mode twice").
			WithRemedy("ask its authors to correct spec.installModes")
	}
	if g.suits(csv) {
		return nil
	}
	var supported, lacking []string
	for _, mode := range csv.Spec.InstallModes {
		if mode.Supported {
			supported = append(supported, string(mode.Type))
		}
	}
	for _, mode := range g.modes() {
		if !modes[mode] {
			lacking = append(lacking, string(mode))
		}
	}
	f := finding.New(finding.UnsupportedInstallMode, csv.Name, "does not support the install mode %s, which %s asks for (it supports %s)",
		strings.Join(lacking, " and "), g.Ref(), finding.List(supported))
	if way := Fitting(g.Namespace, append([]*v1alpha1.ClusterServiceVersion{csv}, companions...)...); way != "" {
		return f.WithRemedy("use an OperatorGroup %s", way)
	}
	return f.WithRemedy("choose another version: no OperatorGroup suits everything that is to be installed")
}
