// Package tenancy decides what a namespace's OperatorGroup means for the
// operators in it. It is pure.
package tenancy

import (
	"cmp"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
)

// Group is an OperatorGroup and the namespaces that it targets.
type Group struct {
	Namespace, Name string
	UID             types.UID
	// Targets are sorted. All namespaces is the single empty name, and a
	// selector that matches nothing gives none.
	Targets []string
	// Selector is set if it is what picks the targets.
	Selector *metav1.LabelSelector
	// Account is the ServiceAccount whose rights bound its installs, or "".
	Account     string
	FailForward bool
	// Provided are the sorted APIs that it holds for its targets. Those of a
	// Static group are set by its administrator.
	Provided []string
	Static   bool
	// Settled is set once its status shows Targets. Provided is then up to date too.
	Settled bool
}

// Global reports whether the group targets all namespaces.
func (g Group) Global() bool { return slices.Equal(g.Targets, []string{corev1.NamespaceAll}) }

// Covers reports whether the namespace is a target.
func (g Group) Covers(namespace string) bool {
	_, listed := slices.BinarySearch(g.Targets, namespace)
	return listed || g.Global()
}

// Annotations are what a member CSV, and through it each operator pod, carries.
func (g Group) Annotations() map[string]string {
	return map[string]string{
		operatorsv1.OperatorGroupAnnotationKey:          g.Name,
		operatorsv1.OperatorGroupNamespaceAnnotationKey: g.Namespace,
		operatorsv1.OperatorGroupTargetsAnnotationKey:   strings.Join(g.Targets, ","),
	}
}

// Label is the key that marks the targets of a group that is not global.
func (g Group) Label() string { return operatorsv1.OperatorGroupLabelPrefix + string(g.UID) }

// NamespaceSelector matches the targets. It is nil for all namespaces.
func (g Group) NamespaceSelector() *metav1.LabelSelector {
	if g.Global() || g.Selector != nil {
		return g.Selector.DeepCopy()
	}
	return &metav1.LabelSelector{MatchLabels: map[string]string{g.Label(): ""}}
}

// Ref names the group in a finding.
func (g Group) Ref() string { return finding.Ref(operatorsv1.OperatorGroupKind, g.Namespace, g.Name) }

// Selects reports whether an OperatorGroup picks its targets by their labels.
func Selects(group *operatorsv1.OperatorGroup) bool {
	spec := group.Spec
	return len(spec.TargetNamespaces) == 0 && spec.Selector != nil && len(spec.Selector.MatchLabels)+len(spec.Selector.MatchExpressions) > 0
}

// Published reads an OperatorGroup with the targets that its status shows.
func Published(group *operatorsv1.OperatorGroup) Group {
	g := Group{
		Namespace: group.Namespace, Name: group.Name, UID: group.UID,
		Targets:     slices.Sorted(slices.Values(group.Status.Namespaces)),
		Account:     group.Spec.ServiceAccountName,
		FailForward: group.UpgradeStrategy() == operatorsv1.UpgradeStrategyUnsafeFailForward,
		Provided:    splitAPIs(group.Annotations[operatorsv1.OperatorGroupProvidedAPIsAnnotationKey]),
		Static:      group.Spec.StaticProvidedAPIs,
	}
	if Selects(group) {
		g.Selector = group.Spec.Selector
	}
	return g
}

// Read reads an OperatorGroup with the targets that its spec asks for. The
// cluster's namespaces matter only if it Selects. An invalid group has no targets.
func Read(group *operatorsv1.OperatorGroup, namespaces []corev1.Namespace) (Group, *finding.Finding) {
	g := Published(group)
	shown := g.Targets
	var invalid *finding.Finding
	switch listed := group.Spec.TargetNamespaces; {
	case slices.Contains(listed, corev1.NamespaceAll):
		g.Targets, invalid = nil, finding.New(finding.InvalidOperatorGroup, g.Ref(), "has an empty name in targetNamespaces").
			WithRemedy("remove spec.targetNamespaces to target all namespaces")
	case len(listed) > 0:
		g.Targets = slices.Compact(slices.Sorted(slices.Values(listed)))
	case g.Selector != nil:
		g.Targets, invalid = g.selected(namespaces)
	default:
		g.Targets = []string{corev1.NamespaceAll}
	}
	g.Settled = group.Status.LastUpdated != nil && slices.Equal(shown, g.Targets)
	return g, invalid
}

func (g Group) selected(namespaces []corev1.Namespace) ([]string, *finding.Finding) {
	selector, err := metav1.LabelSelectorAsSelector(g.Selector)
	if err != nil {
		return nil, finding.New(finding.InvalidOperatorGroup, g.Ref(), "has an invalid selector: %v", err).WithRemedy("correct spec.selector")
	}
	var names []string
	for i := range namespaces {
		if selector.Matches(labels.Set(namespaces[i].Labels)) {
			names = append(names, namespaces[i].Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Of picks the group of a namespace from its OperatorGroups, or says why there
// is no usable one. If there is just one, it is returned all the same.
func Of(namespace string, groups []operatorsv1.OperatorGroup, namespaces []corev1.Namespace) (Group, *finding.Finding) {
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
	group, invalid := Read(&groups[0], namespaces)
	if invalid == nil && len(group.Targets) == 0 {
		invalid = finding.New(finding.NoTargetNamespaces, group.Ref(), "selects no namespace").
			WithRemedy("label a namespace to match %s, or change spec.selector", metav1.FormatLabelSelector(group.Selector))
	}
	return group, cmp.Or(invalid, lacksScope(&groups[0], group))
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
