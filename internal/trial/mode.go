package trial

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

// Mode is the value of --install-mode. The zero Mode leaves the choice open.
type Mode struct {
	Kind v1alpha1.InstallModeType
	// namespaces are sorted, and only for SingleNamespace and MultiNamespace.
	namespaces []string
}

// Set reads KIND, or KIND=NAMESPACE,...
func (m *Mode) Set(text string) error {
	kind, list, listed := strings.Cut(text, "=")
	mode := Mode{Kind: v1alpha1.InstallModeType(kind)}
	if listed {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); len(validation.IsDNS1123Label(name)) > 0 {
				return fmt.Errorf("%q cannot be the name of a namespace", name)
			}
			mode.namespaces = append(mode.namespaces, name)
		}
		slices.Sort(mode.namespaces)
		mode.namespaces = slices.Compact(mode.namespaces)
	}
	switch n := len(mode.namespaces); {
	case text == "",
		n == 0 && (mode.Kind == v1alpha1.InstallModeTypeAllNamespaces || mode.Kind == v1alpha1.InstallModeTypeOwnNamespace),
		n == 1 && mode.Kind == v1alpha1.InstallModeTypeSingleNamespace,
		n > 0 && mode.Kind == v1alpha1.InstallModeTypeMultiNamespace:
		*m = mode
		return nil
	}
	return errors.New("must be AllNamespaces, OwnNamespace, SingleNamespace=NAME or MultiNamespace=NAME,NAME")
}

func (m *Mode) String() string {
	return strings.TrimSuffix(string(m.Kind)+"="+strings.Join(m.namespaces, ","), "=")
}

// Type names the flag's value in help.
func (m *Mode) Type() string { return "mode" }

// Targets are the spec.targetNamespaces of a group in namespace.
func (m *Mode) Targets(namespace string) []string {
	if m.Kind == v1alpha1.InstallModeTypeOwnNamespace {
		return []string{namespace}
	}
	return m.namespaces
}

// Check says why csv cannot be installed in this mode in a namespace with those groups, or returns nil.
func (m *Mode) Check(csv *v1alpha1.ClusterServiceVersion, namespace string, groups []*operatorsv1.OperatorGroup) *finding.Finding {
	if m.Kind == "" {
		return nil
	}
	if m.Kind == v1alpha1.InstallModeTypeSingleNamespace && m.namespaces[0] == namespace {
		return finding.New(finding.UnsupportedInstallMode, "", "SingleNamespace is for another namespace than the operator's own").WithRemedy("pass --install-mode OwnNamespace")
	}
	wanted := tenancy.Group{Namespace: namespace, Name: GroupName, Targets: orAll(m.Targets(namespace))}
	if f := wanted.Admit(csv); f != nil {
		return f.WithRemedy("pass a mode that it supports to --install-mode")
	}
	for _, g := range groups {
		have := g.Spec.TargetNamespaces
		if tenancy.Selects(g) {
			have = g.Status.Namespaces
		} else {
			have = orAll(have)
		}
		if !slices.Equal(slices.Compact(slices.Sorted(slices.Values(have))), wanted.Targets) {
			return finding.New(finding.UnsupportedInstallMode, finding.Ref(operatorsv1.OperatorGroupKind, namespace, g.Name), "its targets are not those of --install-mode %s", m).
				WithRemedy("leave out --install-mode, or choose another namespace with -n")
		}
	}
	return nil
}

func orAll(targets []string) []string {
	if len(targets) == 0 {
		return []string{corev1.NamespaceAll}
	}
	return targets
}
