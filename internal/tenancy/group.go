// Package tenancy decides what a namespace's OperatorGroup means for the
// operators in it.
package tenancy

import (
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
)

// Group is the one usable OperatorGroup of a namespace.
type Group struct {
	Namespace, Name string
	// Targets are sorted. All namespaces is the single empty name.
	Targets []string
}

// Global reports whether the group targets all namespaces.
func (g Group) Global() bool { return slices.Equal(g.Targets, []string{corev1.NamespaceAll}) }

// Annotations are what a member CSV, and through it each operator pod, carries.
func (g Group) Annotations() map[string]string {
	return map[string]string{
		operatorsv1.OperatorGroupAnnotationKey:          g.Name,
		operatorsv1.OperatorGroupNamespaceAnnotationKey: g.Namespace,
		operatorsv1.OperatorGroupTargetsAnnotationKey:   strings.Join(g.Targets, ","),
	}
}

func (g Group) ref() string { return finding.Ref(operatorsv1.OperatorGroupKind, g.Namespace, g.Name) }

// Targets returns the namespaces that an OperatorGroup lists, or nil if it
// picks them by a selector.
func Targets(group *operatorsv1.OperatorGroup) []string {
	spec := group.Spec
	if len(spec.TargetNamespaces) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(spec.TargetNamespaces)))
	}
	if spec.Selector != nil && len(spec.Selector.MatchLabels)+len(spec.Selector.MatchExpressions) > 0 {
		return nil
	}
	return []string{corev1.NamespaceAll}
}

// Of picks the group of a namespace from its OperatorGroups, or says why there
// is no usable one.
func Of(namespace string, groups []operatorsv1.OperatorGroup) (Group, *finding.Finding) {
	where := finding.Ref("Namespace", "", namespace)
	switch len(groups) {
	case 0:
		return Group{}, finding.New(finding.NoOperatorGroup, where, "has no OperatorGroup").
			WithRemedy("create one there, %s or %s", howAll, howOwn(namespace))
	case 1:
	default:
		return Group{}, finding.New(finding.TooManyOperatorGroups, where, "has %d OperatorGroups: %s", len(groups), finding.List(Names(groups))).
			WithRemedy("delete all but one")
	}
	group := Group{Namespace: namespace, Name: groups[0].Name, Targets: Targets(&groups[0])}
	switch {
	case groups[0].IsServiceAccountSpecified():
		// Going on with the manager's own rights would undo the limit that the group sets.
		return Group{}, finding.New(finding.FeatureUnsupported, group.ref(), "sets serviceAccountName, which this version of davit does not support").
			WithRemedy("remove spec.serviceAccountName if operators here may be installed with davit's own rights")
	case slices.Contains(groups[0].Spec.TargetNamespaces, corev1.NamespaceAll):
		return Group{}, finding.New(finding.InvalidOperatorGroup, group.ref(), "has an empty name in targetNamespaces").
			WithRemedy("remove spec.targetNamespaces to target all namespaces")
	case !group.Global() && !slices.Equal(group.Targets, []string{namespace}):
		return Group{}, finding.New(finding.FeatureUnsupported, group.ref(), "has a selector or targets other namespaces, which this version of davit does not support").
			WithRemedy("write it %s or %s", howAll, howOwn(namespace))
	}
	return group, nil
}

// Names returns the sorted names of groups.
func Names(groups []operatorsv1.OperatorGroup) []string {
	names := make([]string, len(groups))
	for i := range groups {
		names[i] = groups[i].Name
	}
	slices.Sort(names)
	return names
}

const howAll = "with an empty spec (all namespaces)"

func howOwn(namespace string) string {
	return "with spec.targetNamespaces: [" + namespace + "] (its own namespace)"
}

// Fitting describes an OperatorGroup that suits all of csvs, or returns "".
func Fitting(namespace string, csvs ...*v1alpha1.ClusterServiceVersion) string {
	suits := func(target string) bool {
		group := Group{Namespace: namespace, Targets: []string{target}}
		return !slices.ContainsFunc(csvs, func(csv *v1alpha1.ClusterServiceVersion) bool { return !group.suits(csv) })
	}
	var ways []string
	if suits(corev1.NamespaceAll) {
		ways = append(ways, howAll)
	}
	if suits(namespace) {
		ways = append(ways, howOwn(namespace))
	}
	return strings.Join(ways, " or ")
}

func (g Group) suits(csv *v1alpha1.ClusterServiceVersion) bool {
	modes, err := v1alpha1.NewInstallModeSet(csv.Spec.InstallModes)
	return err == nil && modes.Supports(g.Namespace, g.Targets) == nil
}

// Admit says why csv cannot run in the group, or returns nil. The remedy suits
// its companions too.
func (g Group) Admit(csv *v1alpha1.ClusterServiceVersion, companions ...*v1alpha1.ClusterServiceVersion) *finding.Finding {
	if _, err := v1alpha1.NewInstallModeSet(csv.Spec.InstallModes); err != nil {
		return finding.New(finding.InvalidInstallModes, csv.Name, "lists an install mode twice").
			WithRemedy("ask its authors to correct spec.installModes")
	}
	if g.suits(csv) {
		return nil
	}
	var supported []string
	for _, mode := range csv.Spec.InstallModes {
		if mode.Supported {
			supported = append(supported, string(mode.Type))
		}
	}
	needed := v1alpha1.InstallModeTypeOwnNamespace
	if g.Global() {
		needed = v1alpha1.InstallModeTypeAllNamespaces
	}
	f := finding.New(finding.UnsupportedInstallMode, csv.Name, "does not support the install mode %s, which %s asks for (it supports %s)",
		needed, g.ref(), finding.List(supported))
	if way := Fitting(g.Namespace, append([]*v1alpha1.ClusterServiceVersion{csv}, companions...)...); way != "" {
		return f.WithRemedy("use an OperatorGroup %s", way)
	}
	return f.WithRemedy("choose another version: no OperatorGroup for all namespaces or for its own suits everything that is to be installed")
}
